"""A tracker's work on one camera: from its inbox to its commits."""

import contextlib
import math
import time

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.stage_messages import QueueEntry
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.processor.synchronizer import Checkpoint, FramesMissing, FrameSynchronizer
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.transport import heartbeats, request_queues
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import ENTRIES_PER_READ, Entry, EntryId, Inbox, discard_before
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import Commit, Outcome, ResultStore, commit_all, decode_stored

_RECORDING_POLL_SECONDS = 0.06
_SLOWEST_POLL_SECONDS = 0.25
_HELD_UP_SECONDS = 1.0
"""How often a recording that has come to a stop looks for the picture that it waits for."""
UNFED_SECONDS = 20.0


class TrackedCamera:
    def __init__(
        self, servers: Servers, registry: Registry, camera: Camera, lease: Lease, delays: Histogram
    ) -> None:
        self.camera, self.lease = camera, lease
        self.inbox = Inbox(servers.queues, camera)
        self.store = ResultStore(camera, lease)
        self.blocked = False
        """A consumer group holds back the commit that is ready."""
        self.next_poll = 0.0
        self._servers, self._registry, self._delays = servers, registry, delays
        self._last_entry_time = self._looked = time.monotonic()
        self._missed: QueueEntry | None = None

        last, stored = self.store.saved or (None, b"")
        # A worker that was paused may come with a camera that has since been replaced.
        self.broken = bool(last and last.added > camera.added)
        checkpoint = decode_stored(stored, Checkpoint) if last else Checkpoint(tracker=Tracker().save())
        # The token is the time in microseconds, so not even a Redis that lost data repeats an ID.
        clock = lease.token // 1000 * 1000 + 1000
        least_id = max(checkpoint.tracker.next_id, clock + 1)
        if last and last.run != camera.run:
            checkpoint = Checkpoint(tracker=Tracker().save())
        # IDs are times, so those of a new inbox may be below the old one's if the clock was set back.
        if (self.inbox.newest_id() or (0, 0)) < checkpoint.handled:
            checkpoint.handled = (0, 0)
        self._status = Status.of(camera, last)
        self._status.events = max(self._status.events, clock)
        self._publication = ResultBuilder(camera.name, self._status)
        self.joiner = FrameSynchronizer(self._publication, checkpoint, least_id, camera.all_shapes)
        self._committed_status = b""
        self.discarded = self.joiner.oldest_needed()

    @property
    def cursor(self) -> EntryId:
        """The newest inbox entry that has been read."""
        return self.joiner.cursor

    def fail(self, reason: str) -> None:
        """Ends a recording as failed, with the next commit."""
        self.joiner.end(State.FAILED, reason)

    def suits(self, camera: Camera) -> bool:
        return camera == self.camera

    def progress(self) -> tuple[float, float]:
        return self._status.frames, self._status.position.pts

    def handle(self, entries: list[Entry], now: float) -> None:
        if entries:
            self._last_entry_time = self._looked = now
        try:
            self.joiner.receive(entries, now)
            if not self.blocked:
                self.joiner.process(now)
            if now - self._looked > _HELD_UP_SECONDS:
                self._explain_silence(now)
        except FramesMissing:  # The decoder loses its lease, and the next starts from what was published.
            self.broken = True
            self.inbox.delete()
            request_queues.withdraw(self._servers.queues, self.joiner.unanswered())
        # A camera that is silent need not be asked often, and a recording gains from larger commits.
        pause = min((now - self._last_entry_time) / 10, _SLOWEST_POLL_SECONDS)
        if not (self.camera.live or self.joiner.end_in_sight or len(entries) == ENTRIES_PER_READ):
            pause = max(pause, _RECORDING_POLL_SECONDS)
        self.next_poll = now + pause

    def _explain_silence(self, now: float) -> None:
        self._looked = now
        if (newest := self.inbox.newest_id()) and newest < self.joiner.cursor:
            self.broken = True  # The inbox is a new one, and the next session reads it from its start.
        elif self.camera.live:
            if now - self._last_entry_time > UNFED_SECONDS and not self._is_explained():
                self._publication.set_state(State.OFFLINE, "no decoder is sending its frames", held_up=True)
        elif (waiting := self.joiner.unanswered()) and self._is_lost(waiting[0]):
            # At the first look, its answer may have come since the inbox was read.
            if self._missed == waiting[0]:
                raise FramesMissing
            self._missed = waiting[0]

    def _is_explained(self) -> bool:
        """The camera is known to be offline, and a decoder would notice if it came back."""
        return self._status.state is State.OFFLINE and self.inbox.has_decoder()

    def _is_lost(self, picture: QueueEntry) -> bool:
        """Redis no longer has it, or its model has given way to another."""
        models = [
            model for each in heartbeats.working(self._servers.queues, "inference") for model in each.models
        ]
        served = any(picture.queue in shard for model in models for shard in model.queues_by_shard())
        return bool(models and not served) or not request_queues.is_waiting(self._servers.queues, picture)

    def halt(self) -> None:
        """It has no thread to stop."""

    def close(self, gone: bool) -> None:
        if self.broken:
            return
        with contextlib.suppress(FramesMissing):
            self.joiner.process(math.inf)
            if gone and self._status.state not in (State.ENDED, State.FAILED):
                self.joiner.end(State.OFFLINE, "the camera was removed or stopped")
            commit_sessions(self._servers, [self])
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
            for arrived in publication.arrivals if self.camera.live else ():
                self._delays.add(time.time() - arrived)
            publication.frames, publication.events, publication.arrivals = [], [], []
            self._committed_status = commit.status
            if publication.status.state in (State.ENDED, State.FAILED):
                self._registry.mark_ended(self.camera)
        self.broken, self.blocked = outcome is Outcome.FAILED, outcome is Outcome.BLOCKED


def commit_sessions(servers: Servers, sessions: list[TrackedCamera]) -> None:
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
