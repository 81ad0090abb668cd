"""Copies cameras' public streams to `NAME.jsonl` and `NAME.events.jsonl`, each message once."""

import contextlib
import logging
import math
import mmap
import os
import time
from collections.abc import Collection, Generator, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
import redis

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient

log = logging.getLogger(__name__)

_GROUP_PREFIX = "tracklane-out-"
_SUFFIXES = (keys.tracks, ".jsonl"), (keys.events, ".events.jsonl")
_ENTRIES_PER_READ = 1000
_MARK_SECONDS = 10.0
"""How often the group is set even without new entries, since a fault may have cost it an update."""
_RETRY_SECONDS = 1.0
"""Between tries to write to a disk that refuses."""


class _Place(msgspec.Struct):
    """Where a message stands among its camera's."""

    run: str
    frame: int
    event_id: str | None = None

    @property
    def order(self) -> tuple[int, int]:
        """A run's name is the time when it began."""
        number = self.frame if self.event_id is None else int(self.event_id.rpartition("-")[2])
        return int(self.run, 36), number


_decode_place = msgspec.json.Decoder(_Place).decode


class _Entry(NamedTuple):
    id: bytes
    message: bytes


def _entries(reply: list[tuple[bytes, dict[bytes, bytes]]]) -> list[_Entry]:
    return [_Entry(entry_id, fields[b"data"]) for entry_id, fields in reply]


def set_aside(path: Path) -> None:
    """Renames a file that holds anything to the first free `NAME.1`, `NAME.2`..."""
    if path.is_file() and path.stat().st_size:
        number = 1
        while (earlier := Path(f"{path}.{number}")).exists():
            number += 1
        path.rename(earlier)


