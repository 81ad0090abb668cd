"""Puts a camera's frames and detections, which arrive separately and out of step, back in frame order."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    Offline,
    QueueEntry,
    RequestId,
)
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.domain.stream_ids import StreamId

WAIT_SECONDS = 0.1
"""How long a live frame waits for its detections before it is published from motion alone."""
_MAX_WAIT_SECONDS = 1.0
"""The longest wait for detections.

At a low frame rate motion predicts poorly, so a live frame waits one frame interval, up to this long.
"""
_MAX_LATE_FRAMES = 1200
"""Detections that are more frames late than this are given up."""


class FramesMissing(Exception):
    """Redis has lost frames of a recording, which must be decoded again."""


class LateResult(NamedTuple):
    """Detections for a live frame that was published without them."""

    result: InferenceResult
    motions: Sequence[MotionField | None]
    """The motion of each frame since that one, up to and including the current frame."""


class SyncedFrame(NamedTuple):
    """A frame that is ready to be tracked, with the detections that are to be applied to it."""

    meta: FrameMeta
    late: LateResult | None
    result: InferenceResult | None
    """The detections for this very frame."""


class _Waiting(NamedTuple):
    """A queued message from the decoder: a frame, or an offline or end notice, that is not yet processed.

    `entry` is the ID of the inbox entry that brought it, and `received` is when, in monotonic seconds.
    """

    entry: StreamId
    received: float
    item: FrameMeta | Offline | Ended


class FrameSynchronizer:
    """Holds each frame back until its detections have come, or until a live frame has waited long enough.

    After a crash it is rebuilt from `handled`, `awaited` and the inbox entries from `oldest_needed` on. All
    values of `now` are seconds on one monotonic clock.
    """

    def __init__(self, live: bool, published: Position, handled: StreamId, awaited: RequestId | None) -> None:
        self.cursor = StreamId()
        """The newest inbox entry that has been received."""
        self.handled = handled
        """The ID of the newest inbox entry from the decoder whose processing has begun."""
        self.awaited = awaited
        """The request of a live frame that was published before its detections came."""
        self._live = live
        self._last_frame, self._last_pts = published.frame, published.pts
        self._waiting: deque[_Waiting] = deque()
        self._results: dict[tuple[RequestId, bool], tuple[StreamId, InferenceResult]] = {}
        """Unused results with their inbox entries' IDs, keyed by request ID and whether that was an audit."""
        self._since_awaited: dict[int, tuple[StreamId, FrameMeta]] = {}

    @property
    def has_waiting(self) -> bool:
        """Whether any frame or notice has been received, but not yet taken."""
        return bool(self._waiting)

    @property
    def end_in_sight(self) -> bool:
        """Whether a recording's last frame has been received."""
        return bool(self._waiting) and isinstance(self._waiting[-1].item, Ended)

    def receive(self, entries: Sequence[InboxEntry], now: float) -> None:
        """Queues the next inbox entries. Frames and notices that were already processed are skipped."""
        for entry, message in entries:
            self.cursor = entry
            if isinstance(message, InferenceResult):
                self._results[message.request_id, message.audit] = entry, message
            elif isinstance(message, Frames):
                self._receive_frames(entry, message.frames, now)
            elif isinstance(message, Offline | Ended) and entry > self.handled:
                self._waiting.append(_Waiting(entry, now, message))

    def take_ready(self, now: float) -> Iterator[SyncedFrame | Offline | Ended]:
        """Dequeues and yields frames and notices in order, up to a frame that must wait for detections.

        Raises `FramesMissing` rather than leave a gap in a recording.
        """
        while self._waiting:
            entry, received, item = self._waiting[0]
            if isinstance(item, FrameMeta) and self._must_wait(item, now - received):
                return
            self._check_for_gap(item)
            self._waiting.popleft()
            self.handled = entry
            if not isinstance(item, FrameMeta):
                yield item
            elif item.number > self._last_frame:
                yield self._synchronise(entry, item)

    def take_result(self, request_id: RequestId, audit: bool = False) -> InferenceResult | None:
        """Removes and returns a request's result, if that has come."""
        if (request_id, audit) not in self._results:
            return None
        _, result = self._results.pop((request_id, audit))
        return result

    def discard_stale_results(self, open_audit: RequestId | None) -> None:
        """Forgets the results that no frame will ask for, except that of the guard's `open_audit`.

        Inference delivers at least once, so a result may come twice, or for a decoder that has died.
        """
        self._results = {
            (request_id, audit): stored
            for (request_id, audit), stored in self._results.items()
            if request_id.frame > self._last_frame or request_id == (open_audit if audit else self.awaited)
        }

    def stop_awaiting(self) -> None:
        """Gives up on the detections of the awaited frame."""
        self.awaited, self._since_awaited = None, {}

    def unanswered(self) -> list[QueueEntry]:
        """Returns the queued requests whose results frames are waiting for, oldest first."""
        entries = []
        for _, _, frame in self._waiting:
            if not isinstance(frame, FrameMeta):
                continue
            if frame.queue_entry and (frame.request_id, False) not in self._results:
                entries.append(frame.queue_entry)
            if (
                frame.audit
                and frame.audit.queue_entry
                and (frame.audit.request_id, True) not in self._results
            ):
                entries.append(frame.audit.queue_entry)
        return entries

    def oldest_needed(self) -> StreamId:
        """Returns the oldest inbox entry that must be read again to rebuild this state after a crash."""
        needed = [entry for entry, _ in self._results.values()]
        if self._since_awaited:
            entry, _ = next(iter(self._since_awaited.values()))
            needed.append(entry)
        if self._waiting:
            needed.append(self._waiting[0].entry)
        return min(needed, default=self.cursor.successor())

    def _receive_frames(self, entry: StreamId, frames: list[FrameMeta], now: float) -> None:
        # A decoder that starts again from the last published frame supersedes what was waiting.
        while self._waiting and _is_superseded(self._waiting[-1].item, frames[0].number):
            self._waiting.pop()
        for frame in frames:
            if frame.number > self._last_frame:
                self._waiting.append(_Waiting(entry, now, frame))
            elif self.awaited and frame.number > self.awaited.frame:
                self._since_awaited[frame.number] = entry, frame

    def _must_wait(self, frame: FrameMeta, waited: float) -> bool:
        if frame.request_id is None:
            return False
        unanswered = (frame.request_id, False) not in self._results
        if self._live:
            patience = min(max(WAIT_SECONDS, frame.pts - self._last_pts), _MAX_WAIT_SECONDS)
            return unanswered and waited < patience
        return unanswered or (frame.audit is not None and (frame.audit.request_id, True) not in self._results)

    def _check_for_gap(self, item: FrameMeta | Offline | Ended) -> None:
        next_frame = self._last_frame + 1
        if isinstance(item, FrameMeta) and not self._live and item.number > next_frame:
            raise FramesMissing
        if isinstance(item, Ended) and item.frames > next_frame:
            raise FramesMissing

    def _synchronise(self, entry: StreamId, frame: FrameMeta) -> SyncedFrame:
        """Pairs a frame with its own detections and with any late ones for an earlier frame.

        If its own have not come, its request becomes the `awaited` one.
        """
        self._last_frame, self._last_pts = frame.number, frame.pts
        late = result = None
        if self.awaited:
            self._since_awaited[frame.number] = entry, frame
            if late_result := self.take_result(self.awaited):
                late = LateResult(late_result, [each.motion for _, each in self._since_awaited.values()])
            if late or len(self._since_awaited) > _MAX_LATE_FRAMES:
                self.stop_awaiting()
        if frame.request_id:
            self.stop_awaiting()
            result = self.take_result(frame.request_id)
            if result is None:
                self.awaited = frame.request_id
        return SyncedFrame(frame, late, result)


def _is_superseded(item: FrameMeta | Offline | Ended, first_new_frame: int) -> bool:
    """Returns whether a queued item is obsolete because a decoder has restarted from `first_new_frame`."""
    return isinstance(item, Ended) or (isinstance(item, FrameMeta) and item.number >= first_new_frame)
