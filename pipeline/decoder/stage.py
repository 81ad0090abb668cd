"""The decoder stage: a thread for each camera that this worker holds."""

import ctypes
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import joblib

from pipeline.cameras import Camera
from pipeline.decoder.live_player import LivePlayer
from pipeline.decoder.nvdec import Nvdec
from pipeline.decoder.player import Equipment, Player
from pipeline.decoder.recording_player import RecordingPlayer
from pipeline.ownership import Ownership, Scope
from pipeline.transport import workers
from pipeline.transport.connection import Servers
from pipeline.transport.pictures import ServedModel
from pipeline.transport.workers import Report

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.05
_MOST_THREADS_PER_RECORDING = 4
_STARTERS = 32
_SWITCH_SECONDS = 0.1
"""Each thread that waits for Python's lock wakes this often. Ours hand it over by themselves."""
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class DecoderStage:
    def __init__(
        self, servers: Servers, scope: Scope, model: str | None = None, gpu: int | None = None
    ) -> None:
        """`model` picks among those that inference workers serve. Else the longest-served one is used.

        With the number of a `gpu`, that one decodes.
        """
        nvdec = None if gpu is None else Nvdec(gpu, lambda: self.model().manifest.input)
        cv2.setNumThreads(0)  # The cameras are the parallelism.
        sys.setswitchinterval(_SWITCH_SECONDS)
        backend = "nvdec" if nvdec else "software"
        self.report = Report(role="decoder", owner=scope.owner, backend=backend, accepting=False)
        self._equipment = Equipment(
            servers, self.model, nvdec, self._threads_per_recording, self.report.work_seconds
        )
        self._wanted_model = model
        self._model: ServedModel | None = None
        self._cores: int = joblib.cpu_count()
        self._beats_without_model = 0
        self._ownership = Ownership(servers, scope, self.report, self._start, _STARTERS)

    def model(self) -> ServedModel:
        assert self._model is not None, "cameras are claimed only once there is a model"
        return self._model

    def beat(self, others: Sequence[Report]) -> None:
        self._ownership.beat(others)
        players = self._ownership.sessions.values()
        self.report.note_lag(max((player.longest_wait for player in players), default=0))
        for player in players:
            player.longest_wait = 0.0
        if _malloc_trim:  # glibc would keep the pictures of every codec that was ever closed.
            _malloc_trim(0)
        self._find_model()
        self._beats_without_model += self._model is None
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
        if self._model is None:
            self._find_model()
        # More recordings at once than keep the cores busy would only evict each other from the cache.
        most = 2 * self._cores if self._equipment.nvdec else self._cores + 1
        playing = sum(not player.camera.live and player.is_alive() for player in players)
        self._ownership.claim(recordings=most / self._ownership.workers - playing)
        return _STEP_SECONDS

    def drain(self) -> None:
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _start(self, camera: Camera, take_over: bool) -> Player | None:
        lease = self._equipment.lease(camera)
        if not lease and not take_over:
            return None
        player = (LivePlayer if camera.live else RecordingPlayer)(camera, self._equipment, lease)
        player.start()
        return player

    def _threads_per_recording(self) -> int:
        return max(1, min(_MOST_THREADS_PER_RECORDING, self._cores // len(self._ownership.cameras or [None])))

    def _find_model(self) -> None:
        for worker in workers.working(self._equipment.servers.queues, "inference"):
            if worker.model and worker.accepting and self._accepts(worker.model, worker.owner):
                self.report.accepting |= self._model is None  # Later, only leaving changes that.
                self._model = worker.model
                return

    def _accepts(self, model: ServedModel, owner: str | None) -> bool:
        if (wanted := self._wanted_model) is None:
            return self.report.owner in (None, owner)
        names = {model.digest, model.manifest.name, model.manifest.origin}
        return bool(names & {wanted, Path(wanted).name})
