"""A file of JSON lines that holds one run of one result stream, and stays whole through crashes."""

import contextlib
import fcntl
import logging
import mmap
import os
from collections.abc import Callable, Generator, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from tracklane.engines.files import move_durably
from tracklane.pipeline.outputs.file_names import next_part, set_aside_path

log = logging.getLogger(__name__)

ROTATE_BYTES = 32_000_000
"""The size at which a live camera's file is rotated."""
_UNROTATED_BYTES = 10**9
"""A larger file is from a release that deleted nothing. It is set aside, or the size limit could take it."""


class MessageKey(msgspec.Struct):
    """The fields of a frame or event message that say where it stands among one camera's messages."""

    run: str
    frame: int
    event_id: str | None = None
    type: str | None = None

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
    if _size_of(path):
        path.rename(set_aside_path(path))


def lines_backwards(path: Path) -> Generator[Line, None, None]:
    """Yields a file's whole lines, last first."""
    if not _size_of(path):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n") + 1
        while end:
            start = text.rfind(b"\n", 0, end - 1) + 1
            yield Line(text[start : end - 1], end)
            end = start


def last_message(path: Path) -> tuple[MessageKey | None, int]:
    """Returns the key and the end of a file's last whole line, or None and 0 if that is not a message."""
    with contextlib.closing(lines_backwards(path)) as lines, contextlib.suppress(msgspec.DecodeError):
        for line in lines:
            return decode_key(line.text), line.end
    return None, 0


class JsonLinesFile:
    """Appends one run's messages to a file. Any other file at its path is renamed, and never mixed in.

    Call its methods inside `locked`, since a worker that has been replaced may still be writing.
    """

    def __init__(self, path: Path, run: str) -> None:
        self.path = path
        self.last: MessageKey | None = None
        """The key of the file's last message, if it has any."""
        self._run = run
        self._successor = path.with_name(f".{path.name}.next")
        self._left_as: tuple[int, int] | None = None
        """The file's inode and size, when this object last had the lock."""
        with self.locked():
            if self.last and self.last.run != run:
                self._set_aside()

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Keeps other writers out. It gives whether the file has messages, and another has changed it."""
        with self.path.open("ab") as file:
            with contextlib.suppress(OSError):  # Not every file system has locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            if has_changed := self._state() != self._left_as:
                self._recover()
            yield has_changed and self.last is not None
            self._left_as = self._state()

    def append(self, messages: list[bytes], live: bool) -> None:
        """Writes messages. Those of an earlier run are dropped, and those of a later run begin a new file."""
        for run, group in groupby(messages, key=lambda message: decode_key(message).run):
            if int(run, 36) < int(self.last.run if self.last else self._run, 36):
                continue
            if self.last and run != self.last.run:
                self._set_aside()
            lines = list(group)
            if live and (size := _size_of(self.path)) >= ROTATE_BYTES:
                self._rotate(lines, set_aside_path if size > _UNROTATED_BYTES else next_part)
            else:
                _append(self.path, lines)
            if not (live or self.last) and (first := decode_key(lines[0])).frame and not first.event_id:
                log.warning("%s lacks the frames before %d. Raise keep_frames.", self.path, first.frame)
            self.last = decode_key(lines[-1])

    def _rotate(self, lines: list[bytes], rename: Callable[[Path], Path]) -> None:
        """Renames the file, and puts one with these lines in its place.

        The new file is written first, since an empty one would not say where to resume after a crash.
        """
        self._successor.unlink(missing_ok=True)
        _append(self._successor, lines)
        move_durably({self.path: rename(self.path), self._successor: self.path})

    def _recover(self) -> None:
        """Reads the file's end, and mends what a crash may have left."""
        if self._successor.exists() and not _size_of(self.path):
            self._successor.replace(self.path)
        self._successor.unlink(missing_ok=True)
        self.last, end = last_message(self.path)
        if self.last is None:
            self._set_aside()
        elif end < _size_of(self.path):
            os.truncate(self.path, end)

    def _set_aside(self) -> None:
        set_aside(self.path)
        self.path.touch()
        self.last = None

    def _state(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size


def _append(path: Path, lines: list[bytes]) -> None:
    """Writes all the lines or, on an error, none."""
    size = _size_of(path)
    try:
        with path.open("ab") as file:
            file.write(b"\n".join(lines) + b"\n")
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        error.filename = path  # The error of a failed write names no file.
        raise


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
