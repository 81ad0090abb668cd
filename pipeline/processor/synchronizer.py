"""Joins one camera's motion and detections in frame order. Free of I/O.

Everything here can be rebuilt from a checkpoint and the inbox entries from `oldest_needed` on.
"""

from collections import deque
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tracklane.pipeline.analytics.counter import Counter, CounterState
from tracklane.pipeline.domain.cameras import STATE_FORMAT
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.stage_messages import (
    Audit,
    Ended,
    FrameMeta,
    Frames,
    InferenceResult,
    Offline,
    QueueEntry,
    RequestId,
)
from tracklane.pipeline.domain.status import GuardState, State
from tracklane.pipeline.drift import guard
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.tracking.algorithm import Tracker, carry_forward
from tracklane.pipeline.tracking.state import TrackerState
from tracklane.pipeline.transport.inbox import Entry, EntryId

WAIT_SECONDS = 0.1
"""How long a live frame waits for its detections before it is published from motion."""
_LONGEST_WAIT_SECONDS = 1.0
"""At a low frame rate it waits until the next is due, since motion says little there."""
_MAX_KEPT_FRAMES = 1200


class Checkpoint(Struct, kw_only=True):
    format: int = STATE_FORMAT
    tracker: TrackerState
    handled: EntryId = (0, 0)
    """The newest of the decoder's entries that has had an effect."""
    awaited: RequestId | None = None
    """A frame that was published before its detections came."""
    counter: CounterState = field(default_factory=CounterState)


class FramesMissing(Exception):
    """Redis lost frames of a recording, which must be decoded again."""


class _Queued(NamedTuple):
    entry: EntryId
    received: float
    item: FrameMeta | Offline | Ended


