"""The tracker stage: one loop over the inboxes of the cameras that this worker holds."""

import contextlib
import math
import time
from collections.abc import Sequence

import msgspec

from pipeline.cameras import Camera, State, Status
from pipeline.ownership import Ownership, Scope
from pipeline.tracker.algorithm import Tracker
from pipeline.tracker.joiner import Checkpoint, FramesMissing, Joiner
from pipeline.tracker.publication import Publication
from pipeline.transport import keys
from pipeline.transport.connection import Servers
from pipeline.transport.inbox import ENTRIES_PER_READ, Entry, Inbox, discard_before, read_inboxes
from pipeline.transport.leases import Lease
from pipeline.transport.registry import Registry
from pipeline.transport.results import Commit, Outcome, ResultStore, commit_all, decode_stored
from pipeline.transport.workers import Report

_STEP_SECONDS = 0.02
"""Frames that come within a step share its round trips."""
_CLAIM_SECONDS = 0.1
_RECORDING_POLL_SECONDS = 0.06
_SLOWEST_POLL_SECONDS = 0.25


class TrackedCamera:
    def __init__(self, servers: Servers, registry: Registry, camera: Camera, lease: Lease) -> None:
        self.camera, self.lease = camera, lease
        self.inbox = Inbox(servers.queues, camera)
        self.store = ResultStore(camera, lease)
        self.broken = False
        self.blocked = False
        """A consumer group holds back the commit that is ready."""
        self.next_poll = 0.0
        self._servers, self._registry = servers, registry
        self._last_entry_time = time.monotonic()

        last, stored = self.store.saved or (None, b"")
        checkpoint = decode_stored(stored, Checkpoint) if last else Checkpoint(tracker=Tracker().save())
        # The token is the time in microseconds, so not even a Redis that lost data repeats an ID.
        least_id = max(checkpoint.tracker.next_id, lease.token // 1000 * 1000 + 1001)
        if last and last.run != camera.run:
            checkpoint = Checkpoint(tracker=Tracker().save())
        self._publication = Publication(camera.name, Status.of(camera, last))
        self.joiner = Joiner(self._publication, checkpoint, least_id)
        self._committed_status = b""
        self.discarded = self.joiner.oldest_needed()

    def handle(self, entries: list[Entry], now: float) -> None:
        try:
            self.joiner.receive(entries, now)
            if not self.blocked:
                self.joiner.process(now)
        except FramesMissing:
            self.broken = True
            self.inbox.delete()
        if entries:
            self._last_entry_time = now
        # A camera that is silent need not be asked often, and a recording gains from larger commits.
        pause = min((now - self._last_entry_time) / 10, _SLOWEST_POLL_SECONDS)
        if not (self.camera.live or self.joiner.end_in_sight or len(entries) == ENTRIES_PER_READ):
            pause = max(pause, _RECORDING_POLL_SECONDS)
        self.next_poll = now + pause

    def close(self, gone: bool) -> None:
        if self.broken:
            return
        with contextlib.suppress(FramesMissing):
            self.joiner.process(math.inf)
            if gone and self._publication.status.state not in (State.ENDED, State.FAILED):
                self.joiner.end(State.OFFLINE, "the camera was removed or stopped")
            _commit(self._servers, [self])
        if gone:
            self.inbox.delete()

    def uncommitted(self) -> Commit | None:
        publication = self._publication
        if (status := msgspec.json.encode(publication.status)) == self._committed_status:
            return None
        return Commit(
            publication.frames, publication.events, status, msgspec.json.encode(self.joiner.checkpoint())
        )

    def settle(self, commit: Commit, outcome: Outcome) -> None:
        publication = self._publication
        if outcome is Outcome.DONE:
            publication.frames, publication.events, self._committed_status = [], [], commit.status
            if publication.status.state in (State.ENDED, State.FAILED):
                self._registry.mark_ended(self.camera)
        self.broken, self.blocked = outcome is Outcome.FAILED, outcome is Outcome.BLOCKED


def _commit(servers: Servers, sessions: list[TrackedCamera]) -> None:
    """Two round trips, however many the cameras."""
    ready = [(each, commit) for each in sessions if not each.broken and (commit := each.uncommitted())]
    for session, _ in ready:
        session.broken = True  # Until it is settled. After an error only Redis knows what happened.
    outcomes = commit_all(servers.results, [(session.store, commit) for session, commit in ready])
    for (session, commit), outcome in zip(ready, outcomes, strict=True):
        session.settle(commit, outcome)

    done = []
    for session in sessions:
        oldest = session.joiner.oldest_needed()
        if not (session.broken or session.blocked) and oldest != session.discarded:
            done.append((session.inbox, oldest))
            session.discarded = oldest
    discard_before(servers.queues, done)


class TrackerStage:
    def __init__(self, servers: Servers, scope: Scope) -> None:
        self.report = Report(role="tracker", owner=scope.owner)
        self._servers = servers
        self._claimed = -math.inf
        registry = Registry(servers.results)
        self._ownership = Ownership(
            registry,
            scope,
            lambda camera: Lease.acquire(servers.results, keys.tracker_lease(camera.name)),
            lambda camera, lease: TrackedCamera(servers, registry, camera, lease),
        )

    def beat(self, peers: int) -> None:
        self._ownership.workers = peers
        self._ownership.renew()
        self.report.cameras = len(self._ownership.sessions)

    def step(self) -> float:
        now = time.monotonic()
        if now - self._claimed >= _CLAIM_SECONDS:
            self._ownership.refresh()
            self._ownership.claim()
            self._claimed = now
        self._poll([each for each in self._ownership.sessions.values() if each.next_poll <= now])
        soonest = min(
            [self._claimed + _CLAIM_SECONDS, *(each.next_poll for each in self._ownership.sessions.values())]
        )
        return max(soonest, now + _STEP_SECONDS) - time.monotonic()

    def drain(self) -> None:
        self._poll(list(self._ownership.sessions.values()))
        self._ownership.refresh()
        self._ownership.release_all()

    def cameras(self) -> Sequence[Camera]:
        return [session.camera for session in list(self._ownership.sessions.values())]

    def _poll(self, sessions: list[TrackedCamera]) -> None:
        sessions = [session for session in sessions if not session.broken]
        inboxes = read_inboxes(self._servers.queues, [(each.inbox, each.joiner.cursor) for each in sessions])
        now = time.monotonic()
        for session, entries in zip(sessions, inboxes, strict=True):
            session.handle(entries, now)
        _commit(self._servers, sessions)
