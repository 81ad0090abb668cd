"""Journal entries for tests to store, and ways to see what a history holds."""

import itertools

import numpy as np
from msgspec.structs import replace
from sqlalchemy import func, select

from tracklane.pipeline.domain.cameras import STATE_FORMAT, run_name
from tracklane.pipeline.domain.journal import Appearance, JournalEntry, Span, identified
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.writer import store_entries
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.statuses import encode_stored

NOON = 1_767_268_800
"""Noon of 1 January 2026 in UTC."""
DAY = 86_400
GATE = Shapes({"gate": ((0.5, 0), (0.5, 1))})


class FakeRun:
    """Makes the entries of one run of the camera "door", which began at the Unix time `began`."""

    def __init__(self, began=NOON, origin=None, dated=True, footage="", shapes=GATE):
        self.name, self.shapes = run_name(began * 10**6), shapes
        self._numbers = itertools.count(began * 10**6 + 1)
        self._fields = {"live": origin is None, "origin": origin, "dated": dated, "footage": footage}

    def event(self, time, type="line_crossed", **fields):
        if type == "line_crossed":
            fields = {"id": 1, "label": "person", "name": "gate", "direction": "in"} | fields
        return EventMessage(
            1, "door", self.name, 0, time, f"{self.name}-{next(self._numbers)}", type, **fields
        )

    def entry(self, start, end, crossings=(), events=(), **fields):
        """An entry that watched from `start` to `end`. Someone went in at each time of `crossings`."""
        return JournalEntry(
            format=STATE_FORMAT,
            run=self.name,
            shapes=[shape for shape, _ in identified(self.shapes)],
            geometry=self.shapes,
            watched=[Span(start, end)],
            events=[*map(self.event, crossings), *events],
            **self._fields | fields,
        )


def crop_of(track, vector, time=NOON, **fields):
    """An appearance whose vector points the way of `vector`. Its picture is its frame's number, as text."""
    unit = np.asarray(vector) / np.linalg.norm(vector)
    fields = {"label": "person", "frame": 0, "quality": 1.0, "space": "test", "model": ""} | fields
    fields.setdefault("picture", b"%d" % fields["frame"])
    return Appearance(id=track, time=time, vector=unit.astype("<f2").tobytes(), **fields)


def store(history, *entries, camera="door"):
    with history.writing() as connection:
        store_entries(connection, camera, entries)


def publish_entry(client, entry, camera="door"):
    """Adds an entry to a camera's journal, as a tracker does."""
    events = [replace(event, camera=camera) for event in entry.events]
    client.xadd(keys.journal(camera), {"data": encode_stored(replace(entry, events=events), compress=True)})


def rows_of(history, table):
    with history.reading() as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


def totals(history):
    """The (in, out) of all counts, after checking that they are the same at each length of interval."""
    counts = schema.counts.c
    sums = select(func.sum(counts.inward), func.sum(counts.outward)).group_by(counts.seconds)
    with history.reading() as connection:
        found = set(map(tuple, connection.execute(sums)))
    assert len(found) <= 1
    return found.pop() if found else (0, 0)


def watched_spans(history, origin=NOON):
    """Each watched span in seconds from `origin`, in order."""
    rows = rows_of(history, schema.watched)
    return sorted((row.start_ms / 1000 - origin, row.end_ms / 1000 - origin) for row in rows)


def stored_ids(history):
    """The camera and `event_id` of each event that has a row, in order."""
    runs = {run.id: run for run in rows_of(history, schema.runs)}
    rows = [*rows_of(history, schema.events), *rows_of(history, schema.tracks)]
    return sorted((runs[row.run].camera, f"{runs[row.run].name}-{row.number}") for row in rows)


def published_ids(events):
    """What `stored_ids` should give for these events, which are dictionaries."""
    return sorted((each["camera"], each["event_id"]) for each in events if each["type"] != "track_started")
