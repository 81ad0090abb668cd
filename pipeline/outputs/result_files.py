"""Copies cameras' result streams to `NAME.jsonl` and `NAME.events.jsonl`, each message once, for `--out`."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.outputs import FILES
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.outputs.file_group import FileGroup
from tracklane.pipeline.outputs.file_names import result_path
from tracklane.pipeline.outputs.file_share import FileShare
from tracklane.pipeline.outputs.json_lines import JsonLinesFile, last_message
from tracklane.pipeline.outputs.stream_copy import StreamCopy
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event, decode_frame
from tracklane.pipeline.transport.statuses import last_status

_ENTRIES_PER_READ = 1000
_STEP_SECONDS, _LIVE_STEP_SECONDS = 0.1, 0.25
_MARK_SECONDS = 10.0
"""How often the consumer group's position is set even without new entries, in case an update was lost."""
_LINGER_SECONDS = 60.0
"""For how long a removed camera is still copied. Its tracker ends its tracks only after the removal."""


def read_frames(folder: Path, camera: Camera) -> Iterator[FrameMessage]:
    """Yields the frame messages in a camera's file in `folder`."""
    with result_path(folder, camera.name, Topic.TRACKS).open("rb") as file:
        yield from map(decode_frame, file)


def read_events(folder: Path, camera: Camera) -> Iterator[EventMessage]:
    """Yields the events in a camera's file in `folder`."""
    with result_path(folder, camera.name, Topic.EVENTS).open("rb") as file:
        yield from map(decode_event, file)


def is_complete(folder: Path, camera: Camera, status: Status) -> bool:
    """Returns whether the files of a recording that has ended hold all of it."""
    (frame, _), (event, _) = (
        last_message(result_path(folder, camera.name, topic)) for topic in (Topic.TRACKS, Topic.EVENTS)
    )
    frames = frame.frame + 1 if frame and frame.run == camera.run else 0
    has_end = event is not None and (event.run, event.type) == (camera.run, "source_ended")
    return has_end and frames == status.published.frames


def make_folder(folder: Path) -> None:
    """Makes the folder for `--out`, or tells the user why it cannot."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None


@contextlib.contextmanager
def explaining_disk_errors(folder: Path) -> Iterator[None]:
    """Turns an error of the disk into a `UserError` that names the file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write to {error.filename or folder}: {error.strerror}.") from None


class ResultFiles:
    """Keeps the files in a folder up to date with Redis. It is an `outputs.output.Output`."""

    name = FILES

    def __init__(
        self, client: RedisClient, folder: Path, owner: str | None, since: int, share: FileShare | None = None
    ) -> None:
        """`owner` is the run's ID. A fleet's worker has none, and writes only the cameras in its `share`.

        A new file starts with the results from `since`, in Unix microseconds. A file that already has
        messages resumes after its last one, even if that is earlier.
        """
        make_folder(folder)
        self._client, self._folder, self._since, self._share = client, folder, since, share
        self._reader = ResultReader(client)
        self._group = FileGroup(client, owner, since)
        self._cameras: dict[str, Camera] = {}
        """The cameras whose files may have more to come, whoever writes them."""
        self._removed: dict[str, float] = {}
        """When each of those was first missed."""
        self._complete: set[tuple[str, int]] = set()
        """The name and `added` of each recording that has ended and is copied whole."""
        self._copies: dict[str, list[StreamCopy]] = {}
        self._has_scanned = False
        self._marked = -math.inf

    def step(self, cameras: Mapping[str, Camera]) -> float:
        self._follow(cameras)
        held = self._share.hold(self._cameras) if self._share else self._cameras.keys()
        self._copies = {name: copies for name, copies in self._copies.items() if name in held}
        with explaining_disk_errors(self._folder):
            for name in held:
                if name not in self._copies:
                    self._copies[name] = self._begin(self._cameras[name])
            behind = self._copy_batch()
        self._retire(behind)
        if behind:
            return 0.0
        return _LIVE_STEP_SECONDS if all(each.live for each in self._cameras.values()) else _STEP_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        while not self.step(cameras):
            pass
        # A recording that is under way goes on waiting, for the next worker.
        self._group.leave(name for name in self._copies if name not in cameras or cameras[name].live)
        if self._share:
            self._share.release_all()

    def _follow(self, cameras: Mapping[str, Camera]) -> None:
        """Takes note of the cameras that have come and gone."""
        if not self._has_scanned:  # An earlier worker may have died before it had their last results.
            for name in self._group.stray_cameras():
                if status := last_status(self._client, name):
                    self._cameras[name] = Camera(name=name, source="", live=status.live, run=status.run)
            self._has_scanned = True
        for name, camera in cameras.items():
            is_earlier = camera.ended and camera.added < self._since and name not in self._cameras
            if not is_earlier and (name, camera.added) not in self._complete:
                if name not in self._cameras and not (camera.live or camera.ended):
                    self._group.join(name)  # Its writer may have to wait for a lease.
                self._cameras[name] = camera
        now = time.monotonic()
        self._removed = {name: self._removed.get(name, now) for name in self._cameras.keys() - cameras.keys()}

    def _begin(self, camera: Camera) -> list[StreamCopy]:
        """Opens a camera's files, and finds where to go on."""
        self._group.join(camera.name)
        copies = []
        for topic in Topic:
            file = JsonLinesFile(result_path(self._folder, camera.name, topic), camera.run)
            stream = topic.stream(camera.name)
            copies.append(StreamCopy(self._reader, stream, file, camera.live, self._group.start))
        return copies

    def _copy_batch(self) -> set[str]:
        """Appends one read's worth to each file. Returns the names of the cameras that may have more."""
        copies = [copy for pair in self._copies.values() for copy in pair]
        batches = self._reader.read([(copy.stream, copy.start) for copy in copies], _ENTRIES_PER_READ)
        if marks_all := time.monotonic() - self._marked >= _MARK_SECONDS:
            self._marked = time.monotonic()
        behind, positions = set(), {}
        for copy, entries in zip(copies, batches, strict=True):
            copy.live, before = self._cameras[copy.stream.camera].live, copy.cursor
            if not copy.take(entries) or len(entries) == _ENTRIES_PER_READ:
                behind.add(copy.stream.camera)
            if copy.cursor and (marks_all or copy.cursor is not before):
                positions[copy.stream] = copy.cursor.id
        self._group.move(positions)
        return behind

    def _retire(self, behind: set[str]) -> None:
        """Forgets the cameras whose files have nothing more to come."""
        now = time.monotonic()
        for name in self._cameras.keys() - behind:
            camera, is_ours = self._cameras[name], name in self._copies
            if (camera.ended and is_ours) or now - self._removed.get(name, now) > _LINGER_SECONDS:
                if is_ours:
                    self._group.leave([name])
                    del self._copies[name]
                if camera.ended:
                    self._complete.add((name, camera.added))
                del self._cameras[name]
