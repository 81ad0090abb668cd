"""Follows what the journals hold and the history may lack, so that the web view need not wait for that."""

import threading
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tracklane.pipeline.domain.journal import JournalEntry, ShapeId
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.history.rows import SHAPE_KINDS
from tracklane.pipeline.transport import journals
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import Entry
from tracklane.pipeline.transport.statuses import decode_stored

# The journals hold a few seconds. These limits matter only while the history is off or behind.
_ENTRIES_PER_READ, _MIN_ENTRIES_PER_CAMERA = 10_000, 50
_MAX_EVENTS, _MAX_TRACKS = 1000, 200


class UnstoredEvent(NamedTuple):
    """An event in a journal."""

    entry: StreamId
    event: EventMessage
    shape: ShapeId | None = None
    """The form of the line or zone that counted it."""
    path: bytes = b""
    """That of the track whose end it is."""


@dataclass
class _Tail:
    """The end of one camera's journal. Tracks are kept apart, since they would crowd the other events out."""

    cursor: bytes | None = None
    events: deque[UnstoredEvent] = field(default_factory=lambda: deque(maxlen=_MAX_EVENTS))
    tracks: deque[UnstoredEvent] = field(default_factory=lambda: deque(maxlen=_MAX_TRACKS))

    def add(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.cursor, entry_id = entry.id, StreamId.parse(entry.id)
            content = decode_stored(entry.data, JournalEntry)
            shapes = {(shape.kind, shape.name): shape for shape in content.shapes or ()}
            paths: dict[int | None, bytes] = {path.id: path.points for path in content.paths}
            for event in content.events:
                if event.type == "track_ended":
                    self.tracks.append(UnstoredEvent(entry_id, event, path=paths.get(event.id, b"")))
                elif event.type != "track_started":  # The history has no row for it.
                    kind = SHAPE_KINDS.get(event.type)
                    shape = shapes.get((kind, event.name or "")) if kind else None
                    self.events.append(UnstoredEvent(entry_id, event, shape))

    def forget_before(self, oldest: StreamId | None) -> None:
        for queue in self.events, self.tracks:
            while queue and (oldest is None or queue[0].entry < oldest):
                queue.popleft()


class Unstored(NamedTuple):
    """The events that the history lacked at one moment. It may have stored some of them since."""

    events: list[UnstoredEvent]
    since: float | None
    """When the oldest entry was made, in Unix seconds on Redis's clock."""


class JournalTails:
    """Reads the ends of the journals, and decodes each entry once. Any thread may use it."""

    def __init__(self) -> None:
        self._tails: dict[str, _Tail] = {}
        self._lock = threading.Lock()

    def read(self, client: RedisClient, cameras: Collection[str]) -> Unstored:
        """Call it before the history is read. Each event is then in one of the two, or in both."""
        count = max(_MIN_ENTRIES_PER_CAMERA, _ENTRIES_PER_READ // max(len(cameras), 1))
        events: list[UnstoredEvent] = []
        ages = []
        with self._lock:
            tails = {name: self._tails.get(name) or _Tail() for name in cameras}
            found = journals.peek(client, {name: tail.cursor for name, tail in tails.items()}, count)
            for (name, tail), (oldest, entries) in zip(tails.items(), found, strict=True):
                tail.add(entries)
                tail.forget_before(StreamId.parse(oldest) if oldest else None)
                events += (*tail.events, *tail.tracks)
                if oldest:
                    self._tails[name] = tail
                    ages.append(StreamId.parse(oldest).seconds)
                else:
                    self._tails.pop(name, None)
        return Unstored(events, min(ages, default=None))
