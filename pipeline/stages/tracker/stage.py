"""The tracker stage: one loop over the inboxes of the cameras that this worker holds."""

import math
import time
from collections.abc import Sequence

from tracklane.pipeline.cluster.ownership import Ownership, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, TrackerHeartbeat
from tracklane.pipeline.stages.tracker.session import TrackedCamera, commit_sessions
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import read_inboxes
from tracklane.pipeline.transport.leases import Lease

_STEP_SECONDS = 0.02
"""The shortest time between steps. Frames that arrive within it share their round trips to Redis."""
_CLAIM_SECONDS = 0.1
_MAX_RESTARTS = 3
"""How often a recording starts again after Redis lost its state, before it fails.

A Redis that evicts keys is refused at the start, but only if it admits to that.
"""
_KEEPS_LOSING = "Redis keeps losing its results; set its maxmemory-policy to noeviction"


class TrackerStage:
    """Tracks its share of the cameras, and publishes their results."""

    def __init__(self, servers: Servers, scope: Scope) -> None:
        self.heartbeat = TrackerHeartbeat(owner=scope.owner)
        self._servers = servers
        self._last_claim = -math.inf
        self._longest_wait = 0.0
        self._ownership = Ownership(servers, scope, self.heartbeat, self._start)

    def beat(self, others: Sequence[Heartbeat]) -> None:
        self._ownership.beat(others)
        self.heartbeat.record_lag(self._longest_wait)
        self._longest_wait = 0.0

    def handing_over(self) -> bool:
        return self._ownership.handing_over

    def step(self) -> float:
        now = time.monotonic()
        if now - self._last_claim >= _CLAIM_SECONDS:
            self._ownership.refresh()
            self._ownership.claim()
            self._last_claim = now
        self._poll([each for each in self._ownership.sessions.values() if each.next_poll <= now])
        soonest = min(
            [
                self._last_claim + _CLAIM_SECONDS,
                *(each.next_poll for each in self._ownership.sessions.values()),
            ]
        )
        return max(soonest, now + _STEP_SECONDS) - time.monotonic()

    def drain(self) -> None:
        self._poll(list(self._ownership.sessions.values()))
        self._ownership.refresh()
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return [session.camera for session in list(self._ownership.sessions.values())]

    def _start(self, camera: Camera, take_over: bool) -> TrackedCamera | None:
        """Opens a camera's session. Returns None if another worker holds it, or its state is lost."""
        if not (lease := Lease.acquire(self._servers.results, keys.tracker_lease(camera.name), take_over)):
            return None
        session = TrackedCamera(self._servers, self._ownership.registry, camera, lease, self.heartbeat.delays)
        if session.store.lost:
            self._ownership.registry.start_again(camera)
            lease.release()
            return None
        if not camera.live and camera.restarts > _MAX_RESTARTS:
            session.fail(_KEEPS_LOSING)
            commit_sessions(self._servers, [session])
            lease.release()
            return None
        return session

    def _poll(self, sessions: list[TrackedCamera]) -> None:
        """Reads these cameras' inboxes, tracks what has arrived, and commits the results."""
        sessions = [session for session in sessions if not session.broken]
        inboxes = read_inboxes(self._servers.queues, [(each.inbox, each.cursor) for each in sessions])
        now = time.monotonic()
        frames_before = _frames_tracked(sessions)
        for session, entries in zip(sessions, inboxes, strict=True):
            session.handle(entries, now)
            if entries and session.camera.live:
                self._longest_wait = max(self._longest_wait, time.time() - entries[-1].id[0] / 1000)
        commit_sessions(self._servers, sessions)
        if done := _frames_tracked(sessions) - frames_before:
            self.heartbeat.work_seconds.add((time.monotonic() - now) / done, times=done)


def _frames_tracked(sessions: Sequence[TrackedCamera]) -> int:
    return int(sum(frames for frames, _seconds in (each.progress() for each in sessions)))
