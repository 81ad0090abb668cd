"""Copies cameras' public streams to `NAME.jsonl` and `NAME.events.jsonl`, each message once."""

import contextlib
import mmap
import os
from collections.abc import Collection
from pathlib import Path

import msgspec
import redis

from engines.errors import UserError
from pipeline.cameras import Camera, file_stem
from pipeline.transport import keys
from pipeline.transport.connection import Client

_GROUP_PREFIX = "tracklane-out-"
_ENTRIES_PER_READ = 1000


class _Place(msgspec.Struct):
    """Where a message stands in its stream."""

    run: str
    frame: int
    event_id: str | None = None

    @property
    def number(self) -> int:
        return self.frame if self.event_id is None else int(self.event_id.rpartition("-")[2])


_decode_place = msgspec.json.Decoder(_Place).decode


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
        self._path = path
        self.last = self._last_message()
        if self.last is None or self.last.run != run:
            self._set_aside()

    def append(self, messages: list[bytes]) -> None:
        lines: list[bytes] = []
        for message in messages:
            place = _decode_place(message)
            if self.last and place.run != self.last.run:
                if int(place.run, 36) < int(self.last.run, 36):  # A run's name is the time when it began.
                    continue
                self._write(lines)
                self._set_aside()
            if self.last is None or place.number > self.last.number:
                lines.append(message)
                self.last = place
        self._write(lines)

    def _write(self, lines: list[bytes]) -> None:
        with self._path.open("ab") as file:
            file.writelines(line + b"\n" for line in lines)
        lines.clear()

    def _last_message(self) -> _Place | None:
        """Also removes half a line that a crash left."""
        if not self._path.is_file() or not self._path.stat().st_size:
            return None
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.rfind(b"\n") + 1
            line = text[text.rfind(b"\n", 0, max(end - 1, 0)) + 1 : end]
        try:
            place = _decode_place(line)
        except msgspec.DecodeError:
            return None
        os.truncate(self._path, end)
        return place

    def _set_aside(self) -> None:
        set_aside(self._path)
        self._path.touch()
        self.last = None


class ResultFiles:
    """Reads through a consumer group, so a recording waits for the disk rather than lose a frame."""

    def __init__(self, client: Client, folder: Path, owner: str, since: int) -> None:
        """Results from before `since`, in microseconds, are copied only to complete a file."""
        self._client, self._folder, self._group, self._since = client, folder, _GROUP_PREFIX + owner, since
        self._files: dict[str, _File] = {}
        self._read_up_to: dict[str, str | bytes] = {}
        self._interrupted = False
        self._complete: set[tuple[str, int]] = set()
        self._growing: set[str] = set()

    def copy(self, cameras: Collection[Camera] = ()) -> None:
        """All that these cameras have published so far, and the last words of cameras since removed."""
        finished: set[str] = set()
        completed = []
        for camera in cameras:
            if (camera.name, camera.added) in self._complete:
                continue
            streams = {keys.tracks(camera.name): ".jsonl", keys.events(camera.name): ".events.jsonl"}
            for key in streams.keys() - self._files.keys():
                self._files[key] = _File(self._folder / (file_stem(camera.name) + streams[key]), camera.run)
                self._join(key)
            self._growing.update(streams)
            if camera.ended:
                completed.append((camera.name, camera.added))
                finished.update(streams)
        self._read(list(self._growing))
        self._growing -= finished
        self._complete.update(completed)

    def _read(self, unread: list[str]) -> None:
        # An outage may have swallowed a reply, with entries that Redis counts as read.
        for key in unread if self._interrupted else ():
            self._join(key)
        self._interrupted = True
        while unread:
            pipeline = self._client.pipeline(transaction=False)
            for key in unread:
                pipeline.xreadgroup(self._group, "writer", {key: ">"}, _ENTRIES_PER_READ, noack=True)
            replies, unread = zip(unread, pipeline.execute(raise_on_error=False), strict=True), []
            for key, reply in replies:
                if isinstance(reply, Exception):  # Redis was emptied.
                    self._join(key)
                    unread.append(key)
                elif reply:
                    entries = reply[0][1]
                    self._files[key].append([fields[b"data"] for _, fields in entries])
                    self._read_up_to[key] = entries[-1][0]
                    unread += [key] * (len(entries) == _ENTRIES_PER_READ)
        self._interrupted = False

    def close(self) -> None:
        try:
            self._read(list(self._files))
        finally:
            for key in self._files:
                self._client.xgroup_destroy(key, self._group)

    def _join(self, key: str) -> None:
        start = self._read_up_to.setdefault(key, "0" if self._files[key].last else str(self._since // 1000))
        with contextlib.suppress(redis.ResponseError):  # It exists.
            self._client.xgroup_create(key, self._group, start, mkstream=True)
        self._client.xgroup_setid(key, self._group, start)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def remove_dead_groups(client: Client, camera: str, living: Collection[str]) -> None:
    """The group of a run that was killed would hold a recording up for ever."""
    for key in (keys.tracks(camera), keys.events(camera)):
        try:
            groups = client.xinfo_groups(key)
        except redis.ResponseError:  # There is no such stream yet.
            continue
        for name in (group["name"].decode(errors="replace") for group in groups):
            if name.startswith(_GROUP_PREFIX) and name.removeprefix(_GROUP_PREFIX) not in living:
                client.xgroup_destroy(key, name)
