"""Copies cameras' result streams to `NAME.jsonl` and `NAME.events.jsonl`, each message once, for `--out`."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.json_lines import JsonLinesFile, Line, decode_key
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.groups import ConsumerGroup, group_names
from tracklane.pipeline.transport.reader import (
    BEGINNING,
    Entry,
    ResultReader,
    Stream,
    Topic,
    after,
    decode_event,
    decode_frame,
)

log = logging.getLogger(__name__)

SUFFIXES = {Topic.TRACKS: ".jsonl", Topic.EVENTS: ".events.jsonl"}
_GROUP_PREFIX = "tracklane-out-"
_ENTRIES_PER_READ = 1000
_MARK_SECONDS = 10.0
"""How often the consumer group's position is set even without new entries, in case an update was lost."""
_RETRY_SECONDS = 1.0
"""The pause before writing is tried again after a disk error."""


def result_path(folder: Path, camera: str, topic: Topic) -> Path:
    """The file in `folder` that holds a camera's tracks or events."""
    return folder / (file_stem(camera) + SUFFIXES[topic])


def read_frames(folder: Path, camera: Camera) -> Iterator[FrameMessage]:
    """Yields the frame messages in a camera's file in `folder`."""
    with result_path(folder, camera.name, Topic.TRACKS).open("rb") as file:
        yield from map(decode_frame, file)


def read_events(folder: Path, camera: Camera) -> Iterator[EventMessage]:
    """Yields the events in a camera's file in `folder`."""
    with result_path(folder, camera.name, Topic.EVENTS).open("rb") as file:
        yield from map(decode_event, file)


class _Copy:
    """The progress of copying one Redis stream to its file."""

    def __init__(self, stream: Stream, file: JsonLinesFile, live: bool) -> None:
        self.stream = stream
        self.file = file
        self.live = live
        self.cursor: Entry | None = None
        """The newest entry that was copied. It is read again each time, to see that Redis still has it."""
        self.start = BEGINNING
        """The ID after which to read while there is no cursor."""

    def find_cursor(self, reader: ResultReader) -> None:
        """Finds where to resume: sets the cursor to the newest entry that the file holds or that predates it.

        It compares whole messages, since a Redis that has lost its last writes gives their frame numbers and
        entry IDs to new frames.
        """
        self.cursor, self.start = None, BEGINNING
        with contextlib.closing(self.file.lines_backwards()) as lines:
            line = next(lines, None)
            for entry in reader.backwards(self.stream) if line else ():
                order = decode_key(entry.data).order
                while line and _order_of(line) > order:
                    line = next(lines, None)
                if line is None or line.text == entry.data:
                    self.cursor = entry
                    break
        # A recording's lost results are worked out again, and would be in the file twice.
        if self.cursor and line and not self.live:
            os.truncate(self.file.path, line.end)


def _order_of(line: Line) -> tuple[float, float]:
    """A line's sort key. One that is not a message sorts last."""
    try:
        return decode_key(line.text).order
    except msgspec.DecodeError:  # A power cut may leave zeros anywhere near the end.
        return math.inf, math.inf


