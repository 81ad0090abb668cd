"""Makes the web page of `tracklane report --html`, which holds all that it shows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.analytics.intervals import Intervals, parse_length
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.report import StudyReport
from tracklane.pipeline.analytics.runs import Points
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.analytics.studies import Dwell, Routes, Speeds, Study
from tracklane.pipeline.analytics.tally import MAX_GAP_MS, CameraCounts, Tally
from tracklane.pipeline.outputs.reports import heat_map
from tracklane.pipeline.outputs.reports.charts import Chart, charts_of, check_bars
from tracklane.pipeline.outputs.reports.request import Request
from tracklane.pipeline.outputs.reports.text import table_cells

MAX_PATHS = 10_000
MAX_STUDIED = 50_000
"""The crossings, entries and exits of each camera that the page's studies reach back for."""
_USUAL_BARS = 200
_LENGTHS = "1s", "5s", "15s", "1m", "5m", "15m", "1h", "6h", "1d", "1w"
_QUARTER_HOUR = 900
_TITLES: dict[type[Study], str] = {Routes: "Routes", Speeds: "Speeds", Dwell: "Waiting times"}
_UNITS = ("week", 604_800), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)
_USUAL_SIZE = 16, 9


class View(NamedTuple):
    """A camera's picture, with its tracks and shapes."""

    aspect: float
    """Its width, as a multiple of its height."""
    picture_url: str | None
    heat_url: str | None
    tracks: int
    shapes: Sequence[tuple[str, str, Points]]
    """The kind, name and points of each."""


class Table(NamedTuple):
    """One of a camera's studies."""

    title: str
    headings: Sequence[str]
    text_columns: int
    rows: list[list[str]]
    notes: list[str]


class Section(NamedTuple):
    """All that the page shows of one camera."""

    camera: str
    view: View | None
    charts: list[Chart]
    tables: list[Table]


def make_page(
    records: Sequence[CameraRecord],
    request: Request,
    every: int | None,
    pictures: Mapping[str, Path],
    folders: Sequence[Path],
) -> tuple[str, list[str]]:
    """Returns the page and its notes. A camera that is not in `pictures` takes evidence from `folders`."""
    intervals = Intervals(every or _suitable_length(records, request.times), request.zone)
    tally = Tally(records, request.times, intervals, request.by)
    counts = {each.camera: each for each in tally.cameras}
    check_bars(tally)
    sections = [
        Section(
            camera=record.camera,
            view=_view(record, request.times, pictures.get(record.camera), folders),
            charts=list(charts_of(counts[record.camera], intervals)) if record.camera in counts else [],
            tables=list(_tables(record, counts.get(record.camera), request, intervals, tally.notes)),
        )
        for record in records
        if record.camera in counts or record.watched & request.times
    ]
    watched = Spans.union(record.watched for record in records) & request.times
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        sections=sections,
        notes=tally.notes,
        period=[
            f"{intervals.local(time / 1000):%Y-%m-%d %H:%M:%S}"
            for time in (watched.start, watched.end)
            if watched
        ],
        zone=request.zone or intervals.local(request.now).tzname(),
        made=intervals.shown(request.now),
        interval=_in_words(intervals.seconds),
        max_paths=MAX_PATHS,
        by=request.by,
    )
    return page, tally.notes


def pictures_by_camera(options: Sequence[str], cameras: Sequence[str]) -> dict[str, Path]:
    """Parses each `[CAMERA=]FILE`. Both parts may hold an equals sign."""
    found = {}
    for text in options:
        if named := [camera for camera in cameras if text.startswith(f"{camera}=")]:
            camera = max(named, key=len)
            found[camera] = Path(text[len(camera) + 1 :]).expanduser()
        elif "=" in text and not Path(text).is_file():
            name = text.partition("=")[0]
            raise UserError(f"The report has no camera named {name!r}.{suggestion(name, cameras)}")
        elif len(cameras) == 1:
            found[cameras[0]] = Path(text)
        else:
            raise UserError("Say which camera the picture is of, as in --picture CAMERA=FILE.")
    return found


