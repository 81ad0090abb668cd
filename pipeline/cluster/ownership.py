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
from tracklane.pipeline.domain.heartbeats import CameraHolderHeartbeat, Heartbeat, HeldCamera, RunHeartbeat
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.leases import Lease, renew_all
from tracklane.pipeline.transport.registry import Registry

_RETRY_SECONDS = 0.5
"""The time between two attempts to take one camera."""
_MEASURING_SECONDS = 2.0
"""The seconds of video over which a camera's load is measured."""
_LOAD_MEMORY = 0.8
"""The decay factor of a camera's load: one measurement lowers the load to no less than this share of it.

So one camera's outage does not make other cameras move between workers.
"""
_REFRESH_SECONDS, _SETTLED_REFRESH_SECONDS = 0.05, 0.5
_MAX_STARTS = 128
"""The most cameras that are started in one step, so that the held leases are renewed in time."""


class Scope(Struct, frozen=True):
    """The cameras that a worker may take.

    A camera given to `tracklane run` is that run's alone. Cameras added by command are shared.
    """

    owner: str | None = None
    """The ID of the worker's run, or None for `tracklane stage`."""
    shared_since: int = 0
    """Shared cameras added before this time, in microseconds on Redis's clock, are out of scope.

    A run on files sets it, so as to leave those cameras alone.
    """
    workers: int = 1
    """How many workers of this stage the run has, so that the first does not take all the recordings."""

    def includes(self, camera: Camera) -> bool:
        return camera.owner == self.owner if camera.owner else camera.added >= self.shared_since


class Roster:
    """Lists the cameras in a scope that have work left, with their run's defaults applied."""

    def __init__(
        self, servers: Servers, scope: Scope, restores: bool = False, with_ended: bool = False
    ) -> None:
        """`restores` is as for `Registry`. `with_ended` lists the recordings that have ended too."""
        self._with_ended = with_ended
        self.registry = Registry(servers.results, restores)
        self.run: RunHeartbeat | None = None
        """The last heartbeat of the scope's run that `read_run` found."""
        self._servers, self._scope = servers, scope
        self._defaults = None if scope.owner else CameraOptions()
        self._listed: dict[str, Camera] | None = None
        self._cameras: dict[str, Camera] = {}

    def read_run(self) -> None:
        """Reads the heartbeat of the scope's run, which holds the cameras' defaults."""
        if run := heartbeats.find_run(self._servers.queues, self._scope.owner):
            self.run = run
            if run.defaults != self._defaults:
                self._defaults = run.defaults
                self._listed = None

    def cameras(self) -> dict[str, Camera]:
        """The cameras by name. It returns the same dictionary object until a camera changes.

        In a run's scope, it is empty until `read_run` has found the run's heartbeat.
        """
        if (listed := self.registry.cameras()) is not self._listed and self._defaults is not None:
            self._listed = listed
            self._cameras = {
                name: camera.with_defaults(self._defaults)
                for name, camera in listed.items()
                if (self._with_ended or not camera.ended) and self._scope.includes(camera)
            }
        return self._cameras


class Session(Protocol):
    """A worker's work on one camera."""

    camera: Camera

    @property
    def lease(self) -> Lease | None:
        """The camera's lease, or None while the session prepares to take it over from another worker."""

    @property
    def broken(self) -> bool:
        """Whether the session cannot go on. The next one starts from what Redis holds."""

    def suits(self, camera: Camera) -> bool:
        """Whether the session can go on with these settings, without a restart."""

    def progress(self) -> tuple[float, float]:
        """The total work done so far, in the stage's own unit, and the seconds of video that it covers.

        The camera's load is the work per second of video.
        """

    def halt(self) -> None:
        """Begins to close without waiting, so that many sessions can close at once."""

    def close(self, gone: bool) -> None:
        """Ends the session. `gone` means that the camera was removed or has ended, and is not moving."""


S = TypeVar("S", bound=Session)


