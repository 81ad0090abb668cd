"""Follows result streams without a consumer group, keeping its positions in memory."""

import time
from array import array
from collections.abc import Collection, Mapping

from tracklane.pipeline.transport.reader import BEGINNING, Batch, Entry, ResultReader, Stream

_VERIFY_SECONDS = 2.0
_REMEMBERED_ENTRIES = 2000


class _Cursor:
    """A position in one stream."""

    def __init__(self, entry_id: bytes) -> None:
        self.id = entry_id
        self.seen = array("q")
        """Hashes of the last entries read, by which the position is found again if Redis loses some."""

    def advance(self, entries: list[Entry]) -> None:
        self.id = entries[-1].id
        self.seen.extend(map(hash, entries))
        del self.seen[:-_REMEMBERED_ENTRIES]


class Follower:
    """Gives each new entry of a set of streams once, in its stream's order.

    A Redis that has lost data may give new entries lower IDs than those already read. The follower notices,
    and goes back to the newest entry that it recognises, or else to the beginning.
    """

    def __init__(self, reader: ResultReader, start: bytes = BEGINNING) -> None:
        """Each stream is read from after the ID `start`, unless `start_after` places it elsewhere."""
        self._reader = reader
        self._start = start
        self._cursors: dict[Stream, _Cursor] = {}
        self._verify_at = 0.0

    def start_after(self, entries: Mapping[Stream, Entry | None]) -> None:
        """Skips each of these streams up to and including the given entry, if one is given."""
        for stream, entry in entries.items():
            if entry:
                self._cursors[stream] = _Cursor(entry.id)
                self._cursors[stream].advance([entry])

    def read(self, streams: Collection[Stream], count: int, wait: float = 0.0) -> Batch:
        """Up to `count` new entries of each stream. `wait` is as for `ResultReader.read_new`."""
        if time.monotonic() >= self._verify_at:
            self._verify(streams)
        for stream in streams:
            if stream not in self._cursors:
                self._cursors[stream] = _Cursor(self._start)
        batch = self._reader.read_new({stream: self._cursors[stream].id for stream in streams}, count, wait)
        for stream, entries in batch.items():
            self._cursors[stream].advance(entries)
        return batch

    def check_soon(self) -> None:
        """Makes the next read begin by checking that Redis still has what was read before."""
        self._verify_at = 0.0

    def _verify(self, streams: Collection[Stream]) -> None:
        """Moves back each cursor whose last entry is not in Redis as it was read."""
        cursors = {each: cursor for each in streams if (cursor := self._cursors.get(each)) and cursor.seen}
        replies = self._reader.read_back(((stream, cursor.id) for stream, cursor in cursors.items()), 1)
        for (stream, cursor), entries in zip(cursors.items(), replies, strict=True):
            if not entries or hash(entries[0]) != cursor.seen[-1]:
                self._rewind(stream, cursor)
        self._verify_at = time.monotonic() + _VERIFY_SECONDS

    def _rewind(self, stream: Stream, cursor: _Cursor) -> None:
        """Goes back to the newest entry that was read before, or else to the beginning."""
        seen = set(cursor.seen)
        for entry in self._reader.backwards(stream, cursor.id):
            if hash(entry) in seen:
                cursor.advance([entry])
                return
        self._cursors[stream] = _Cursor(BEGINNING)
