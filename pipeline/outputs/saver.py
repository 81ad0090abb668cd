"""Saves annotated video, snapshots and MOTChallenge text: `--save-video`, `--snapshots` and `--save-mot`."""

import contextlib
import io
import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from tracklane.engines.files import write_atomically
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.annotated_video import annotate_recording
from tracklane.pipeline.outputs.canvas import BgrCanvas
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.json_lines import set_aside
from tracklane.pipeline.outputs.mot_text import write_tracks
from tracklane.pipeline.outputs.result_files import read_frames
from tracklane.pipeline.outputs.snapshot_folder import SnapshotFolder
from tracklane.pipeline.outputs.source_frames import mot_rows, with_mot_numbers
from tracklane.pipeline.transport import previews
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers, now_microseconds
from tracklane.pipeline.transport.follower import Follower
from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.transport.reader import ResultReader, Topic, decode_event

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_EVENTS_PER_READ = 500
_RECORDINGS_AT_ONCE = 2
_MOT_SUFFIX = ".mot.txt"


class Saver:
    """Saves pictures of results, and tracks as text, in background threads.

    A live camera's snapshots are made from its previews, as its events come. A recording is decoded again
    once it has ended, which gives both its video and its snapshots. Its text is made from its
    file of results, and so is as complete as that is after any crash.
    """

    def __init__(
        self,
        servers: Servers,
        out: Path,
        video: bool,
        mot: bool,
        snapshot_megabytes: float | None,
        stop: threading.Event,
    ) -> None:
        self._servers = servers
        self._out = out
        self._video, self._mot = video, mot
        self._stop = stop
        self._snapshots = (
            SnapshotFolder(out / "snapshots", snapshot_megabytes) if snapshot_megabytes else None
        )
        self._jobs: dict[tuple[str, int], Future[None]] = {}
        """The saving of each recording, by its name and `added`."""
        self._pool = ThreadPoolExecutor(_RECORDINGS_AT_ONCE)
        self._live: list[Camera] = []
        self._closed = threading.Event()
        if self._snapshots:
            since = StreamId(now_microseconds(servers.results) // 1000)
            threading.Thread(target=self._follow_live, args=[self._snapshots, since], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)

    def update(self, fleet: FleetStatus) -> None:
        """Takes note of which cameras are live, and begins to save each recording that has ended."""
        self._live = [camera for camera, _ in fleet.cameras if camera.live]
        for camera, status in fleet.cameras:
            if (
                camera.ended
                and status.health.state is State.ENDED
                and (camera.name, camera.added) not in self._jobs
            ):
                self._jobs[camera.name, camera.added] = self._pool.submit(self._save_recording, camera)

    def finish(self, fleet: FleetStatus) -> None:
        """Waits until every recording that has ended is saved."""
        self.update(fleet)
        if (self._video or self._snapshots) and not all(job.done() for job in self._jobs.values()):
            log.info("Drawing the results into %s.", self._out)
        for job in self._jobs.values():
            job.result()

    def _save_recording(self, camera: Camera) -> None:
        if self._mot:
            text = io.StringIO()
            write_tracks(text, mot_rows(with_mot_numbers(camera, read_frames(self._out, camera))))
            path = self._out / f"{file_stem(camera.name)}{_MOT_SUFFIX}"
            set_aside(path)
            write_atomically(path, text.getvalue().encode())
        if self._video or self._snapshots:
            annotate_recording(camera, self._out, self._video, self._snapshots, self._stop)

    def _follow_live(self, folder: SnapshotFolder, since: StreamId) -> None:
        """Saves a snapshot for each event of a live camera, until the saver is closed."""
        follower = Follower(ResultReader(self._servers.results), bytes(since))
        while not self._closed.wait(_POLL_SECONDS):
            cameras = {Topic.EVENTS.stream(camera.name): camera for camera in self._live}
            with contextlib.suppress(*REDIS_ERRORS):
                for camera in cameras.values():
                    previews.ask_for(self._servers.queues, camera, Interest.CLOSE)
                for stream, entries in follower.read(cameras, _EVENTS_PER_READ).items():
                    for entry in entries:
                        self._save(folder, cameras[stream], decode_event(entry.data))

    def _save(self, folder: SnapshotFolder, camera: Camera, event: EventMessage) -> None:
        """Saves the preview that is nearest to an event, if there is one."""
        if preview := previews.fetch(self._servers, camera, near=event.frame):
            image = np.asarray(cv2.imdecode(np.frombuffer(preview.jpeg, np.uint8), cv2.IMREAD_COLOR))
            Annotator(camera.all_shapes).paint(BgrCanvas(image), preview.message)
            try:
                folder.save(image, [event])
            except OSError as error:
                log.warning("A snapshot was not saved in %s: %s.", self._out, error.strerror)