class _File:
    """Holds one run. A file of another run is renamed, never overwritten or mixed in."""

    def __init__(self, path: Path, run: str) -> None:
        self.path = path
        self.last: _Place | None = None
        with contextlib.closing(self.lines_backwards()) as lines, contextlib.suppress(msgspec.DecodeError):
            if newest := next(lines, None):
                self.last = _decode_place(newest[0])
        if newest and self.last:
            os.truncate(path, newest[1])  # A crash may have left half a line.
        if self.last is None or self.last.run != run:
            self._set_aside()

    def append(self, messages: list[bytes]) -> None:
        for run, group in groupby(messages, key=lambda message: _decode_place(message).run):
            if self.last and run != self.last.run:
                if int(run, 36) < int(self.last.run, 36):
                    continue
                self._set_aside()
            self._write(list(group))

    def lines_backwards(self) -> Generator[tuple[bytes, int], None, None]:
        """Each whole line, and the offset that follows its line break."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.rfind(b"\n") + 1
            while end:
                start = text.rfind(b"\n", 0, end - 1) + 1
                yield text[start : end - 1], end
                end = start

    def _write(self, lines: list[bytes]) -> None:
        """All of them or, on an error, none."""
        size = self.path.stat().st_size if self.path.exists() else 0
        try:
            with self.path.open("ab") as file:
                file.write(b"\n".join(lines) + b"\n")
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self.path, size)
            error.filename = self.path  # A failed write names none.
            raise
        self.last = _decode_place(lines[-1])

    def _set_aside(self) -> None:
        set_aside(self.path)
        self.path.touch()
        self.last = None


class _Copy:
    """One stream on its way into its file."""

    def __init__(self, key: str, file: _File, live: bool) -> None:
        self.key, self.file, self.live = key, file, live
        self.cursor: _Entry | None = None
        """The newest entry that was copied. It is read again each time, to see that Redis still has it."""
        self.start = b"0"
        """The ID after which to read while there is no cursor."""

    def find_place(self, client: RedisClient) -> None:
        """Sets the cursor to the newest entry that the file does not need.

        Numbers cannot tell: a Redis that has lost its last writes gives the same ones to new frames.
        """
        self.cursor, self.start = None, b"0"
        with contextlib.closing(self.file.lines_backwards()) as lines:
            line = next(lines, None)
            for entry in _backwards(client, self.key) if line else ():
                order = _decode_place(entry.message).order
                while line and _order_of(line[0]) > order:
                    line = next(lines, None)
                if line is None or line[0] == entry.message:
                    self.cursor = entry
                    break
        # A recording's lost results are worked out again, and would be in the file twice.
        if self.cursor and line and not self.live:
            os.truncate(self.file.path, line[1])


def _order_of(line: bytes) -> tuple[float, float]:
    try:
        return _decode_place(line).order
    except msgspec.DecodeError:  # A power cut may leave zeros anywhere near the end.
        return math.inf, math.inf


def _backwards(client: RedisClient, key: str) -> Iterator[_Entry]:
    before = b"+"
    while entries := _entries(client.xrevrange(key, before, count=_ENTRIES_PER_READ)):
        yield from entries
        before = b"(" + entries[-1].id


class ResultFiles:
    """Marks its progress in a consumer group, so a recording waits for the disk rather than lose a frame."""

    def __init__(self, client: RedisClient, folder: Path, owner: str, since: int) -> None:
        """Results from before `since`, in microseconds, are copied only to complete a file."""
        self.trouble: str | None = None
        """Why the files are behind, while the disk refuses them."""
        self._client, self._folder, self._group, self._since = client, folder, _GROUP_PREFIX + owner, since
        self._copies: dict[str, _Copy] = {}
        self._joined: set[str] = set()
        self._complete: set[tuple[str, int]] = set()
        self._growing: set[str] = set()
        self._retry_at = self._mark_at = 0.0

    def copy(self, cameras: Collection[Camera] = ()) -> None:
        """All that these cameras have published so far, and the last words of cameras since removed."""
        if time.monotonic() < self._retry_at:
            return
        cameras = [camera for camera in cameras if (camera.name, camera.added) not in self._complete]
        streams = [
            (camera, key_of(camera.name), suffix) for camera in cameras for key_of, suffix in _SUFFIXES
        ]
        for key in {key for _, key, _ in streams} - self._joined:
            self._join(key, b"%d" % (self._since // 1000))
            self._joined.add(key)
        with self._noting_trouble():
            for camera, key, suffix in streams:
                if key not in self._copies:
                    self._copies[key] = self._begin(camera, key, suffix)
                self._copies[key].live = camera.live
                self._growing.add(key)
            self._read([self._copies[key] for key in self._growing])
            if time.monotonic() >= self._mark_at:
                self._mark([self._copies[key] for key in self._growing])
                self._mark_at = time.monotonic() + _MARK_SECONDS
            for camera, key, _ in streams:
                if camera.ended:
                    self._complete.add((camera.name, camera.added))
                    self._growing.discard(key)

    def close(self) -> None:
        try:
            with self._noting_trouble():
                self._read(list(self._copies.values()))
        finally:
            for key in self._joined:
                with contextlib.suppress(redis.ResponseError):  # The stream is gone.
                    self._client.xgroup_destroy(key, self._group)

    def _begin(self, camera: Camera, key: str, suffix: str) -> _Copy:
        path = self._folder / (file_stem(camera.name) + suffix)
        copy = _Copy(key, _File(path, camera.run), camera.live)
        if copy.file.last:
            copy.find_place(self._client)
        else:
            copy.start = b"%d" % (self._since // 1000)
        return copy

    @contextlib.contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            trouble = f"Cannot write to {error.filename or self._folder}: {error.strerror}"
            if not self.trouble:
                log.warning("%s. Redis keeps the newest results until that works again.", trouble)
            self.trouble, self._retry_at = trouble, time.monotonic() + _RETRY_SECONDS
        else:
            if self.trouble:
                log.info("The files in %s are written again.", self._folder)
            self.trouble = None

    def _read(self, behind: list[_Copy]) -> None:
        while behind:
            pipeline = self._client.pipeline(transaction=False)
            for copy in behind:
                first = copy.cursor.id if copy.cursor else b"(" + copy.start
                pipeline.xrange(copy.key, first, count=_ENTRIES_PER_READ)
            replies, behind, advanced = zip(behind, pipeline.execute(), strict=True), [], []
            for copy, reply in replies:
                entries = _entries(reply)
                if copy.cursor and entries[:1] != [copy.cursor]:
                    copy.find_place(self._client)
                    behind.append(copy)
                elif new := entries[1:] if copy.cursor else entries:
                    copy.file.append([entry.message for entry in new])
                    copy.cursor = new[-1]
                    advanced.append(copy)
                    if len(entries) == _ENTRIES_PER_READ:
                        behind.append(copy)
            self._mark(advanced)

    def _mark(self, copies: list[_Copy]) -> None:
        """Tells Redis how far these have come."""
        places = [(copy.key, copy.cursor.id) for copy in copies if copy.cursor]
        pipeline = self._client.pipeline(transaction=False)
        for key, entry_id in places:
            pipeline.xgroup_setid(key, self._group, entry_id)
        for place, reply in zip(places, pipeline.execute(raise_on_error=False), strict=True):
            if isinstance(reply, Exception):  # Redis has lost the group.
                self._join(*place)

    def _join(self, key: str, entry_id: bytes) -> None:
        """Makes our group, which has read up to there."""
        with contextlib.suppress(redis.ResponseError):  # It exists.
            self._client.xgroup_create(key, self._group, entry_id, mkstream=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def remove_dead_groups(client: RedisClient, camera: str, living: Collection[str]) -> None:
    """The group of a run that was killed would hold a recording up for ever."""
    for key in (keys.tracks(camera), keys.events(camera)):
        try:
            groups = client.xinfo_groups(key)
        except redis.ResponseError:  # There is no such stream yet.
            continue
        for name in (group["name"].decode(errors="replace") for group in groups):
            if name.startswith(_GROUP_PREFIX) and name.removeprefix(_GROUP_PREFIX) not in living:
                client.xgroup_destroy(key, name)