class FrameSynchronizer:
    def __init__(
        self, publication: ResultBuilder, checkpoint: Checkpoint, least_id: int, shapes: Shapes
    ) -> None:
        self.publication = publication
        self.cursor: EntryId = (0, 0)
        self._status = publication.status
        self._tracker = Tracker.restore(checkpoint.tracker, least_id)
        self._counter = Counter(shapes, self._status, self._tracker.named(), checkpoint.counter)
        publication.add_happenings(self._counter.left_behind)
        self._handled, self._awaited = checkpoint.handled, checkpoint.awaited
        self._waiting: deque[_Queued] = deque()
        self._answers: dict[RequestId, tuple[EntryId, InferenceResult]] = {}
        self._kept: dict[int, tuple[EntryId, FrameMeta]] = {}
        """The frames since the awaited one, through which its detections will be carried."""
        self._audit: Audit | None = None
        """Not yet judged. A crash may cost a live camera this one."""
        self._audited: InferenceResult | None = None
        """The answer that it is to be compared with."""

    @property
    def end_in_sight(self) -> bool:
        return bool(self._waiting) and isinstance(self._waiting[-1].item, Ended)

    def unanswered(self) -> list[QueueEntry]:
        """The pictures that frames are waiting for, oldest first."""
        notes = (item for _, _, item in self._waiting if isinstance(item, FrameMeta))
        asked = (picture for note in notes for picture in (note, note.audit) if picture)
        return [each.posted for each in asked if each.posted and each.request_id not in self._answers]

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            tracker=self._tracker.save(),
            handled=self._handled,
            awaited=self._awaited,
            counter=self._counter.save(),
        )

    def oldest_needed(self) -> EntryId:
        needed = [entry for entry, _ in self._answers.values()]
        if self._kept:
            needed.append(next(iter(self._kept.values()))[0])
        if self._waiting:
            needed.append(self._waiting[0].entry)
        return min(needed, default=(self.cursor[0], self.cursor[1] + 1))

    def receive(self, entries: list[Entry], now: float) -> None:
        for entry, message in entries:
            self.cursor = entry
            if isinstance(message, InferenceResult):
                self._answers[message.request_id] = entry, message
            elif isinstance(message, Frames):
                self._status.model = self._status.model or message.model
                self._receive_frames(entry, message.notes, now)
            elif entry > self._handled:
                self._waiting.append(_Queued(entry, now, message))

    def process(self, now: float) -> None:
        """Publishes what can be published. A recording's frame waits for its detections however long."""
        while self._waiting:
            entry, received, item = self._waiting[0]
            if isinstance(item, FrameMeta):
                if self._must_wait(item, now - received):
                    break
                self._track(entry, item)
            elif isinstance(item, Offline):
                self.publication.set_state(
                    State.OFFLINE, item.reason, lasting=item.lasting, held_up=item.held_up
                )
            elif item.frames > self._status.frames:
                raise FramesMissing
            else:
                self._end_recording(item)
            self._waiting.popleft()
            self._handled = entry
        self._judge()
        # Inference delivers at least once, so answers may come again, or for a decoder that died.
        published, wanted = (
            self._status.position.frame,
            (self._awaited, self._audit and self._audit.request_id),
        )
        for request_id in [
            request_id
            for request_id in self._answers
            if request_id.frame <= published and request_id not in wanted
        ]:
            del self._answers[request_id]

    def end(self, state: State, detail: str) -> None:
        self._tracker.end_all()
        self._await(None)
        self._audit = None
        self.publication.add_track_events(self._tracker, self._counter)
        self.publication.set_state(state, detail)

    def _must_wait(self, note: FrameMeta, waited: float) -> bool:
        if note.request_id is None:
            return False
        if self._status.live:
            patience = min(max(WAIT_SECONDS, note.pts - self._status.position.pts), _LONGEST_WAIT_SECONDS)
            return note.request_id not in self._answers and waited < patience
        return any(each and each.request_id not in self._answers for each in (note, note.audit))

    def _end_recording(self, end: Ended) -> None:
        faults, failed = end.faults, end.failed
        if count := self._status.pictures_set_aside:
            faults = [*faults, f"the detector failed on {count} of its pictures"]
            failed |= not self._status.frames_detected
        self.end(State.FAILED if failed else State.ENDED, "; ".join(faults))

    def _receive_frames(self, entry: EntryId, notes: list[FrameMeta], now: float) -> None:
        # A decoder that starts again from the last published frame supersedes what was waiting.
        while self._waiting and _reaches(self._waiting[-1].item, notes[0].number):
            self._waiting.pop()
        for note in notes:
            if note.number > self._status.position.frame:
                self._waiting.append(_Queued(entry, now, note))
            elif self._awaited and note.number > self._awaited.frame:
                self._kept[note.number] = entry, note

    def _track(self, entry: EntryId, note: FrameMeta) -> None:
        if note.number < self._status.frames:
            return
        if not self._status.live and note.number != self._status.frames:
            raise FramesMissing
        self._tracker.advance(
            note.pts - self._status.position.pts, note.field, note.size.width / note.size.height
        )
        if self._awaited:
            self._kept[note.number] = entry, note
            if self._awaited in self._answers:
                self._apply(self._awaited)
            elif len(self._kept) > _MAX_KEPT_FRAMES:
                self._await(None)
        if note.request_id:
            self._await(note.request_id)
            self._note_audit(note)
            if note.request_id in self._answers:
                self._apply(note.request_id)
        self.publication.add_frame(note, self._tracker, self._counter)
        self._judge()

    def _note_audit(self, note: FrameMeta) -> None:
        status = self._status
        if status.guard and status.guard.digest != note.student:
            status.guard = self._audit = None
        if self._audit and not self._audited:  # Its first picture gave way to this one.
            self._audit = None
        if note.audit:
            self._audit, self._audited = note.audit, None
            status.guard = replace(status.guard or GuardState(note.student, 0), audited_pts=note.pts)

    def _judge(self) -> None:
        if (audit := self._audit) and self._audited and audit.request_id in self._answers:
            assert self._status.guard
            _, second = self._answers.pop(audit.request_id)
            student, teacher = (second, self._audited) if audit.of_suspended else (self._audited, second)
            verdict = guard.judge(self._status.guard, student, teacher, audit.usual_agreement)
            self.publication.set_verdict(verdict, student.model, teacher.model)
            self._audit = self._audited = None

    def _apply(self, request_id: RequestId) -> None:
        _, answer = self._answers.pop(request_id)
        if self._audit and self._audit.request_id.frame == request_id.frame:
            self._audited = answer
        self._status.detector_failing = answer.set_aside
        if answer.set_aside:
            self._status.pictures_set_aside += 1
        else:
            motions = [note.field for _, note in self._kept.values()]
            self._tracker.update(
                carry_forward(self._counter.filtered(answer.detections), motions), answer.thresholds
            )
            self._status.model, self._status.detected_frame = answer.model, request_id.frame
            self._status.frames_detected += 1
        self._await(None)

    def _await(self, request_id: RequestId | None) -> None:
        self._awaited, self._kept = request_id, {}


def _reaches(item: FrameMeta | Offline | Ended, frame: int) -> bool:
    return isinstance(item, Ended) or (isinstance(item, FrameMeta) and item.number >= frame)
