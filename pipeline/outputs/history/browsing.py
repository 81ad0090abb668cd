"""Lists a history's events a page at a time, newest first. Times are Unix milliseconds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, Table, bindparam, func, select

from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.messages import SCHEMA, EventMessage
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.database import stored_columns
from tracklane.pipeline.outputs.history.reading import read_shapes
from tracklane.pipeline.outputs.history.rows import attributes_in, milliseconds, number_of, unpack_box

NOT_WATCHED = "not_watched"
"""The type of a row that stands for a gap in a live camera's video. Its time is the gap's end."""
TRACK_ENDED = "track_ended"
_MIN_GAP_MS = 1000
_RECENT_MS = 60_000
"""This much of all runs is read in one query. Beyond it, each run is read alone, in its index's order."""


class Place(NamedTuple):
    """An event's place in the order of a listing."""

    time_ms: int
    number: int
    camera: str

    @classmethod
    def of(cls, event: EventMessage) -> "Place":
        return cls(milliseconds(event.time), number_of(event), event.camera)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which events are wanted. A field that is empty rules nothing out."""

    times: Spans
    cameras: Collection[str] = ()
    types: Collection[str]
    name: str = ""
    label: str = ""
    before: Place | None = None

    def matches(self, event: EventMessage) -> bool:
        place = Place.of(event)
        return (
            self.times.start <= place.time_ms < self.times.end
            and (not self.cameras or event.camera in self.cameras)
            and event.type in self.types
            and self.name in ("", event.name)
            and self.label in ("", event.label)
            and (self.before is None or place < self.before)
        )


class Page:
    """Gathers the newest `count` events of a selection, each once."""

    def __init__(self, selection: Selection, count: int) -> None:
        self.events: list[EventMessage] = []
        self.sizes: dict[tuple[str, str], tuple[int, int]] = {}
        """The width and height of the stored runs' frames, by camera and run."""
        self._selection, self._count = selection, count

    def add(self, events: Iterable[EventMessage]) -> None:
        if wanted := list(filter(self._selection.matches, events)):
            by_place = {Place.of(event): event for event in (*wanted, *self.events)}
            self.events = [by_place[place] for place in sorted(by_place, reverse=True)[: self._count]]

    def add_stored(self, connection: Connection, now_ms: int) -> None:
        selection = self._selection
        rows = connection.execute(select(*schema.runs.c["id", "camera", "name", "live", "width", "height"]))
        runs = {run.id: run for run in rows if not selection.cameras or run.camera in selection.cameras}
        self.sizes = {(run.camera, run.name): (run.width, run.height) for run in runs.values() if run.width}
        names = {row: shape.name for row, (_, shape) in read_shapes(connection).items()}
        last = min(selection.times.end - 1, selection.before.time_ms if selection.before else 2**52)
        recent = min(last, now_ms) - _RECENT_MS
        live = [run.id for run in runs.values() if run.live]
        # A recording's times may lie in the future, so only live runs are sure to have few recent events.
        reads = [(live, recent, last), *(([run], 0, recent - 1) for run in live)]
        reads += [([run.id], 0, last) for run in runs.values() if not run.live]
        for query in self._queries(connection, names):
            for some, first, until in reads:
                if (start := max(first, self._start)) <= until and some:
                    # Each run may have an event at the very place where the page begins, and where it ends.
                    limited = query.limit(self._count + 2 * len(some))
                    found = connection.execute(limited, {"runs": some, "first": start, "last": until})
                    self.add(_event_of(row, runs[row.run], names) for row in found)
        if NOT_WATCHED in selection.types and not (selection.name or selection.label):
            self.add(self._gaps(connection, {run: runs[run] for run in live}, last))

    @property
    def _start(self) -> int:
        """The earliest time at which an event could still get onto the page."""
        is_full = len(self.events) == self._count
        return Place.of(self.events[-1]).time_ms if is_full else self._selection.times.start

    def _queries(self, connection: Connection, names: dict[int, str]) -> Iterator[Select[Any]]:
        selection, events = self._selection, schema.events
        if types := set(selection.types) - {TRACK_ENDED, NOT_WATCHED}:
            query = self._newest_in(connection, events).where(events.c.type.in_(types))
            shapes = [row for row, name in names.items() if name == selection.name]
            yield query.where(events.c.shape.in_(shapes)) if selection.name else query
        if TRACK_ENDED in selection.types and not selection.name:
            yield self._newest_in(connection, schema.tracks)

    def _newest_in(self, connection: Connection, table: Table) -> Select[Any]:
        c, before = table.c, self._selection.before
        query = select(*stored_columns(connection, table)).where(
            c.run.in_(bindparam("runs", expanding=True)),
            c.time_ms.between(bindparam("first"), bindparam("last")),
        )
        if self._selection.label:
            query = query.where(c.label == self._selection.label)
        if before:
            query = query.where((c.time_ms < before.time_ms) | (c.number <= before.number))
        return query.order_by(c.time_ms.desc(), c.number.desc())

    def _gaps(self, connection: Connection, runs: dict[int, Row[Any]], last: int) -> Iterator[EventMessage]:
        span, earlier = schema.watched.c, schema.watched.alias().c
        began = (
            select(func.max(earlier.end_ms))
            .where(earlier.run == span.run, earlier.end_ms < span.end_ms)
            .scalar_subquery()
        )
        query = select(span.run, began, span.start_ms).where(
            span.run.in_(runs),
            span.end_ms > self._start,
            span.start_ms.between(self._start, last),
            span.start_ms - began >= _MIN_GAP_MS,
        )
        limit = self._count + len(runs)  # Some may be on the page before.
        for run, start, end in connection.execute(query.order_by(span.start_ms.desc()).limit(limit)):
            camera, name, seconds = runs[run].camera, runs[run].name, (end - start) / 1000
            yield EventMessage(SCHEMA, camera, name, 0, end / 1000, f"{name}-0", NOT_WATCHED, seconds=seconds)


def _event_of(row: Row[Any], run: Row[Any], names: dict[int, str]) -> EventMessage:
    """Returns the event in a row of `events` or `tracks`."""
    columns, event_id = row._mapping, f"{run.name}-{row.number}"
    frame, kind = columns.get("frame", 0), columns.get("type", TRACK_ENDED)
    box: bytes | None = columns.get("box")
    details: dict[str, Any] = {"name": names.get(columns.get("shape", 0))} | (columns.get("details") or {})
    return EventMessage(
        *(SCHEMA, run.camera, run.name, frame, row.time_ms / 1000, event_id, kind, row.track, row.label),
        direction=columns.get("direction"),
        seconds=columns.get("seconds"),
        speed=row.speed,
        box=unpack_box(box) if box else None,
        attributes=attributes_in(row.attributes),
        **details,
    )


def newest_paths(connection: Connection, camera: str, times: Spans, count: int) -> Sequence[bytes]:
    """Returns the paths of a camera's last tracks that ended within `times`."""
    tracks, found = schema.tracks.c, list[bytes]()
    runs = select(schema.runs.c.id).where(schema.runs.c.camera == camera).order_by(schema.runs.c.id.desc())
    for run in connection.scalars(runs).all():
        is_wanted = tracks.time_ms.between(times.start, times.end - 1) & tracks.path.is_not(None)
        query = select(tracks.path).where(tracks.run == run, is_wanted).order_by(tracks.time_ms.desc())
        found += connection.scalars(query.limit(count - len(found)))
        if len(found) == count:
            break
    return found
