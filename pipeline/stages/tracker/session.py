"""Connects one camera's `CameraProcessor` to Redis: feeds it from the inbox, and commits its results."""

import contextlib
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.stage_messages import InboxEntry, QueueEntry
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.domain.track_ids import first_id
from tracklane.pipeline.processor.blur_spans import BlurSpanMaker
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.processor.synchronizer import FramesMissing
from tracklane.pipeline.stages.tracker.journal_writer import JournalWriter
from tracklane.pipeline.stages.tracker.recent_checkpoints import RecentCheckpoints
from tracklane.pipeline.transport import blur_spans, heartbeats, request_queues
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import ENTRIES_PER_READ, Inbox, can_wait_for_inboxes, discard_before
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import Commit, Outcome, ResultStore, commit_all
from tracklane.pipeline.transport.statuses import decode_stored, encode_progress, encode_stored

_RECORDING_POLL_SECONDS = 0.06
_SLOWEST_POLL_SECONDS = 0.25
_SILENCE_CHECK_SECONDS = 1.0
"""How often a camera whose inbox is silent looks for the cause."""
_LOG_SECONDS = 1.0
"""How often a live camera's state goes to Redis's log, while it changes without any event."""
UNFED_SECONDS = 20.0
"""A live camera whose inbox is silent for this long is reported as having no decoder."""
_DIALLING_SECONDS = 120.0
"""The same while its decoder has yet to send anything, since that dials many cameras one by one."""


@dataclass(frozen=True)
class TrackerContext:
    """What the sessions of one tracker worker share."""

    servers: Servers
    registry: Registry
    delays: Histogram = field(default_factory=Histogram.of_seconds)
    """The seconds from each live frame's arrival until its commit."""
    packs_log: bool = False
    """See `ResultStore`."""
    recent: RecentCheckpoints = field(default_factory=RecentCheckpoints)


