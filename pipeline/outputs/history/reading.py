"""A history as the source of a report."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Row,
    Table,
    func,
    literal,
    null,
    select,
    union_all,
)

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.runs import Points, Run, Sums, began_ms
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.analytics.studies import Sample, Study
from tracklane.pipeline.analytics.values import NO_VALUE, NOT_KEPT, TrackValues
from tracklane.pipeline.domain.journal import UNKNOWN_REVISION, ShapeId
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.by_attribute import ROWS_PER_FETCH, sums_by_value, track_values
from tracklane.pipeline.outputs.history.database import stored_columns
from tracklane.pipeline.outputs.history.schema import TRACK_MS, UNKNOWN_LAYOUT, events, tracks
from tracklane.pipeline.outputs.history.sums import QUARTER_MS, SumReader

_DAY_MS = 86_400_000
_NO_SHAPE = ShapeId("line", "", UNKNOWN_REVISION)


def read_shapes(connection: Connection) -> dict[int, tuple[str, ShapeId]]:
    """Returns the camera and the ID of each form of a line or zone, by its row."""
    rows = connection.execute(select(*schema.shapes.c["id", "camera", "kind", "name", "revision"]))
    return {row: (camera, ShapeId(kind, name, revision)) for row, camera, kind, name, revision in rows}


class HistorySource:
    """The runs in a history. It is an `analytics.runs.Source`."""

    is_history = True

    def __init__(self, connection: Connection) -> None:
        """`connection` is from `History.reading`, and must stay open."""
        self._connection = connection
        self._lock = threading.Lock()
        self._shapes = read_shapes(connection)
        self._points = defaultdict[str, dict[ShapeId, Points | None]](dict)
        for row in connection.execute(select(*schema.shapes.c["id", "points"]).order_by(schema.shapes.c.id)):
            camera, shape = self._shapes[row.id]
            self._points[camera][shape] = row.points
        self._events_from: dict[int, int] = {}
        """The time before which retention has deleted a run's events, or 0, by the run's row."""
        self._ids = dict(self._read_runs())
        self.runs = list(self._ids)

    def shapes(self, camera: str) -> Mapping[ShapeId, Points | None]:
        return self._points[camera]

    def sums(
        self, runs: Sequence[Run], times: Spans, intervals: Intervals, by: str | None
    ) -> tuple[list[Sums], Spans]:
        if by is None:
            return self._plain_sums(runs, times, intervals)
        found, from_events = self._plain_sums(
            [run for run in runs if by not in run.attributes], times, intervals
        )
        found = [each._replace(value=NO_VALUE) for each in found]
        for run in (each for each in runs if by in each.attributes):
            row = self._ids[run]
            mark = self._events_from[row]
            gone = times & Spans.between(end=mark) if mark else Spans()
            if gone:
                outlived, needed = self._plain_sums([run], gone, intervals)
                found += (each._replace(value=NOT_KEPT) for each in outlived)
                from_events |= needed
            kept = (times - gone) & run.extent
            with self._lock:
                found += sums_by_value(self._connection, self._shapes, row, kept, intervals, by)
        return found, from_events

    def values(self, run: Run, times: Spans, attribute: str) -> TrackValues:
        if attribute not in run.attributes:
            return TrackValues(attribute)
        return track_values(self._connection, self._ids[run], times.start, times.end, attribute)

    def _plain_sums(
        self, runs: Sequence[Run], times: Spans, intervals: Intervals
    ) -> tuple[list[Sums], Spans]:
        read = SumReader(self._fetch_one, self._shapes, [self._ids[run] for run in runs], times, intervals)
        needs_events = 1000 * intervals.seconds % QUARTER_MS != 0
        return read.sums, times if needs_events else read.from_events

    def samples(self, run: Run, times: Spans, study: type[Study]) -> Iterable[Sample]:
        made = study()
        query = self._events_of(run, times, study.TYPES).execution_options(yield_per=ROWS_PER_FETCH)
        for (
            _,
            time_ms,
            kind,
            track,
            label,
            speed,
            shape,
            direction,
            seconds,
            on_ground,
        ) in self._connection.execute(query):
            _, name, revision = _NO_SHAPE if shape is None else self._shapes[shape][1]
            event = EventMessage(1, run.camera, run.name, 0, time_ms / 1000, "", kind, track, label)
            event.name, event.direction, event.seconds, event.speed = name, direction, seconds, speed
            event.position = [] if on_ground else None
            made.add(event, revision)
        return made.samples()

    def paths(self, run: Run, times: Spans, limit: int) -> list[bytes]:
        found: list[bytes] = []
        for start, end in reversed(list(times)):
            query = select(tracks.c.path).where(
                self._within(tracks, run, start, end), tracks.c.path.is_not(None)
            )
            found += self._connection.scalars(
                query.order_by(tracks.c.time_ms.desc()).limit(limit - len(found))
            )
        return found

    def _fetch_one(self, query: Executable) -> Sequence[Any]:
        with self._lock:
            return self._connection.execute(query).one()

    def _events_of(self, run: Run, times: Spans, types: Sequence[str]) -> Any:
        """Returns a query for the events of these types, in order, of each track that had one then."""
        is_chosen = events.c.type.in_(types)
        active = select(events.c.track).where(self._within(events, run, times.start, times.end), is_chosen)

        def is_wanted(table: Table) -> ColumnElement[bool]:
            is_near = self._within(table, run, times.start - TRACK_MS, times.end + TRACK_MS)
            is_inside: ColumnElement[bool] = table.c.time_ms.between(times.start, times.end - 1)
            if table is tracks:  # Most tracks cross nothing, and only their speed could matter.
                is_inside &= tracks.c.on_ground
            return is_near & (is_inside | table.c.track.in_(active.correlate(None)))

        e, t = events.c, tracks.c
        columns = e.number, e.time_ms, e.type, e.track, e.label, e.speed, e.shape, e.direction, e.seconds
        parts = [select(*columns, null()).where(is_wanted(events), is_chosen)]
        if "track_ended" in types:
            ends = t.number, t.time_ms, literal("track_ended"), t.track, t.label, t.speed
            parts.append(select(*ends, null(), null(), null(), t.on_ground).where(is_wanted(tracks)))
        return union_all(*parts).order_by("number")

    def _within(self, table: Table, run: Run, start: int, end: int) -> ColumnElement[bool]:
        return (table.c.run == self._ids[run]) & table.c.time_ms.between(start, end - 1)

    def _read_runs(self) -> Iterable[tuple[Run, int]]:
        members = defaultdict[int, set[ShapeId]](set)
        for layout, shape in self._connection.execute(select(schema.layouts)):
            members[layout].add(self._shapes[shape][1])
        spans = defaultdict[int, dict[int, list[tuple[int, int]]]](lambda: defaultdict(list))
        for run, layout, start, end in self._connection.execute(select(schema.watched)):
            spans[run][layout].append((start, end))
        limits = (
            select(limit(table.c.time_ms)).where(table.c.run == schema.runs.c.id).scalar_subquery()
            for table in (events, tracks)
            for limit in (func.min, func.max)
        )
        for row in self._connection.execute(select(*stored_columns(self._connection, schema.runs), *limits)):
            imported = (each for each in self._points[row.camera] if each.revision == UNKNOWN_REVISION)
            layouts = defaultdict[frozenset[ShapeId], Spans](Spans)
            for layout, watched in spans[row.id].items():
                layouts[frozenset(imported if layout == UNKNOWN_LAYOUT else members[layout])] |= Spans(
                    watched
                )
            stored = Spans((time, time + 1) for time in row[-4:] if time is not None)
            self._events_from[row.id] = row.events_from_ms
            yield self._run(row, layouts, Spans.union([stored, *layouts.values()])), row.id

    def _run(self, row: Row[Any], layouts: dict[frozenset[ShapeId], Spans], stored: Spans) -> Run:
        origin_ms = began_ms(row.name) if row.origin_ms is None else row.origin_ms
        trimmed_counts = Spans()
        if row.counts_from_ms:  # Where the run began is no longer stored, and its clock may have been wrong.
            start = origin_ms if origin_ms < row.counts_from_ms else row.counts_from_ms - _DAY_MS
            trimmed_counts = Spans.between(start, row.counts_from_ms)
        # A run's events are known to be gone only where it had video.
        watched = Spans.union([trimmed_counts, *layouts.values()])
        tracks_gone, events_gone = (
            watched & Spans.between(end=mark) if mark else Spans()
            for mark in (row.tracks_from_ms, row.events_from_ms)
        )
        return Run(
            source=self,
            camera=row.camera,
            name=row.name,
            live=row.live,
            dated=row.dated,
            origin_ms=origin_ms,
            footage=row.footage,
            size=(row.width, row.height) if row.width else None,
            attributes=row.attributes or (),
            layouts=layouts,
            extent=Spans.between(stored.start, stored.end),
            trimmed_tracks=tracks_gone,
            trimmed_events=events_gone,
            trimmed_counts=trimmed_counts,
        )
