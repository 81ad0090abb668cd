"""The decoder stage: a thread for each camera that this worker holds."""

import ctypes
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import joblib

from tracklane.pipeline.cluster.ownership import Ownership, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker, DecoderContext
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.stages.decoder.live_worker import LiveWorker, refresh_guards
from tracklane.pipeline.stages.decoder.recording_worker import RecordingWorker
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.heartbeats import Heartbeat
from tracklane.pipeline.transport.request_queues import ServedModel

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.05
_MAX_THREADS_PER_RECORDING = 4
_STARTERS = 32
_SWITCH_SECONDS = 0.1
"""Each thread that waits for Python's lock wakes this often. Ours hand it over by themselves."""
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class DecoderStage:
    def __init__(
        self, servers: Servers, scope: Scope, model: str | None = None, gpu: int | None = None
    ) -> None:
        """`model` picks among the inference workers' common models. Else the longest-served one is used.

        With the number of a `gpu`, that one decodes.
        """
        cv2.setNumThreads(0)  # The cameras are the parallelism.
        sys.setswitchinterval(_SWITCH_SECONDS)
        backend = "software" if gpu is None else "nvdec"
        self.report = Heartbeat(role="decoder", owner=scope.owner, backend=backend, accepting=False)
        self._equipment = DecoderContext(
            servers, self.catalogue, gpu, self._threads_per_recording, self.report.work_seconds
        )
        self._wanted_model = model
        self._catalogue: Catalogue | None = None
        self._cores: int = joblib.cpu_count()
        self._beats_without_model = 0
        self._ownership = Ownership(servers, scope, self.report, self._start, _STARTERS)

    def catalogue(self) -> Catalogue:
        assert self._catalogue is not None, "cameras are claimed only once there is a model"
        return self._catalogue

    def beat(self, others: Sequence[Heartbeat]) -> None:
        self._ownership.beat(others)
        players = self._ownership.sessions.values()
        self.report.note_lag(max((player.longest_wait for player in players), default=0))
        for player in players:
            player.longest_wait = 0.0
        if _malloc_trim:  # glibc would keep the pictures of every codec that was ever closed.
            _malloc_trim(0)
        self._find_models()
        refresh_guards(self._equipment.servers, players)
        self._beats_without_model += self._catalogue is None
        if self._beats_without_model == 10 and not self.report.owner:
            log.warning(
                "The decoder is waiting for an inference worker with %s.", self._wanted_model or "a model"
            )

    def handing_over(self) -> bool:
        return self._ownership.handing_over

    def step(self) -> float:
        players = self._ownership.sessions.values()
        for player in players:
            if player.crash:
                raise player.crash
        self._ownership.refresh()
        if self._catalogue is None:
            self._find_models()
        # More recordings at once than keep the cores busy would only evict each other from the cache.
        most = self._cores + 1 if self._equipment.gpu is None else 2 * self._cores
        playing = sum(not player.camera.live and player.is_alive() for player in players)
        self._ownership.claim(recordings=most / self._ownership.workers - playing)
        return _STEP_SECONDS

    def drain(self) -> None:
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _start(self, camera: Camera, take_over: bool) -> CameraWorker | None:
        lease = self._equipment.lease(camera)
        if not lease and not take_over:
            return None
        player = (LiveWorker if camera.live else RecordingWorker)(camera, self._equipment, lease)
        player.start()
        return player

    def _threads_per_recording(self) -> int:
        return max(1, min(_MAX_THREADS_PER_RECORDING, self._cores // len(self._ownership.cameras or [None])))

    def _find_models(self) -> None:
        serving = [
            worker
            for worker in heartbeats.working(self._equipment.servers.queues, "inference")
            if worker.accepting and self.report.owner in (None, worker.owner)
        ]
        if common := next((each.model for each in serving if each.model and self._accepts(each.model)), None):
            self.report.accepting |= self._catalogue is None  # Later, only leaving changes that.
            self._catalogue = Catalogue(
                common,
                {name: model for each in reversed(serving) for name, model in each.further.items()},
                {name: cause for each in serving for name, cause in each.unusable.items()},
            )

    def _accepts(self, model: ServedModel) -> bool:
        if (wanted := self._wanted_model) is None:
            return True
        names = {model.digest, model.manifest.name, model.manifest.origin}
        return bool(names & {wanted, Path(wanted).name})
