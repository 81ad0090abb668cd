"""Which cameras a decoder or tracker holds. Any number of identical workers share them through leases."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from tracklane.pipeline.cluster.balance import assign
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.heartbeats import Heartbeat, Holding
from tracklane.pipeline.transport.leases import Lease, renew_all
from tracklane.pipeline.transport.registry import Registry

_RETRY_SECONDS = 0.5
_MEASURING_SECONDS = 2.0
_LOAD_MEMORY = 0.8
"""A load falls by no more than this factor at a time, so a camera's outage does not move others."""
_MAX_STARTS = 128
"""At a time. Then the leases that are held get their turn."""


class Scope(Struct, frozen=True):
    """A camera given to `tracklane run` is that run's alone. Those added by command are shared."""

    owner: str | None = None
    shared_since: int = 0
    """A run on files leaves alone the shared cameras that were there before it."""
    workers: int = 1
    """How many of this stage the run has. The first to start must not take the others' recordings."""

    def includes(self, camera: Camera) -> bool:
        return camera.owner == self.owner if camera.owner else camera.added >= self.shared_since


class Roster:
    """The cameras in a scope that have work left, with their run's defaults."""

    def __init__(self, servers: Servers, scope: Scope, restores: bool = False) -> None:
        self.registry = Registry(servers.results, restores)
        self._servers, self._scope = servers, scope
        self._defaults = None if scope.owner else CameraOptions()
        self._listed: dict[str, Camera] | None = None
        self._cameras: dict[str, Camera] = {}

    def read_defaults(self) -> None:
        for run in heartbeats.working(self._servers.queues, "run") if self._scope.owner else ():
            if run.id == self._scope.owner and run.defaults != self._defaults:
                self._defaults, self._listed = run.defaults, None

    def cameras(self) -> dict[str, Camera]:
        """The very same object until one is touched. Empty until the defaults have been read."""
        if (listed := self.registry.cameras()) is not self._listed and self._defaults is not None:
            self._listed = listed
            self._cameras = {
                name: camera.with_defaults(self._defaults)
                for name, camera in listed.items()
                if not camera.ended and self._scope.includes(camera)
            }
        return self._cameras


class Session(Protocol):
    """A worker's work on one camera."""

    camera: Camera

    @property
    def lease(self) -> Lease | None:
        """None while it gets ready to take the camera over from another worker."""

    @property
    def broken(self) -> bool:
        """It cannot go on, and whoever takes the camera next starts from what Redis holds."""

    def suits(self, camera: Camera) -> bool:
        """It need not start again for these settings."""

    def progress(self) -> tuple[float, float]:
        """The work done so far, and the seconds of video that it was for."""

    def halt(self) -> None:
        """Begins to close, so that many can at once."""

    def close(self, gone: bool) -> None:
        """`gone`: the camera was removed or has ended, rather than passing to another worker."""


S = TypeVar("S", bound=Session)


