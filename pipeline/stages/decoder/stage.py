"""The decoder stage: a thread for each camera that this worker holds."""

import ctypes
import itertools
import logging
import math
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import joblib

from tracklane.engines.store import locate_model
from tracklane.pipeline.cluster.ownership import Ownership, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import DecoderHeartbeat, Heartbeat
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker, DecoderContext
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.stages.decoder.live_worker import LiveWorker, refresh_guards
from tracklane.pipeline.stages.decoder.recording_worker import RecordingWorker
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.request_queues import ServedModel
from tracklane.pipeline.video.selection import MAX_DECODING_THREADS

log = logging.getLogger(__name__)

_START_THREADS = 32
_BEATS_BEFORE_WARNING = 10
_SWITCH_SECONDS = 0.1
"""Python's thread switch interval. It can be long, since camera threads often release the GIL themselves."""
_BEATS_PER_TRIM = 10
_STARTS_PER_CORE_SECOND = 2
_START_BURST_SECONDS = 3.0
"""Live cameras are dialled at a limited rate, after a burst of this many seconds' worth.

Each is decoded whole until it proves to be still, which a decoder with many still cameras cannot do for all.
"""
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class DecoderStage:
    """Decodes its share of the cameras, sending pictures to inference and motion to the trackers."""

    def __init__(
        self, servers: Servers, scope: Scope, model: str | None = None, gpu: int | None = None
    ) -> None:
        """`model` picks among the inference workers' default models, in place of the longest-served one.

        `gpu` is the number of the GPU that decodes, or None to decode in software.
        """
        cv2.setNumThreads(0)  # The cameras are the parallelism.
        sys.setswitchinterval(_SWITCH_SECONDS)
        backend = "software" if gpu is None else "nvdec"
        self.heartbeat = DecoderHeartbeat(owner=scope.owner, backend=backend, accepting=False)
        self._context = DecoderContext(
            servers,
            self.catalogue,
            gpu,
            self._threads_per_recording,
            self.heartbeat.work_seconds,
            lambda: len(self._ownership.sessions),
        )
        self._wanted_model = model
        self._catalogue: Catalogue | None = None
        self._cores: int = joblib.cpu_count()
        self._workers_here = scope.workers
        """How many decoders of this run share the machine's cores."""
        self._beats = itertools.count()
        self._beats_without_model = 0
        self._last_start = -math.inf
        self._booking = threading.Lock()
        self._ownership = Ownership(servers, scope, self.heartbeat, self._start, _START_THREADS)

    def catalogue(self) -> Catalogue:
        """The models that the inference workers served at the last beat."""
        assert self._catalogue is not None, "cameras are claimed only once there is a model"
        return self._catalogue

    def beat(self, others: Sequence[Heartbeat]) -> None:
        self._ownership.beat(others)
        workers = self._ownership.sessions.values()
        self.heartbeat.record_lag(max((worker.longest_wait for worker in workers), default=0))
        for worker in workers:
            worker.longest_wait = 0.0
        # glibc would keep the pictures of every codec that was ever closed.
        if _malloc_trim and next(self._beats) % _BEATS_PER_TRIM == 0:
            _malloc_trim(0)
        self._find_models()
        refresh_guards(self._context.servers, workers)
        if self._catalogue is None and not self.heartbeat.owner:
            self._beats_without_model += 1
            if self._beats_without_model == _BEATS_BEFORE_WARNING:
                wanted = self._wanted_model or "a model"
                log.warning("The decoder is waiting for an inference worker with %s.", wanted)

    def handing_over(self) -> bool:
        return self._ownership.handing_over

    def step(self) -> float:
        workers = self._ownership.sessions.values()
        for worker in workers:
            if worker.crash:
                raise worker.crash
        self._ownership.refresh()
        if self._catalogue is None:
            self._find_models()
        # More recordings at once than keep the cores busy would only evict each other from the cache.
        max_recordings = self._cores if self._context.gpu is None else 2 * self._cores
        decoding = sum(1 for worker in workers if not worker.camera.live and worker.is_alive())
        self._ownership.claim(recordings=max_recordings / self._ownership.workers - decoding)
        return self._ownership.refresh_seconds

    def drain(self) -> None:
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _start(self, camera: Camera, take_over: bool) -> CameraWorker | None:
        lease = self._context.lease(camera)
        if not lease and not take_over:
            return None
        worker: CameraWorker
        if camera.live:
            worker = LiveWorker(camera, self._context, lease, self._book_start())
        else:
            worker = RecordingWorker(camera, self._context, lease)
        worker.start()
        return worker

    def _book_start(self) -> float:
        """Returns how many seconds the next live camera is to wait before it is dialled."""
        now, spacing = time.monotonic(), self._workers_here / (_STARTS_PER_CORE_SECOND * self._cores)
        with self._booking:
            self._last_start = max(self._last_start, now - _START_BURST_SECONDS) + spacing
            return max(0.0, self._last_start - now)

    def _threads_per_recording(self) -> int:
        cameras = max(1, len(self._ownership.cameras))
        return max(1, min(MAX_DECODING_THREADS, self._cores // cameras))

    def _find_models(self) -> None:
        """Updates the catalogue from the inference workers' heartbeats. Without any, it stays as it was."""
        serving = [
            worker
            for worker in heartbeats.working(self._context.servers.queues, "inference")
            if worker.accepting and self.heartbeat.owner in (None, worker.owner)
        ]
        defaults = [each.default_model for each in serving if self._accepts(each.default_model)]
        if not defaults:
            return
        if self._catalogue is None:
            self.heartbeat.accepting = True  # Only this once, or a worker that is leaving would accept again.
        # Where workers disagree about a name, the longest-running one wins.
        self._catalogue = Catalogue(
            defaults[0],
            {name: model for each in reversed(serving) for name, model in each.named_models.items()},
            {name: cause for each in serving for name, cause in each.refusals.items()},
        )

    def _accepts(self, model: ServedModel) -> bool:
        """Whether a model may be the default one, given this decoder's `--model`."""
        if (wanted := self._wanted_model) is None:
            return True
        names = {model.digest, model.manifest.name, model.manifest.origin}
        return bool(names & {wanted, Path(wanted).name, locate_model(wanted)})
