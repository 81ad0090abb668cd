"""Stores journal entries in a history. Storing an entry again changes nothing."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, select

from tracklane.pipeline.domain.journal import UNKNOWN_REVISION, Appearance, JournalEntry, ShapeId, identified
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.history import changes
from tracklane.pipeline.outputs.history.appearances import add_appearances
from tracklane.pipeline.outputs.history.database import insert, lock_camera
from tracklane.pipeline.outputs.history.replacing import replace_repeats
from tracklane.pipeline.outputs.history.rows import SHAPE_KINDS, event_row, milliseconds, number_of, track_row
from tracklane.pipeline.outputs.history.schema import UNKNOWN_LAYOUT, layouts, runs, shapes


def store_entries(connection: Connection, camera: str, entries: Iterable[JournalEntry]) -> None:
    """Stores some of a camera's entries, oldest first, on a connection from `History.writing`.

    Where several cameras share a transaction, give them in order of name, so that two cannot deadlock.
    """
    lock_camera(connection, camera)
    for _, group in itertools.groupby(entries, key=lambda each: (each.run, each.shapes, each.undone)):
        _store_alike(connection, camera, list(group))


def _store_alike(connection: Connection, camera: str, entries: Sequence[JournalEntry]) -> None:
    """Stores entries that have the same run and shapes, and undo the same events."""
    events = [event for entry in entries for event in entry.events]
    run = _updated_run(connection, camera, entries, events)
    if undone := entries[0].undone:
        changes.erase_numbers(connection, run.id, *undone)
    known = _KnownShapes(connection, camera, entries)

    paths = {path.id: path for entry in entries for path in entry.paths}
    event_rows, track_rows = [], []
    for event in events:
        if event.type == "track_ended":
            track_rows.append(track_row(event, run.id, paths.get(event.id or 0)))
        elif event.type != "track_started":
            event_rows.append(event_row(event, run.id, known.shape_of(event)))
    changes.add_events(connection, event_rows)
    changes.add_tracks(connection, track_rows)
    crops = list(_numbered_crops(run, entries))
    add_appearances(connection, run.id, crops)

    spans = _joined(
        (milliseconds(start), milliseconds(end)) for each in entries for start, end in each.watched
    )
    for start_ms, end_ms in spans:
        changes.add_watched(connection, run.id, known.layout, start_ms, end_ms)
    times = [*itertools.chain(*spans), *(row["time_ms"] for row in event_rows + track_rows)]
    if times := times + [milliseconds(crop.time) for crop, _ in crops]:
        replace_repeats(connection, run, min(times), max(times) + 1)


def _numbered_crops(run: Row[Any], entries: Sequence[JournalEntry]) -> Iterator[tuple[Appearance, int]]:
    """Yields each appearance with the number of the last event before it, so that it is undone with that."""
    number = run.last_number or 0
    for entry in entries:
        number = max(number, _last_number(entry))
        yield from ((crop, number) for crop in entry.appearances)


def _last_number(entry: JournalEntry) -> int:
    """Returns the highest event number that an entry shows to have been given."""
    return number_of(entry.events[-1]) if entry.events else entry.undone[1] if entry.undone else 0


def _updated_run(
    connection: Connection, camera: str, entries: Sequence[JournalEntry], events: Sequence[EventMessage]
) -> Row[Any]:
    """Returns the row of the entries' run, after adding it or bringing it up to date."""
    newest = entries[-1]
    run = connection.execute(select(runs).where(runs.c.camera == camera, runs.c.name == newest.run)).first()
    if run is None:
        row = {
            "camera": camera,
            "name": newest.run,
            "live": newest.live,
            "origin_ms": None if newest.origin is None else milliseconds(newest.origin),
            "dated": newest.dated,
            "footage": newest.footage,
            "tracks_from_ms": 0,
            "events_from_ms": 0,
            "counts_from_ms": 0,
        }
        run = connection.execute(runs.insert().returning(runs), row).one()
    news: dict[str, Any] = {}
    if newest.size and newest.size != (run.width, run.height):
        news["width"], news["height"] = newest.size
    if events and newest.shapes is None:
        news["imported_number"] = number_of(events[-1])
    elif events and (run.first_number is None or number_of(events[0]) < run.first_number):
        news["first_number"] = number_of(events[0])
    if not run.live and (last := max(map(_last_number, entries))) > (run.last_number or 0):
        news["last_number"] = last
    if names := {name for event in events for name in event.attributes or ()}.difference(
        run.attributes or ()
    ):
        news["attributes"] = sorted(names.union(run.attributes or ()))
    if news:
        connection.execute(runs.update().where(runs.c.id == run.id), news)
    return run


class _KnownShapes:
    """The rows of the shapes and the layout that some entries share. It adds those that are missing."""

    def __init__(self, connection: Connection, camera: str, entries: Sequence[JournalEntry]) -> None:
        self._connection, self._camera = connection, camera
        columns = shapes.c.kind, shapes.c.name, shapes.c.revision, shapes.c.id
        found = connection.execute(select(*columns).where(shapes.c.camera == camera).order_by(shapes.c.id))
        self._ids: dict[ShapeId, int] = {
            ShapeId(kind, name, revision): row_id for kind, name, revision, row_id in found
        }
        self._is_layout_known = entries[0].shapes is not None
        self._current = {(each.kind, each.name): self._id_of(each) for each in entries[0].shapes or ()}
        if geometry := next((entry.geometry for entry in entries if entry.geometry), None):
            for shape_id, shape in identified(geometry):
                drawn = {"points": msgspec.to_builtins(shape.points), "classes": list(shape.classes)}
                connection.execute(shapes.update().where(shapes.c.id == self._id_of(shape_id)), drawn)
        self.layout = self._add_layout() if self._is_layout_known else UNKNOWN_LAYOUT

    def shape_of(self, event: EventMessage) -> int | None:
        """Returns the row of the line or zone that an event is about, if it is about one."""
        if (kind := SHAPE_KINDS.get(event.type)) is None:
            return None
        name = event.name or ""
        if (kind, name) not in self._current:
            # Those who were in a zone leave it only once it has been removed.
            earlier = [each for each in self._ids if self._is_layout_known and each[:2] == (kind, name)]
            self._current[kind, name] = self._id_of(
                earlier[-1] if earlier else ShapeId(kind, name, UNKNOWN_REVISION)
            )
        return self._current[kind, name]

    def _id_of(self, shape: ShapeId) -> int:
        if shape not in self._ids:
            row = {"camera": self._camera, **shape._asdict()}
            self._ids[shape] = self._connection.execute(
                shapes.insert().returning(shapes.c.id), row
            ).scalar_one()
        return self._ids[shape]

    def _add_layout(self) -> int:
        members = sorted(self._current.values())
        layout = int.from_bytes(hashlib.sha256(msgspec.json.encode(members)).digest()[:6])
        if members:
            rows = [{"id": layout, "shape": member} for member in members]
            self._connection.execute(insert(self._connection, layouts).on_conflict_do_nothing(), rows)
        return layout


def _joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns spans in order, with those that touch made into one."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
