"""Saves annotated video and MOTChallenge text: `--save-video` and `--save-mot`."""

import io
import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from tracklane.engines.files import write_atomically
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera, file_stem
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.annotated_video import annotate_recording
from tracklane.pipeline.outputs.evidence.blur import Blur
from tracklane.pipeline.outputs.json_lines import set_aside
from tracklane.pipeline.outputs.mot_text import write_tracks
from tracklane.pipeline.outputs.result_files import read_frames
from tracklane.pipeline.outputs.source_frames import mot_rows, with_mot_numbers
from tracklane.pipeline.transport.connection import Servers

log = logging.getLogger(__name__)

_RECORDINGS_AT_ONCE = 2
_MOT_SUFFIX = ".mot.txt"


class Saver:
    """Saves each recording's results as video and as text once it has ended, in background threads.

    Both are made from its file of results, and so are as complete as that is after any crash.
    """

    def __init__(self, servers: Servers, out: Path, video: bool, mot: bool, stop: threading.Event) -> None:
        self._servers = servers
        self._out = out
        self._video, self._mot = video, mot
        self._stop = stop
        self._jobs: dict[tuple[str, int], Future[None]] = {}
        """The saving of each recording, by its name and `added`."""
        self._pool = ThreadPoolExecutor(_RECORDINGS_AT_ONCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def update(self, fleet: FleetStatus) -> None:
        """Begins to save each recording that has ended."""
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
        if self._video and not all(job.done() for job in self._jobs.values()):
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
        if self._video:
            blur = Blur(self._servers.queues, camera) if camera.options.blur else None
            annotate_recording(camera, self._out, blur, self._stop)
