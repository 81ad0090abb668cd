"""Which cameras a decoder or tracker holds. Any number of identical workers share them through leases."""

import math
import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pipeline.cameras import Camera, CameraOptions
from pipeline.transport.leases import Lease
from pipeline.transport.registry import Registry

_RETRY_SECONDS = 0.5


class Scope(Struct, frozen=True):
    """A camera given to `tracklane run` is that run's alone. Those added by command are shared."""

    owner: str | None = None
    shared_since: int = 0
    """A run on files leaves alone the shared cameras that were there before it."""
    defaults: CameraOptions = CameraOptions()
    workers: int = 1
    """How many of this stage the run has. The first to start must not take the others' cameras."""

    def includes(self, camera: Camera) -> bool:
        return camera.owner == self.owner if camera.owner else camera.added >= self.shared_since


class Session(Protocol):
    """A worker's work on one camera."""

    camera: Camera
    lease: Lease

    @property
    def broken(self) -> bool:
        """It cannot go on, and whoever takes the camera next starts from what Redis holds."""

    def close(self, gone: bool) -> None:
        """`gone`: the camera was removed or has ended, rather than passing to another worker."""


S = TypeVar("S", bound=Session)


class Ownership(Generic[S]):
    def __init__(
        self,
        registry: Registry,
        scope: Scope,
        acquire: Callable[[Camera], Lease | None],
        start: Callable[[Camera, Lease], S],
    ) -> None:
        self.sessions: dict[str, S] = {}
        self.cameras: dict[str, Camera] = {}
        """Those in scope that have work left, whoever holds them."""
        self.workers = 1
        self._registry, self._scope, self._acquire, self._start = registry, scope, acquire, start
        self._listed: dict[str, Camera] | None = None
        self._not_before: dict[str, float] = {}

    def refresh(self) -> None:
        """Lets go of cameras that are gone, and of sessions that broke."""
        if (listed := self._registry.cameras()) is not self._listed:
            self._listed, self._not_before = listed, {}
            self.cameras = {
                name: replace(camera, options=camera.options.over(self._scope.defaults))
                for name, camera in listed.items()
                if not camera.ended and self._scope.includes(camera)
            }
        for name, session in list(self.sessions.items()):
            gone = self.cameras.get(name) != session.camera
            if gone or session.broken:
                self._drop(name, gone)

    def claim(self, recordings: float = math.inf) -> None:
        """Takes free cameras up to a fair share, and at most so many more `recordings`."""
        now = time.monotonic()
        for live in (True, False):
            cameras = [camera for camera in self.cameras.values() if camera.live == live]
            held = [camera.name for camera in cameras if camera.name in self.sessions]
            room: float = math.ceil(len(cameras) / max(self.workers, self._scope.workers)) - len(held)
            if room < 0 and live:  # A recording is left to finish: its next decoder would read it all again.
                self._drop(held[-1], gone=False)
            room = room if live else min(room, recordings)
            for camera in cameras:
                if room <= 0:
                    break
                if camera.name in self.sessions or now < self._not_before.get(camera.name, 0):
                    continue
                self._not_before[camera.name] = now + _RETRY_SECONDS
                if lease := self._acquire(camera):
                    self.sessions[camera.name] = self._start(camera, lease)
                    room -= 1

    def renew(self) -> None:
        for name, session in list(self.sessions.items()):
            if not session.lease.renew():
                self._drop(name, gone=False)

    def release_all(self) -> None:
        for name in list(self.sessions):
            self._drop(name, gone=False)

    def _drop(self, name: str, gone: bool) -> None:
        session = self.sessions.pop(name)
        session.close(gone)
        session.lease.release()