def _suitable_length(records: Sequence[CameraRecord], times: Spans) -> int:
    """Returns the shortest interval that gives few enough bars, and for which the counts are still kept."""
    periods = (record.period(times, MAX_GAP_MS) & times for record in records)
    shortest = max((period.length for period in periods), default=0) / 1000 / _USUAL_BARS
    if any(run.trimmed_events & times for record in records for run in record.runs):
        shortest = max(shortest, _QUARTER_HOUR)
    lengths = list(map(parse_length, _LENGTHS))
    return next((seconds for seconds in lengths if seconds >= shortest), lengths[-1])


def _in_words(seconds: int) -> str:
    unit, count = next((unit, seconds // length) for unit, length in _UNITS if seconds % length == 0)
    return unit if count == 1 else f"{count} {unit}s"


def _view(record: CameraRecord, times: Spans, file: Path | None, folders: Sequence[Path]) -> View | None:
    picture = heat_map.read_view(file) if file else heat_map.newest_snapshot(folders, record.camera)
    if file and picture is None:
        raise UserError(f"{file} is not a picture, such as a JPEG or PNG file.")
    paths: list[bytes] = []
    for run in sorted(record.runs, key=lambda each: -each.extent.end):
        if len(paths) < MAX_PATHS:
            paths += filter(
                None, run.source.paths(run, run.extent & run.share & times, MAX_PATHS - len(paths))
            )
    shapes = [
        (shape.kind, record.names[shape], points)
        for shape, points in record.points.items()
        if points and record.watched_with[shape] & times
    ]
    if picture is None and not paths and not shapes:
        return None
    size = next((run.size for run in reversed(record.runs) if run.size), _USUAL_SIZE)
    return View(
        aspect=size[0] / size[1] if picture is None else picture.shape[1] / picture.shape[0],
        picture_url=None if picture is None else heat_map.data_url(picture),
        heat_url=heat_map.data_url(heat_map.heat_map(paths)) if paths else None,
        tracks=len(paths),
        shapes=shapes,
    )


def _tables(
    record: CameraRecord, counts: CameraCounts | None, request: Request, intervals: Intervals, said: list[str]
) -> Iterator[Table]:
    """Yields a camera's studies, without the notes that are `said` elsewhere on the page."""
    times, notes = request.times, []
    if counts and (start := _start_of_studies(counts)):
        times &= Spans.between(start)
        notes = [f"This table covers only the time since {intervals.shown(start / 1000)}."]
    for study in request.studies:
        if study is not Routes or any(shape.kind == "line" for shape in record.points):
            made = StudyReport(study, [(record, times)], intervals, whole=True, by=request.by)
            numbers = (
                heading.replace("_m_s", " m/s").replace("_km_h", " km/h").replace("_s", " s")
                for heading in made.number_headings
            )
            yield Table(
                title=_TITLES[study],
                headings=[*made.text_headings[2:], *numbers],
                text_columns=len(made.text_headings) - 2,
                rows=[cells[2:] for cells in table_cells(made)],
                notes=notes + list(itertools.filterfalse(said.__contains__, made.notes)),
            )


def _start_of_studies(counts: CameraCounts) -> int | None:
    """Returns the time after which a camera has about `MAX_STUDIED` counts, or None if it has no more."""
    each = np.maximum(counts.inward + counts.outward, 0).sum(1)
    later = np.cumsum(each[::-1])[::-1]
    if later[0] <= MAX_STUDIED:
        return None
    at = np.flatnonzero(later > MAX_STUDIED)[-1]
    start = counts.starts[at] + (counts.ends[at] - counts.starts[at]) * (later[at] - MAX_STUDIED) / each[at]
    return int(start // 60_000 * 60_000)