class Ownership(Generic[S]):
    """Takes one worker's share of the cameras, and keeps a session and a lease for each."""

    def __init__(
        self,
        servers: Servers,
        scope: Scope,
        heartbeat: CameraHolderHeartbeat,
        start: Callable[[Camera, bool], S | None],
        start_threads: int = 1,
    ) -> None:
        """`start(camera, take_over)` opens a session. Up to `start_threads` threads call it at once.

        Without `take_over`, it returns None for a camera that another worker holds.
        """
        self._start_threads = start_threads
        self.sessions: dict[str, S] = {}
        self.cameras: dict[str, Camera] = {}
        """The cameras in scope that have work left, whoever holds them."""
        self._roster = Roster(servers, scope, restores=True)
        self.registry = self._roster.registry
        self._scope = scope
        self._heartbeat = heartbeat
        self._start = start
        self._others: list[CameraHolderHeartbeat] = []
        self._share: set[str] | None = None
        """The live cameras that this worker should hold, or None if that must be computed again."""
        self._not_before: dict[str, float] = {}
        self._loads: dict[str, float] = {}
        self._measured_since: dict[str, tuple[float, float]] = {}

    @property
    def workers(self) -> int:
        """How many workers share the cameras, this one included."""
        return max(self._scope.workers, 1 + len(self._peers()))

    @property
    def handing_over(self) -> bool:
        """Whether this worker has live cameras that another could take over without a gap."""
        return bool(self._peers()) and any(each.camera.live for each in self.sessions.values())

    @property
    def refresh_seconds(self) -> float:
        """How soon `refresh` and `claim` should be called again.

        A worker has little to look out for while it holds its share of the live cameras, and there is no
        recording whose start or end it could delay.
        """
        is_settled = (
            self._heartbeat.accepting
            and self._share == self.sessions.keys()
            and all(each.lease for each in self.sessions.values())
            and all(camera.live for camera in self.cameras.values())
        )
        return _SETTLED_REFRESH_SECONDS if is_settled else _REFRESH_SECONDS

    def beat(self, others: Sequence[Heartbeat]) -> None:
        """Renews the leases and updates the heartbeat. `others` are the stage's other workers."""
        self._others = [other for other in others if isinstance(other, CameraHolderHeartbeat)]
        self._share = None
        held = {name: lease for name, session in self.sessions.items() if (lease := session.lease)}
        renewed = renew_all(list(held.values()))
        self._drop([name for name, kept in zip(held, renewed, strict=True) if not kept])
        self._measure_loads()
        self._update_heartbeat()
        self._roster.read_run()

    def refresh(self) -> None:
        """Lets go of cameras that are gone or have new settings, and of sessions that broke."""
        if (cameras := self._roster.cameras()) is not self.cameras:
            self.cameras = cameras
            self._not_before = {}
            self._share = None
        self._drop([name for name, session in self.sessions.items() if self._is_over(session)])

    def claim(self, recordings: float = _MAX_STARTS) -> None:
        """Takes this worker's share of the live cameras, and up to `recordings` more recordings."""
        if not self._heartbeat.accepting:
            return
        if self._share is None:
            self._share = self._compute_share()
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

    def _peers(self) -> list[CameraHolderHeartbeat]:
        """The other workers with the same scope that accept cameras."""
        return [other for other in self._others if other.owner == self._scope.owner and other.accepting]

    def _is_gone(self, camera: Camera) -> bool:
        return camera.name not in self.cameras or self.cameras[camera.name].added != camera.added

    def _is_over(self, session: S) -> bool:
        camera = session.camera
        return session.broken or self._is_gone(camera) or not session.suits(self.cameras[camera.name])

    def _compute_share(self) -> set[str]:
        self._update_heartbeat()
        live = {name for name, camera in self.cameras.items() if camera.live}
        peers = [self._heartbeat]
        for other in self._others:
            if other.owner == self._scope.owner:
                peers.append(other)
            else:
                live -= other.live.keys()
        return assign(live, peers)[self._heartbeat.id]

    def _take(self, names: Iterable[str], room: float = _MAX_STARTS) -> None:
        """Starts sessions for up to `room` of these cameras."""
        now = time.monotonic()
        due = (name for name in names if now >= self._not_before.get(name, 0))
        while room > 0 and (group := list(itertools.islice(due, math.ceil(room)))):
            self._not_before.update(dict.fromkeys(group, now + _RETRY_SECONDS))
            held_elsewhere = {
                name: [each.live[name] for each in self._others if name in each.live] for name in group
            }
            # On a busy machine, each start spends most of its time waiting for its turn.
            with ThreadPoolExecutor(self._start_threads) as pool:
                starts = {
                    name: pool.submit(self._start, self.cameras[name], bool(held_elsewhere[name]))
                    for name in group
                }
            for name, start in starts.items():
                if not start.exception() and (session := start.result()):
                    self.sessions[name] = session
                    self._loads[name] = max((held.load for held in held_elsewhere[name]), default=0)
                    room -= 1
            for start in starts.values():
                start.result()  # A failure is raised only once the other sessions are recorded.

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

    def _update_heartbeat(self) -> None:
        self._heartbeat.cameras = sum(1 for session in self.sessions.values() if session.lease)
        self._heartbeat.live = {
            name: HeldCamera(self._loads[name], session.lease.token if session.lease else None)
            for name, session in self.sessions.items()
            if session.camera.live
        }

    def _drop(self, names: Sequence[str]) -> None:
        """Closes these cameras' sessions and releases their leases."""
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