class Ownership(Generic[S]):
    def __init__(
        self,
        servers: Servers,
        scope: Scope,
        report: Heartbeat,
        start: Callable[[Camera, bool], S | None],
        starters: int = 1,
    ) -> None:
        """`start` is told whether to take the camera over. Else it returns None for one that is held.

        So many `starters` call it at once.
        """
        self._starters = starters
        self.sessions: dict[str, S] = {}
        self.cameras: dict[str, Camera] = {}
        """Those in scope that have work left, whoever holds them."""
        self._roster = Roster(servers, scope, restores=True)
        self.registry = self._roster.registry
        self._scope, self._report, self._start = scope, report, start
        self._others: list[Heartbeat] = []
        self._share: set[str] | None = None
        self._not_before: dict[str, float] = {}
        self._loads: dict[str, float] = {}
        self._measured_since: dict[str, tuple[float, float]] = {}

    @property
    def workers(self) -> int:
        return max(self._scope.workers, 1 + len(self._helpers()))

    @property
    def handing_over(self) -> bool:
        """Others could take live cameras from this worker without a gap."""
        return bool(self._helpers()) and any(each.camera.live for each in self.sessions.values())

    def beat(self, others: Sequence[Heartbeat]) -> None:
        """Renews the leases. `others` are the stage's other workers."""
        self._others, self._share = list(others), None
        held = {name: lease for name, session in self.sessions.items() if (lease := session.lease)}
        renewed = renew_all(list(held.values()))
        self._drop([name for name, kept in zip(held, renewed, strict=True) if not kept])
        self._measure_loads()
        self._describe()
        self._roster.read_defaults()

    def refresh(self) -> None:
        """Lets go of cameras that are gone or have new settings, and of sessions that broke."""
        if (cameras := self._roster.cameras()) is not self.cameras:
            self.cameras, self._not_before, self._share = cameras, {}, None
        self._drop([name for name, session in self.sessions.items() if self._is_over(session)])

    def claim(self, recordings: float = _MAX_STARTS) -> None:
        """Takes its share of the live cameras, and of the recordings at most so many more."""
        if not self._report.accepting:
            return
        if self._share is None:
            self._share = self._work_out_share()
            self._drop(
                [name for name, each in self.sessions.items() if not (each.lease or name in self._share)]
            )
        self._take(self._share - self.sessions.keys())
        # A recording stays with its worker: it takes all the time that it can get, wherever it is.
        files = [name for name, camera in self.cameras.items() if not camera.live]
        room = math.ceil(len(files) / self.workers) - len(self.sessions.keys() & files)
        self._take((name for name in files if name not in self.sessions), min(room, recordings))

    def release_all(self) -> None:
        self._drop(list(self.sessions))

    def _helpers(self) -> list[Heartbeat]:
        return [other for other in self._others if other.owner == self._scope.owner and other.accepting]

    def _is_gone(self, camera: Camera) -> bool:
        return camera.name not in self.cameras or self.cameras[camera.name].added != camera.added

    def _is_over(self, session: S) -> bool:
        camera = session.camera
        return session.broken or self._is_gone(camera) or not session.suits(self.cameras[camera.name])

    def _work_out_share(self) -> set[str]:
        self._describe()
        live = {name for name, camera in self.cameras.items() if camera.live}
        peers = [self._report]
        for other in self._others:
            if other.owner == self._scope.owner:
                peers.append(other)
            else:
                live -= other.live.keys()
        return assign(live, peers)[self._report.id]

    def _take(self, names: Iterable[str], room: float = _MAX_STARTS) -> None:
        now = time.monotonic()
        due = (name for name in names if now >= self._not_before.get(name, 0))
        while room > 0 and (some := list(itertools.islice(due, math.ceil(room)))):
            self._not_before.update(dict.fromkeys(some, now + _RETRY_SECONDS))
            holdings = {
                name: [each.live[name] for each in self._others if name in each.live] for name in some
            }
            # On a busy machine, each start spends most of its time waiting for its turn.
            with ThreadPoolExecutor(self._starters) as pool:
                starts = {
                    name: pool.submit(self._start, self.cameras[name], bool(holdings[name])) for name in some
                }
            for name, start in starts.items():
                if not start.exception() and (session := start.result()):
                    self.sessions[name] = session
                    self._loads[name] = max((holding.load for holding in holdings[name]), default=0)
                    room -= 1
            for start in starts.values():
                start.result()

    def _measure_loads(self) -> None:
        for name, session in self.sessions.items():
            work, seconds = session.progress()
            if not work:
                continue
            work_then, seconds_then = self._measured_since.setdefault(name, (work, seconds))
            if seconds - seconds_then >= _MEASURING_SECONDS:
                load = (work - work_then) / (seconds - seconds_then)
                self._loads[name] = round(max(load, _LOAD_MEMORY * self._loads[name]), 3)
                self._measured_since[name] = work, seconds

    def _describe(self) -> None:
        self._report.cameras = sum(bool(session.lease) for session in self.sessions.values())
        self._report.live = {
            name: Holding(self._loads[name], session.lease.token if session.lease else None)
            for name, session in self.sessions.items()
            if session.camera.live
        }

    def _drop(self, names: Sequence[str]) -> None:
        # All are forgotten first. Should Redis fail below, their leases expire.
        sessions = [self.sessions.pop(name) for name in names]
        for name, session in zip(names, sessions, strict=True):
            session.halt()
            del self._loads[name]
            self._measured_since.pop(name, None)
            if self._share:
                self._share.discard(name)  # It may be another's by now. The next beat tells.
        for session in sessions:
            session.close(self._is_gone(session.camera))
            if session.lease:
                session.lease.release()