class TrackedCamera:
    """A tracker's work on one camera, resumed from its last commit. It is a `cluster.ownership.Session`."""

    def __init__(self, context: TrackerContext, camera: Camera, lease: Lease) -> None:
        servers = context.servers
        self.camera, self.lease = camera, lease
        self.inbox = Inbox(servers.queues, camera)
        self.store = ResultStore(camera, lease, context.packs_log)
        self.blocked = False
        """True while a commit must wait, as it would trim results that a consumer group has not read."""
        self._is_held = False
        """True while a commit waits for answers about crops, and until the frames behind it are tracked."""
        self.next_poll = 0.0
        """When the inbox is to be read next, on the monotonic clock."""
        self._servers, self._context = servers, context
        self._last_entry_time = self._last_silence_check = time.monotonic()
        self._suspected_lost: QueueEntry | None = None
        self._frames: list[bytes] = []
        self._events: list[bytes] = []
        self._frame_times: list[float] = []
        """These three are of the messages that have not been committed yet."""
        self._committed_status = b""
        self._committed_revision = -1
        self._next_log = -math.inf
        self._polls = not can_wait_for_inboxes(servers.queues)
        self._clock = lease.token // 1000 * 1000 + 1000
        """Event numbers go on from this time in microseconds, so none repeats even if Redis loses data."""
        last = self.store.status
        # A worker that was paused may come with a camera that has since been replaced.
        self.broken = last is not None and last.added > camera.added
        last_number = last.published.event_number if last and last.run == camera.run else 0
        self._processor = self._resume(last)
        self._status = self._processor.status
        self._journal = JournalWriter(camera, (last_number, max(last_number, self._clock) + 1))
        self._trimmed_to = self._processor.synchronizer.oldest_needed()
        self._blur = BlurSpanMaker(camera.options.blur, camera.live) if camera.options.blur else None

    @property
    def cursor(self) -> StreamId:
        """The newest inbox entry that has been read."""
        return self._processor.synchronizer.cursor

    @property
    def frames_tracked(self) -> int:
        return self._status.published.frames

    @property
    def is_waiting(self) -> bool:
        """Whether time alone may let it publish: a live frame awaits detections, or a commit must wait."""
        return (
            self.blocked or self._is_held or (self.camera.live and self._processor.synchronizer.has_waiting)
        )

    def has_chores(self, now: float) -> bool:
        """Whether `handle` and a commit are due even if the inbox has nothing new."""
        is_silent = now - self._last_silence_check > _SILENCE_CHECK_SECONDS
        return is_silent or self.is_waiting or not self._committed_status

    def suits(self, camera: Camera) -> bool:
        return camera is self.camera or camera == self.camera

    def progress(self) -> tuple[float, float]:
        """Returns the frames that have been tracked, and the seconds of video that they made."""
        return self.frames_tracked, self._status.published.position.pts

    def handle(self, entries: list[InboxEntry], now: float, gather_seconds: float = 0) -> None:
        """Processes the inbox's new entries, if any, and sets `next_poll`.

        A live camera's next frames are left to gather for `gather_seconds`, so that they share a commit.
        """
        synchronizer = self._processor.synchronizer
        if entries:
            self._last_entry_time = self._last_silence_check = now
            if self._blur:
                blur_spans.store(self._servers.queues, self.camera, self._blur.receive(entries))
        try:
            self._processor.receive(entries, now)
            self._is_held = self._processor.is_output_held
            if not self.blocked:
                self._processor.process(now)
            if orders := self._processor.take_crop_orders(now):
                self.inbox.order_crops(orders)
            if now - self._last_silence_check > _SILENCE_CHECK_SECONDS:
                self._explain_silence(now)
        except FramesMissing:  # The decoder loses its lease, and the next starts from what was published.
            self.broken = True
            self.inbox.delete()
            request_queues.withdraw(self._servers.queues, synchronizer.unanswered())
        # Where each inbox takes a command of its own, one that is silent is not asked often.
        pause = min((now - self._last_entry_time) / 10, _SLOWEST_POLL_SECONDS) if self._polls else 0
        if self.camera.live:
            if 0 < len(entries) < ENTRIES_PER_READ and not self.is_waiting:
                pause = gather_seconds
        elif self._is_held or self._processor.awaits_crops:
            pause = 0
        elif not (synchronizer.end_in_sight or len(entries) == ENTRIES_PER_READ):
            pause = max(pause, _RECORDING_POLL_SECONDS)
        self.next_poll = now + pause

    def fail(self, reason: str) -> None:
        """Ends a recording as failed, with the next commit."""
        self._processor.end(State.FAILED, reason)

    def halt(self) -> None:
        """Does nothing, since this session has no thread to stop."""

    def close(self, gone: bool) -> None:
        """Publishes the frames that are still waiting, and ends the tracks of a camera that is `gone`."""
        if self.broken:
            return
        with contextlib.suppress(FramesMissing):
            self._processor.process(math.inf)
            if gone or self.camera.live:  # The next session does a recording's uncommitted work again.
                self._processor.give_up_crops()
            if gone and not self._status.health.state.is_final:
                self._processor.end(State.OFFLINE, "the camera was removed or stopped")
            self._processor.output.coverage.cut()  # The next session may have other shapes.
            commit_sessions(self._servers, [self])
        if gone:
            self.inbox.delete()

    def pending_commit(self) -> Commit | None:
        """Returns all that has changed since the last commit, or None if nothing has."""
        output, live = self._processor.output, self.camera.live
        if not self._processor.complete_output(time.monotonic()):
            self._is_held = True
            return None
        self._journal.take_from(output)
        self._frames += output.frames_as_json()
        self._events += map(msgspec.json.encode, output.events)
        self._frame_times += [frame.time for frame in output.frames]
        output.clear()
        if (status := self._status.to_json()) == self._committed_status:
            return None
        journal = self._journal.pending()
        has_changed = self._processor.revision != self._committed_revision
        # Without events, a checkpoint differs from the logged one only in where the objects have got to.
        # A live camera can do without that, as after any gap. A recording's results must never differ.
        is_due = has_changed and time.monotonic() >= self._next_log
        logs_state = bool(not live or journal or not self._frames or is_due)
        checkpoint = b""
        if live and logs_state:
            checkpoint = encode_stored(self._processor.checkpoint().rounded(), compress=True)
        elif has_changed or logs_state:
            checkpoint = encode_stored(self._processor.checkpoint(), compress=False)
        if live:
            self._context.recent.add(self.camera.name, self._status, checkpoint)
        return Commit(
            frames=self._frames,
            events=self._events,
            status=status,
            checkpoint=checkpoint,
            progress=encode_progress(self._status),
            logs_state=logs_state,
            journal=journal,
        )

    def finish_commit(self, commit: Commit, outcome: Outcome) -> None:
        """Takes note of how a commit went."""
        if outcome is Outcome.DONE:
            if self.camera.live:
                now = time.time()
                for arrived in self._frame_times:
                    self._context.delays.add(now - arrived)
            self._frames, self._events, self._frame_times = [], [], []
            self._committed_status, self._committed_revision = commit.status, self._processor.revision
            if commit.journal:
                self._journal.clear()
            if commit.logs_state:
                self._next_log = time.monotonic() + _LOG_SECONDS
            if self._status.health.state.is_final:
                self._context.registry.mark_ended(self.camera)
        self.broken = outcome is Outcome.FAILED
        self.blocked = outcome is Outcome.BLOCKED

    def advance_trim_point(self) -> StreamId | None:
        """Returns the entry before which the inbox can be trimmed, if that has moved since the last call."""
        oldest = self._processor.synchronizer.oldest_needed()
        if self.broken or self.blocked or self._processor.is_output_held or oldest == self._trimmed_to:
            return None
        self._trimmed_to = oldest
        return oldest

    def _resume(self, last: Status | None) -> CameraProcessor:
        """Returns a processor that carries on from the last commit, or starts afresh in a new run."""
        checkpoint = Checkpoint()
        if last:
            stored = self._context.recent.find(self.camera.name, last) or self.store.checkpoint
            checkpoint = decode_stored(stored, Checkpoint)
        saved_next_id = checkpoint.tracker.next_id if last else None
        if last and last.run != self.camera.run:
            checkpoint = Checkpoint()
        checkpoint.tracker.next_id = first_id(self.lease.token / 1e6, saved_next_id, self.camera.live)
        # Stream IDs are times, so those of a new inbox may be below the old one's if the clock was set back.
        if (self.inbox.newest_id() or StreamId()) < checkpoint.handled:
            checkpoint.handled = StreamId()
        status = Status.of(self.camera, last)
        status.published.event_number = max(status.published.event_number, self._clock)
        camera = self.camera
        return CameraProcessor(
            camera.name, camera.all_shapes, camera.options, status, checkpoint, shares_objects=True
        )

    def _explain_silence(self, now: float) -> None:
        """Handles an inbox that has had no new entries for a while, according to the cause.

        An inbox that was recreated breaks the session, and a live camera is reported offline. A recording
        whose inference request is lost raises `FramesMissing`.
        """
        self._last_silence_check = now
        newest = self.inbox.newest_id()
        if newest and newest < self.cursor:
            self.broken = True  # The inbox is a new one, and the next session reads it from its start.
        elif self.camera.live:
            if self._is_unfed(now - self._last_entry_time):
                self._processor.output.set_state(
                    State.OFFLINE, "no decoder is sending its frames", held_up=True
                )
        elif (waiting := self._processor.synchronizer.unanswered()) and self._is_lost(waiting[0]):
            # At the first look, the request's result may have come since the inbox was read.
            if self._suspected_lost == waiting[0]:
                raise FramesMissing
            self._suspected_lost = waiting[0]

    def _is_unfed(self, silent_seconds: float) -> bool:
        """Returns whether a live camera is to be reported as having no decoder."""
        if silent_seconds <= UNFED_SECONDS:
            return False
        is_known_offline = self._status.health.state is State.OFFLINE  # Its decoder would see it come back.
        may_be_dialling = self.cursor == StreamId() and silent_seconds <= _DIALLING_SECONDS
        return not ((is_known_offline or may_be_dialling) and self.inbox.has_decoder())

    def _is_lost(self, request: QueueEntry) -> bool:
        """Returns whether a request will never be answered: Redis lost it, or its model was replaced."""
        workers = heartbeats.working(self._servers.queues, "inference")
        models = [model for worker in workers for model in worker.models]
        served = any(request.queue in shard for model in models for shard in model.queues_by_shard())
        if models and not served:
            return True
        return not request_queues.is_waiting(self._servers.queues, request)


def commit_sessions(servers: Servers, sessions: Iterable[TrackedCamera]) -> None:
    """Commits the cameras' results and then trims their inboxes, in two round trips in all.

    Each camera's results are encoded before the next is taken from `sessions`. If that tracks them one by
    one, their objects are therefore still in the CPU's cache.
    """
    commits = {each: each.pending_commit() for each in sessions if not each.broken}
    ready = [(session, commit) for session, commit in commits.items() if commit]
    for session, _ in ready:
        session.broken = True  # Until the outcome is known. After an error, only Redis knows what happened.
    outcomes = commit_all(servers.results, [(session.store, commit) for session, commit in ready])
    for (session, commit), outcome in zip(ready, outcomes, strict=True):
        session.finish_commit(commit, outcome)
    # A still camera has a checkpoint once a second, which is often enough to trim its few entries.
    trimmed = (session for session, commit in commits.items() if commit is None or commit.checkpoint)
    trims = [(each.inbox, oldest) for each in trimmed if (oldest := each.advance_trim_point())]
    discard_before(servers.queues, trims)
