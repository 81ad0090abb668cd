"""The routes that sum the history: today's totals, timelines, reports, paths and heat maps."""

import io
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import flask
from flask import request
from flask.typing import ResponseReturnValue
from sqlalchemy import Connection

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals, parse_length
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.report import Report
from tracklane.pipeline.analytics.studies import STUDIES
from tracklane.pipeline.analytics.tally import Tally
from tracklane.pipeline.domain.journal import identified
from tracklane.pipeline.domain.paths import unpack_path
from tracklane.pipeline.outputs.history.browsing import newest_paths
from tracklane.pipeline.outputs.history.database import HistoryUnavailable
from tracklane.pipeline.outputs.history.reading import HistorySource
from tracklane.pipeline.outputs.history.totals import interval_totals
from tracklane.pipeline.outputs.reports.charts import charts_of, check_bars
from tracklane.pipeline.outputs.reports.request import Request
from tracklane.pipeline.outputs.reports.text import table_cells, write_csv
from tracklane.pipeline.outputs.reports.timeline import make_timeline
from tracklane.pipeline.web.api import exchange
from tracklane.pipeline.web.api.exchange import NO_CONTENT, reply, site

routes = flask.Blueprint("counts", __name__)

MAX_PATHS = 10_000
_DAY = 86_400
_BEHIND_SECONDS = 60


@routes.get("/totals")
def todays_totals() -> ResponseReturnValue:
    """Each camera's counts since the site's midnight, for each form of each line and zone."""
    cameras, days, now = site().registry.cameras(), Intervals(_DAY, None), time.time()
    unstored = site().journals.read(site().servers.results, cameras)
    try:
        with site().history() as connection:
            totals = interval_totals(connection, cameras, unstored.events, days, days.start_of(now))
    except HistoryUnavailable as error:
        return reply({"since": None, "cameras": {}, "trouble": str(error)})
    current = {(name, shape) for name, each in cameras.items() for shape, _ in identified(each.all_shapes)}
    by_camera = defaultdict(list)
    for (camera, shape), labels in totals.items():
        is_current = (camera, shape) in current
        by_camera[camera].append(
            {"kind": shape.kind, "name": shape.name, "current": is_current, "labels": labels}
        )
    is_behind = unstored.since and now - unstored.since > _BEHIND_SECONDS
    trouble = "The history is behind, so today's totals may be too low." if is_behind else ""
    return reply({"since": exchange.local(days.start_of(now)), "cameras": by_camera, "trouble": trouble})


@routes.get("/history")
def describe_history() -> ResponseReturnValue:
    """The cameras in the history, removed ones included, with their shapes and their first and last video."""
    with site().history() as connection:
        records = _records(connection, _request())
    return reply(
        [
            {
                "camera": record.camera,
                "first": exchange.local(record.watched.start / 1000),
                "last": exchange.local(record.watched.end / 1000),
                "names": sorted({shape.name for shape in record.points}),
            }
            for record in records
            if record.watched
        ]
    )


@routes.get("/history/timeline")
def timeline() -> ResponseReturnValue:
    wanted, intervals = _request(), Intervals(_every() or 900, None)
    running = {name for name, camera in site().registry.cameras().items() if camera.live}
    with site().history() as connection:
        records = _records(connection, wanted)
        return reply(make_timeline(records, running, wanted.times, intervals, round(1000 * wanted.now)))


@routes.get("/history/counts")
def counts() -> ResponseReturnValue:
    """What the charts of `report --html` show."""
    with site().history() as connection:
        wanted = _request()
        tally = Tally(_records(connection, wanted), wanted.times, Intervals(_every() or 3600, None))
    check_bars(tally)
    has_intervals = "totals_only" not in request.args
    charts = [
        {
            "camera": each.camera,
            "kind": chart.kind,
            "name": chart.name,
            "totals": {label: {"in": inward, "out": outward} for label, inward, outward in chart.totals},
            "coverage": round(chart.coverage, 4),
            "trimmed": chart.is_trimmed,
            "intervals": [bar[:4] for bar in chart.bars] if has_intervals else None,
        }
        for each in tally.cameras
        for chart in charts_of(each, tally.intervals)
    ]
    return reply({"shapes": charts, "notes": tally.notes})


@routes.get("/history/report")
def report() -> ResponseReturnValue:
    """What `tracklane report` prints: as CSV, or as the cells of its table."""
    with site().history() as connection:
        wanted = _request()
        made: Report = wanted.table(_records(connection, wanted), _every())
    if "csv" not in request.args:
        text, numbers = made.text_headings, made.number_headings
        return reply({"text": text, "numbers": numbers, "rows": table_cells(made), "notes": made.notes})
    write_csv(made, file := io.StringIO())
    download = {"Content-Disposition": "attachment; filename=tracklane.csv"}
    return flask.Response(file.getvalue(), mimetype="text/csv", headers=download)


@routes.get("/history/paths")
def paths() -> ResponseReturnValue:
    """The paths of a camera's last tracks, as fractions of the picture."""
    points = (unpack_path(each, 0, 1) for each in _paths(exchange.count(200, MAX_PATHS)))
    return reply([[(round(x, 3), round(y, 3)) for _, x, y in each] for each in points])


@routes.get("/history/heat-map")
def heat_map() -> ResponseReturnValue:
    from tracklane.pipeline.outputs.reports.heat_map import heat_map_png  # noqa: PLC0415  (It loads OpenCV.)

    found = _paths(MAX_PATHS)
    return flask.Response(heat_map_png(found), mimetype="image/png") if found else NO_CONTENT


def _paths(count: int) -> Sequence[bytes]:
    camera, times = request.args.get("camera", ""), exchange.period()
    try:
        with site().history() as connection:
            return newest_paths(connection, camera, times, count)
    except HistoryUnavailable:
        unstored = site().journals.read(site().servers.results, [camera]).events
        return [each.path for each in unstored if each.path and 1000 * each.event.time >= times.start][
            -count:
        ]


def _request() -> Request:
    studies: list[Any] = []
    if name := request.args.get("study"):
        if name not in STUDIES:
            raise UserError(f"`study` can be: {', '.join(STUDIES)}.")
        studies = [STUDIES[name]]
    cameras = request.args.getlist("camera")
    return Request(cameras=cameras, times=exchange.period(), studies=studies, now=time.time())


def _every() -> int | None:
    try:
        return parse_length(request.args["every"]) if "every" in request.args else None
    except ValueError as error:
        raise UserError(str(error)) from None


def _records(connection: Connection, wanted: Request) -> list[CameraRecord]:
    """Returns the wanted cameras' records. One that has only just been added has none yet."""
    return wanted.records([HistorySource(connection)], may_lack=site().registry.cameras())
