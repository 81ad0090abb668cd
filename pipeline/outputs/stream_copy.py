"""Copies one result stream to its file. The file itself says how far the copying has come."""

import contextlib
import math
import os

import msgspec

from tracklane.pipeline.outputs.json_lines import JsonLinesFile, Line, decode_key, lines_backwards
from tracklane.pipeline.transport.reader import BEGINNING, Entry, ResultReader, Stream, after


class StreamCopy:
    """The progress of copying one Redis stream to its file."""

    def __init__(
        self, reader: ResultReader, stream: Stream, file: JsonLinesFile, live: bool, since: bytes
    ) -> None:
        """An empty file starts after the ID `since`. Any other resumes after its last message."""
        self.stream = stream
        self.live = live
        self.cursor: Entry | None = None
        """The newest entry that was copied. It is read again each time, to see that Redis still has it."""
        self._reader, self._file, self._since = reader, file, since
        if file.last:
            with file.locked():
                self._find_cursor()

    @property
    def start(self) -> bytes:
        """Where the next read of the stream begins."""
        return self.cursor.id if self.cursor else after(self._since)

    def take(self, entries: list[Entry]) -> bool:
        """Writes what is new in a read from `start`. Returns False if `start` was wrong, and has moved."""
        has_cursor = self.cursor is None or entries[:1] == [self.cursor]
        new = entries[1:] if self.cursor else entries
        if has_cursor and not new:
            return True
        with self._file.locked() as has_changed:
            if has_changed or not has_cursor:
                self._find_cursor()
                return False
            self._file.append([entry.data for entry in new], self.live)
            self.cursor = new[-1]
        return True

    def _find_cursor(self) -> None:
        """Finds where to resume: sets the cursor to the newest entry that the file holds or that predates it.

        It compares whole messages, since a Redis that has lost its last writes gives their frame numbers and
        entry IDs to new frames.
        """
        cursor = None
        with contextlib.closing(lines_backwards(self._file.path)) as lines:
            line = next(lines, None)
            for entry in self._reader.backwards(self.stream) if line else ():
                order = decode_key(entry.data).order
                while line and _order_of(line) > order:
                    line = next(lines, None)
                if line is None or line.text == entry.data:
                    cursor = entry
                    break
        # A recording's lost results are worked out again, and would be in the file twice.
        if cursor and line and not self.live:
            os.truncate(self._file.path, line.end)
        self.cursor, self._since = cursor, BEGINNING


def _order_of(line: Line) -> tuple[float, float]:
    """Returns a line's sort key. One that is not a message sorts last."""
    try:
        return decode_key(line.text).order
    except msgspec.DecodeError:  # A power cut may leave zeros anywhere near the end.
        return math.inf, math.inf