class ResultFiles:
    """Keeps the files in a folder up to date with Redis.

    The files themselves say how far the copying has come. That position is also set in a consumer group,
    only so that a recording waits for the disk rather than lose a frame.
    """

    def __init__(self, client: RedisClient, folder: Path, owner: str, since: int) -> None:
        """`owner` is the run's ID, which names the consumer group.

        A new file starts with the results from `since`, in Unix microseconds. A file that already has
        messages resumes after its last one, even if that is earlier.
        """
        self.trouble: str | None = None
        """The error message while the files cannot be written, and otherwise None."""
        self._reader = ResultReader(client)
        self._group = ConsumerGroup(client, _GROUP_PREFIX + owner)
        self._folder = folder
        self._since = bytes(StreamId(since // 1000))
        self._copies: dict[Stream, _Copy] = {}
        self._joined: set[Stream] = set()
        self._complete: set[tuple[str, int]] = set()
        """The name and `added` of each recording that has ended and is copied whole."""
        self._growing: set[Stream] = set()
        self._retry_at = self._mark_at = 0.0

    def copy(self, cameras: Collection[Camera] = ()) -> None:
        """Copies all that these cameras have published, and the last results of cameras since removed."""
        if time.monotonic() < self._retry_at:
            return
        cameras = [camera for camera in cameras if (camera.name, camera.added) not in self._complete]
        streams = {topic.stream(camera.name): camera for camera in cameras for topic in Topic}
        for stream in streams.keys() - self._joined:
            self._group.try_to_create(stream, self._since)
            self._joined.add(stream)
        with self._noting_trouble():
            for stream, camera in streams.items():
                if stream not in self._copies:
                    self._copies[stream] = self._begin(stream, camera)
                self._copies[stream].live = camera.live
                self._growing.add(stream)
            growing = [self._copies[stream] for stream in self._growing]
            self._catch_up(growing)
            if time.monotonic() >= self._mark_at:
                self._mark(growing)
                self._mark_at = time.monotonic() + _MARK_SECONDS
            for stream, camera in streams.items():
                if camera.ended:
                    self._complete.add((camera.name, camera.added))
                    self._growing.discard(stream)

    def close(self) -> None:
        """Copies what is left, and removes the consumer group."""
        try:
            with self._noting_trouble():
                self._catch_up(list(self._copies.values()))
        finally:
            for stream in self._joined:
                self._group.destroy(stream)

    def _begin(self, stream: Stream, camera: Camera) -> _Copy:
        """Opens a stream's file, and finds where to go on."""
        file = JsonLinesFile(result_path(self._folder, camera.name, stream.topic), camera.run)
        copy = _Copy(stream, file, camera.live)
        if file.last:
            copy.find_cursor(self._reader)
        else:
            copy.start = self._since
        return copy

    @contextlib.contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        """Turns an error of the disk into `trouble`, and logs when that begins and ends."""
        try:
            yield
        except OSError as error:
            trouble = f"Cannot write to {error.filename or self._folder}: {error.strerror}"
            if not self.trouble:
                log.warning("%s. Redis keeps the newest results until that works again.", trouble)
            self.trouble = trouble
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            if self.trouble:
                log.info("The files in %s are written again.", self._folder)
            self.trouble = None

    def _catch_up(self, copies: list[_Copy]) -> None:
        """Appends to each file until its stream has no more."""
        while copies:
            starts = [(each.stream, each.cursor.id if each.cursor else after(each.start)) for each in copies]
            behind, advanced = [], []
            for copy, entries in zip(copies, self._reader.read(starts, _ENTRIES_PER_READ), strict=True):
                if copy.cursor and entries[:1] != [copy.cursor]:
                    copy.find_cursor(self._reader)
                    behind.append(copy)
                elif new := entries[1:] if copy.cursor else entries:
                    copy.file.append([entry.data for entry in new])
                    copy.cursor = new[-1]
                    advanced.append(copy)
                    if len(entries) == _ENTRIES_PER_READ:
                        behind.append(copy)
            self._mark(advanced)
            copies = behind

    def _mark(self, copies: list[_Copy]) -> None:
        """Moves the consumer group's position in each stream to the last entry that was copied."""
        self._group.move({copy.stream: copy.cursor.id for copy in copies if copy.cursor})


def make_folder(folder: Path) -> None:
    """Makes the folder for `--out`, or tells the user why it cannot."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def remove_dead_groups(client: RedisClient, camera: str, living: Collection[str]) -> None:
    """Removes from a camera's streams the `--out` consumer groups of runs whose IDs are not in `living`.

    A recording waits for every group to read its results, so a dead run's group would block it for ever.
    """
    streams = [topic.stream(camera) for topic in Topic]
    for stream, names in zip(streams, group_names(client, streams), strict=True):
        for name in names:
            if name.startswith(_GROUP_PREFIX) and name.removeprefix(_GROUP_PREFIX) not in living:
                ConsumerGroup(client, name).destroy(stream)
