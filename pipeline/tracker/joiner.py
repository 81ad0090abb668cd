"""Joins one camera's motion and detections in frame order. Free of I/O.

Everything here can be rebuilt from a checkpoint and the inbox entries from `oldest_needed` on.
"""

from collections import deque
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.analytics.counter import Counter, CounterState
from pipeline.cameras import STATE_FORMAT, GuardState, State
from pipeline.shapes import Shapes
from pipeline.tracker import guard
from pipeline.tracker.algorithm import Tracker, carry_forward
from pipeline.tracker.publication import Publication
from pipeline.tracker.state import TrackerState
from pipeline.transport.inbox import Entry, EntryId
from pipeline.transport.messages import Answer, Audit, Ended, FrameNote, Frames, Offline, Posted, Ticket

WAIT_SECONDS = 0.1
"""How long a live frame waits for its detections before it is published from motion."""
_LONGEST_WAIT_SECONDS = 1.0
"""At a low frame rate it waits until the next is due, since motion says little there."""
_MOST_KEPT_FRAMES = 1200


class Checkpoint(Struct, kw_only=True):
    format: int = STATE_FORMAT
    tracker: TrackerState
    handled: EntryId = (0, 0)
    """The newest of the decoder's entries that has had an effect."""
    awaited: Ticket | None = None
    """A frame that was published before its detections came."""
    counter: CounterState = field(default_factory=CounterState)


class FramesMissing(Exception):
    """Redis lost frames of a recording, which must be decoded again."""


class _Queued(NamedTuple):
    entry: EntryId
    received: float
    item: FrameNote | Offline | Ended


class Joiner:
    def __init__(
        self, publication: Publication, checkpoint: Checkpoint, least_id: int, shapes: Shapes
    ) -> None:
        self.publication = publication
        self.cursor: EntryId = (0, 0)
        self._status = publication.status
        self._tracker = Tracker.restore(checkpoint.tracker, least_id)
        self._counter = Counter(shapes, self._status, self._tracker.named(), checkpoint.counter)
        publication.add_happenings(self._counter.left_behind)
        self._handled, self._awaited = checkpoint.handled, checkpoint.awaited
        self._waiting: deque[_Queued] = deque()
        self._answers: dict[Ticket, tuple[EntryId, Answer]] = {}
        self._kept: dict[int, tuple[EntryId, FrameNote]] = {}
        """The frames since the awaited one, through which its detections will be carried."""
        self._audit: Audit | None = None
        """Not yet judged. A crash may cost a live camera this one."""
        self._audited: Answer | None = None
        """The answer that it is to be compared with."""

    @property
    def end_in_sight(self) -> bool:
        return bool(self._waiting) and isinstance(self._waiting[-1].item, Ended)

    def unanswered(self) -> list[Posted]:
        """The pictures that frames are waiting for, oldest first."""
        notes = (item for _, _, item in self._waiting if isinstance(item, FrameNote))
        asked = (picture for note in notes for picture in (note, note.audit) if picture)
        return [each.posted for each in asked if each.posted and each.ticket not in self._answers]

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
            if isinstance(message, Answer):
                self._answers[message.ticket] = entry, message
            elif isinstance(message, Frames):
                self._status.model = self._status.model or message.model
                self._receive_frames(entry, message.notes, now)
            elif entry > self._handled:
                self._waiting.append(_Queued(entry, now, message))

    def process(self, now: float) -> None:
        """Publishes what can be published. A recording's frame waits for its detections however long."""
        while self._waiting:
            entry, received, item = self._waiting[0]
            if isinstance(item, FrameNote):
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
        published, wanted = self._status.position.frame, (self._awaited, self._audit and self._audit.ticket)
        for ticket in [ticket for ticket in self._answers if ticket[1] <= published and ticket not in wanted]:
            del self._answers[ticket]

    def end(self, state: State, detail: str) -> None:
        self._tracker.end_all()
        self._await(None)
        self._audit = None
        self.publication.add_track_events(self._tracker, self._counter)
        self.publication.set_state(state, detail)

    def _must_wait(self, note: FrameNote, waited: float) -> bool:
        if note.ticket is None:
            return False
        if self._status.live:
            patience = min(max(WAIT_SECONDS, note.pts - self._status.position.pts), _LONGEST_WAIT_SECONDS)
            return note.ticket not in self._answers and waited < patience
        return any(each and each.ticket not in self._answers for each in (note, note.audit))

    def _end_recording(self, end: Ended) -> None:
        faults, failed = end.faults, end.failed
        if count := self._status.pictures_set_aside:
            faults = [*faults, f"the detector failed on {count} of its pictures"]
            failed |= not self._status.frames_detected
        self.end(State.FAILED if failed else State.ENDED, "; ".join(faults))

    def _receive_frames(self, entry: EntryId, notes: list[FrameNote], now: float) -> None:
        # A decoder that starts again from the last published frame supersedes what was waiting.
        while self._waiting and _reaches(self._waiting[-1].item, notes[0].number):
            self._waiting.pop()
        for note in notes:
            if note.number > self._status.position.frame:
                self._waiting.append(_Queued(entry, now, note))
            elif self._awaited and note.number > self._awaited[1]:
                self._kept[note.number] = entry, note

    def _track(self, entry: EntryId, note: FrameNote) -> None:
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
            elif len(self._kept) > _MOST_KEPT_FRAMES:
                self._await(None)
        if note.ticket:
            self._await(note.ticket)
            self._note_audit(note)
            if note.ticket in self._answers:
                self._apply(note.ticket)
        self.publication.add_frame(note, self._tracker, self._counter)
        self._judge()

    def _note_audit(self, note: FrameNote) -> None:
        status = self._status
        if status.guard and status.guard.digest != note.student:
            status.guard = self._audit = None
        if self._audit and not self._audited:  # Its first picture gave way to this one.
            self._audit = None
        if note.audit:
            self._audit, self._audited = note.audit, None
            status.guard = replace(status.guard or GuardState(note.student, 0), audited_pts=note.pts)

    def _judge(self) -> None:
        if (audit := self._audit) and self._audited and audit.ticket in self._answers:
            assert self._status.guard
            _, second = self._answers.pop(audit.ticket)
            student, teacher = (second, self._audited) if audit.of_suspended else (self._audited, second)
            verdict = guard.judge(self._status.guard, student, teacher, audit.usual_agreement)
            self.publication.set_verdict(verdict, student.model, teacher.model)
            self._audit = self._audited = None

    def _apply(self, ticket: Ticket) -> None:
        _, answer = self._answers.pop(ticket)
        if self._audit and self._audit.ticket[1] == ticket[1]:
            self._audited = answer
        self._status.detector_failing = answer.set_aside
        if answer.set_aside:
            self._status.pictures_set_aside += 1
        else:
            motions = [note.field for _, note in self._kept.values()]
            self._tracker.update(
                carry_forward(self._counter.heeded(answer.detections), motions), answer.thresholds
            )
            self._status.model, self._status.detected_frame = answer.model, ticket[1]
            self._status.frames_detected += 1
        self._await(None)

    def _await(self, ticket: Ticket | None) -> None:
        self._awaited, self._kept = ticket, {}


def _reaches(item: FrameNote | Offline | Ended, frame: int) -> bool:
    return isinstance(item, Ended) or (isinstance(item, FrameNote) and item.number >= frame)
