"""The decoder stage: a thread for each camera that this worker holds."""

import ctypes
import logging
import threading
from collections.abc import Sequence
from pathlib import Path

import cv2
import joblib

from pipeline.cameras import Camera
from pipeline.decoder.feed import Feed
from pipeline.decoder.nvdec import Nvdec
from pipeline.decoder.players import LivePlayer, play_recording
from pipeline.decoder.schedule import Schedule
from pipeline.ownership import Ownership, Scope
from pipeline.transport import keys, workers
from pipeline.transport.connection import REDIS_ERRORS, Servers
from pipeline.transport.inbox import Inbox
from pipeline.transport.leases import Lease, LeaseLost
from pipeline.transport.pictures import ServedModel
from pipeline.transport.registry import Registry
from pipeline.transport.results import read_statuses
from pipeline.transport.workers import Report

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.05
_MOST_THREADS_PER_RECORDING = 4
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class DecoderStage:
    def __init__(
        self, servers: Servers, scope: Scope, model: str | None = None, gpu: int | None = None
    ) -> None:
        """`model` picks among those that inference workers serve. Else the longest-served one is used.

        With the number of a `gpu`, that one decodes.
        """
        self.nvdec = None if gpu is None else Nvdec(gpu, lambda: self.model().manifest.input)
        cv2.setNumThreads(0)  # The cameras are the parallelism.
        self.report = Report(
            role="decoder", owner=scope.owner, backend="software" if gpu is None else "nvdec"
        )
        self.servers = servers
        self.crash: Exception | None = None
        self._wanted_model = model
        self._model: ServedModel | None = None
        self._cores: int = joblib.cpu_count()
        self._beats_without_model = 0
        self._ownership = Ownership(
            Registry(servers.results),
            scope,
            lambda camera: Lease.acquire(servers.queues, keys.decoder_lease(camera.name, camera.added)),
            lambda camera, lease: CameraThread(self, camera, lease),
        )

    def model(self) -> ServedModel:
        assert self._model is not None, "cameras are claimed only once there is a model"
        return self._model

    def threads_per_recording(self) -> int:
        return max(1, min(_MOST_THREADS_PER_RECORDING, self._cores // len(self._ownership.cameras or [None])))

    def beat(self, peers: int) -> None:
        self._ownership.workers = peers
        self._ownership.renew()
        self.report.cameras = len(self._ownership.sessions)
        if _malloc_trim:  # glibc would keep the pictures of every codec that was ever closed.
            _malloc_trim(0)
        self._find_model()
        self._beats_without_model += self._model is None
        if self._beats_without_model == 10 and not self.report.owner:
            log.warning(
                "The decoder is waiting for an inference worker with %s.", self._wanted_model or "a model"
            )

    def step(self) -> float:
        if self.crash:
            raise self.crash
        self._ownership.refresh()
        if self._model is None:
            self._find_model()
        if self._model is not None:
            # More recordings at once than keep the cores busy would only evict each other from the cache.
            most = 2 * self._cores if self.nvdec else self._cores + 1
            sessions = self._ownership.sessions.values()
            playing = sum(not session.camera.live and session.is_alive() for session in sessions)
            self._ownership.claim(recordings=most / self._ownership.workers - playing)
        return _STEP_SECONDS

    def drain(self) -> None:
        for session in self._ownership.sessions.values():
            session.stop.set()
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _find_model(self) -> None:
        for worker in workers.working(self.servers.queues, "inference"):
            if worker.model and self._accepts(worker.model, worker.owner):
                self._model = worker.model
                return

    def _accepts(self, model: ServedModel, owner: str | None) -> bool:
        if (wanted := self._wanted_model) is None:
            return self.report.owner in (None, owner)
        names = {model.digest, model.manifest.name, model.manifest.origin}
        return bool(names & {wanted, Path(wanted).name})


class CameraThread(threading.Thread):
    def __init__(self, stage: DecoderStage, camera: Camera, lease: Lease) -> None:
        super().__init__(name=f"camera {camera.name}", daemon=True)
        self.camera, self.lease = camera, lease
        self.broken = False
        self.stop = threading.Event()
        self._stage = stage
        self._feed: Feed | None = None
        self.start()

    def run(self) -> None:
        stage, camera = self._stage, self.camera
        schedule = Schedule(camera.options.detect_every or "auto")
        try:
            (status,) = read_statuses(stage.servers.results, [camera])
            self._feed = Feed(camera, self.lease, stage.model, status.position)
            if camera.live:
                LivePlayer(camera, self._feed, schedule, stage.nvdec, self.stop).play()
            else:
                play_recording(
                    camera, self._feed, schedule, stage.threads_per_recording(), stage.nvdec, self.stop
                )
        except (LeaseLost, *REDIS_ERRORS):
            self.broken = True
        except Exception as error:
            stage.crash = error

    def close(self, gone: bool) -> None:
        self.stop.set()
        self.join(timeout=1)  # One that is stuck in a read is fenced off when its lease goes.
        if gone:
            Inbox(self.lease.client, self.camera).delete()
            if self._feed and not self.is_alive():
                self._feed.withdraw_pictures()
