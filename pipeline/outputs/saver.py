"""Saves pictures beside a run: of a live camera from its previews, and of a recording once that has ended."""

import contextlib
import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import cv2
import msgspec
import numpy as np

from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.annotated_video import replay
from tracklane.pipeline.outputs.drawing import Annotator
from tracklane.pipeline.outputs.snapshot_folder import SnapshotFolder
from tracklane.pipeline.transport import keys, previews
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers, now_microseconds, read_streams
from tracklane.pipeline.transport.previews import Interest

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_EVENTS_PER_READ = 500
_RECORDINGS_AT_ONCE = 2


class Saver:
    def __init__(
        self,
        servers: Servers,
        out: Path,
        video: bool,
        snapshot_megabytes: float | None,
        stop: threading.Event,
    ) -> None:
        self._servers, self._out, self._video, self._stop = servers, out, video, stop
        self._snapshots = (
            SnapshotFolder(out / "snapshots", snapshot_megabytes) if snapshot_megabytes else None
        )
        self._replays: dict[tuple[str, int], Future[None]] = {}
        self._pool = ThreadPoolExecutor(_RECORDINGS_AT_ONCE)
        self._live: list[Camera] = []
        self._closed = threading.Event()
        if self._snapshots:
            since = b"%d-0" % (now_microseconds(servers.results) // 1000)
            threading.Thread(target=self._follow_live, args=[self._snapshots, since], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)

    def update(self, snapshot: FleetStatus) -> None:
        self._live = [camera for camera, _ in snapshot.cameras if camera.live]
        for camera, status in snapshot.cameras:
            if (
                camera.ended
                and status.state is State.ENDED
                and (camera.name, camera.added) not in self._replays
            ):
                job = self._pool.submit(replay, camera, self._out, self._video, self._snapshots, self._stop)
                self._replays[camera.name, camera.added] = job

    def finish(self, snapshot: FleetStatus) -> None:
        self.update(snapshot)
        if not all(job.done() for job in self._replays.values()):
            log.info("Drawing the results into %s.", self._out)
        for job in self._replays.values():
            job.result()

    def _follow_live(self, folder: SnapshotFolder, since: bytes) -> None:
        cursors: dict[str, bytes] = {}
        while not self._closed.wait(_POLL_SECONDS):
            cameras = self._live
            with contextlib.suppress(*REDIS_ERRORS):
                places = [(keys.events(each.name), cursors.get(each.name, since)) for each in cameras]
                streams = read_streams(self._servers.results, places, _EVENTS_PER_READ)
                for camera, entries in zip(cameras, streams, strict=True):
                    previews.ask_for(self._servers.queues, camera, Interest.CLOSE)
                    for cursors[camera.name], fields in entries:
                        self._save(folder, camera, msgspec.json.decode(fields[b"data"], type=EventMessage))

    def _save(self, folder: SnapshotFolder, camera: Camera, event: EventMessage) -> None:
        if preview := previews.fetch(self._servers, camera, near=event.frame):
            image = np.asarray(cv2.imdecode(np.frombuffer(preview.jpeg, np.uint8), cv2.IMREAD_COLOR))
            Annotator(camera.all_shapes).paint(image, preview.message, {})
            try:
                folder.save(image, [event])
            except OSError as error:
                log.warning("A snapshot was not saved in %s: %s.", self._out, error.strerror)
