"""The tracker stage: one loop over the inboxes of the cameras that this worker holds."""

import math
import time
from collections.abc import Iterator, Sequence

from tracklane.pipeline.cluster.ownership import Ownership, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, TrackerHeartbeat
from tracklane.pipeline.domain.stage_messages import InboxEntry
from tracklane.pipeline.stages.tracker.session import TrackedCamera, TrackerContext, commit_sessions
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import can_wait_for_inboxes, read_inboxes
from tracklane.pipeline.transport.leases import Lease

# Delay buys CPU time, which matters only with many cameras. So these waits grow with each further camera.
_STEP_SECONDS, _STEP_SECONDS_PER_CAMERA = 0.03, 0.01
"""The time between steps. Frames that arrive within it share their round trips to Redis."""
_GATHER_SECONDS, _GATHER_SECONDS_PER_CAMERA = 0.08, 0.002
"""The time between two reads of a live camera's inbox. Frames that arrive within it share a commit."""
_POLL_SECONDS = 0.02
"""The shortest time between steps that do not wait for entries."""
_CLAIM_SECONDS = 0.1
_MAX_RESTARTS = 3
"""How often a recording starts again after Redis lost its state, before it fails.

A Redis that evicts keys is refused at the start, but only if it admits to that.
"""
_KEEPS_LOSING = "Redis keeps losing its results; set its maxmemory-policy to noeviction"


class TrackerStage:
    """Tracks its share of the cameras, and publishes their results."""

    def __init__(self, servers: Servers, scope: Scope, packs_log: bool = False) -> None:
        """`packs_log` is as for `ResultStore`."""
        self.heartbeat = TrackerHeartbeat(owner=scope.owner)
        self._servers = servers
        self._can_wait = can_wait_for_inboxes(servers.queues)
        self._next_claim = -math.inf
        self._longest_wait = 0.0
        self._ownership = Ownership(servers, scope, self.heartbeat, self._start)
        self._context = TrackerContext(servers, self._ownership.registry, self.heartbeat.delays, packs_log)

    def beat(self, others: Sequence[Heartbeat]) -> None:
        self._ownership.beat(others)
        self._context.recent.keep_only(self._ownership.cameras.keys() | self._ownership.sessions.keys())
        self.heartbeat.record_lag(self._longest_wait)
        self._longest_wait = 0.0
        self._next_claim = -math.inf  # The shares may have changed.

    def handing_over(self) -> bool:
        return self._ownership.handing_over

    def step(self) -> float:
        now = time.monotonic()
        if now >= self._next_claim or any(each.broken for each in self._ownership.sessions.values()):
            self._ownership.refresh()
            self._ownership.claim()
            self._next_claim = now + max(self._ownership.refresh_seconds, _CLAIM_SECONDS)
        sessions = list(self._ownership.sessions.values())
        due = [each for each in sessions if each.next_poll <= now]
        # A camera that waits for the clock must not be held up by a read that waits for the others.
        may_wait = (
            self._can_wait and 0 < len(due) == len(sessions) and not any(each.has_chores(now) for each in due)
        )
        read_at = self._poll(due, self._next_claim - now if may_wait else 0)
        spacing = min(_STEP_SECONDS, _STEP_SECONDS_PER_CAMERA * (len(sessions) - 1))
        if not may_wait:
            spacing = max(spacing, _POLL_SECONDS)
        soonest = min([self._next_claim, *(each.next_poll for each in sessions)])
        return max(soonest, read_at + spacing) - time.monotonic()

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
        session = TrackedCamera(self._context, camera, lease)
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

    def _poll(self, sessions: list[TrackedCamera], wait_seconds: float = 0) -> float:
        """Reads these cameras' inboxes, tracks what has arrived, and commits the results.

        It waits about `wait_seconds` for something to arrive, and returns when the read ended.
        """
        sessions = [each for each in sessions if not each.broken]
        cursors = [(each.inbox, each.cursor) for each in sessions]
        inboxes = read_inboxes(self._servers.queues, cursors, wait_seconds)
        now = time.monotonic()
        arrivals = {
            session: entries
            for session, entries in zip(sessions, inboxes, strict=True)
            if entries or not self._can_wait or session.has_chores(now)
        }
        frames_before = sum(each.frames_tracked for each in arrivals)
        commit_sessions(self._servers, self._track(arrivals, now))
        if frames := sum(each.frames_tracked for each in arrivals) - frames_before:
            self.heartbeat.work_seconds.add((time.monotonic() - now) / frames, times=frames)
        return now

    def _track(self, arrivals: dict[TrackedCamera, list[InboxEntry]], now: float) -> Iterator[TrackedCamera]:
        """Gives each session its entries, and then yields it."""
        others, unix_time = len(self._ownership.sessions) - 1, time.time()
        gather_seconds = min(_GATHER_SECONDS, _GATHER_SECONDS_PER_CAMERA * others)
        for session, entries in arrivals.items():
            session.handle(entries, now, gather_seconds)
            if entries and session.camera.live:
                self._longest_wait = max(self._longest_wait, unix_time - entries[-1].id.seconds)
            yield session
