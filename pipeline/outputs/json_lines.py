"""A file of JSON lines that holds one run of one result stream, and stays whole through crashes."""

import contextlib
import mmap
import os
from collections.abc import Generator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec


class MessageKey(msgspec.Struct):
    """The fields of a frame or event message that make up its sort key among one camera's messages."""

    run: str
    frame: int
    event_id: str | None = None

    @property
    def order(self) -> tuple[int, int]:
        """The sort key: the run's start time (its name, in base 36), then the frame or event number."""
        number = self.frame if self.event_id is None else int(self.event_id.rpartition("-")[2])
        return int(self.run, 36), number


decode_key = msgspec.json.Decoder(MessageKey).decode


class Line(NamedTuple):
    """One whole line of a file."""

    text: bytes
    """Without the line break."""
    end: int
    """The offset that follows the line break."""


def set_aside(path: Path) -> None:
    """Renames a file that holds anything to the first free `NAME.1`, `NAME.2`..."""
    if path.is_file() and path.stat().st_size:
        number = 1
        while (earlier := Path(f"{path}.{number}")).exists():
            number += 1
        path.rename(earlier)


class JsonLinesFile:
    """Appends one run's messages to a file. Any other file at its path is renamed, and never mixed in."""

    def __init__(self, path: Path, run: str) -> None:
        self.path = path
        self.last: MessageKey | None = None
        """The key of the file's last message, if it has any."""
        with contextlib.closing(self.lines_backwards()) as lines, contextlib.suppress(msgspec.DecodeError):
            if newest := next(lines, None):
                self.last = decode_key(newest.text)
        if newest and self.last:
            os.truncate(path, newest.end)  # A crash may have left half a line.
        if self.last is None or self.last.run != run:
            self._set_aside()

    def append(self, messages: list[bytes]) -> None:
        """Writes messages. Those of an earlier run are dropped, and those of a later run begin a new file."""
        for run, group in groupby(messages, key=lambda message: decode_key(message).run):
            if self.last and run != self.last.run:
                if int(run, 36) < int(self.last.run, 36):
                    continue
                self._set_aside()
            self._write(list(group))

    def lines_backwards(self) -> Generator[Line, None, None]:
        """The file's whole lines, last first."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.rfind(b"\n") + 1
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                yield Line(text[start : end - 1], end)
                end = start

    def _write(self, lines: list[bytes]) -> None:
        """Writes all the lines or, on an error, none."""
        size = self.path.stat().st_size if self.path.exists() else 0
        try:
            with self.path.open("ab") as file:
                file.write(b"\n".join(lines) + b"\n")
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self.path, size)
            error.filename = self.path  # The error of a failed write names no file.
            raise
        self.last = decode_key(lines[-1])

    def _set_aside(self) -> None:
        set_aside(self.path)
        self.path.touch()
        self.last = None
