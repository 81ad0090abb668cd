"""Turns what the tracker sees into one camera's public messages, and keeps its status in step."""

import collections
import time
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from msgspec.json import encode

from tracklane.pipeline.analytics.counter import Counter, CountEvent
from tracklane.pipeline.domain.messages import SCHEMA, EventMessage, FrameMessage
from tracklane.pipeline.domain.stage_messages import FrameMeta
from tracklane.pipeline.domain.status import GuardState, Position, State, Status
from tracklane.pipeline.tracking.algorithm import Tracker

_STATE_EVENTS = {
    State.ONLINE: "camera_online",
    State.DEGRADED: "camera_degraded",
    State.OFFLINE: "camera_offline",
    State.ENDED: "source_ended",
    State.FAILED: "source_ended",
}
_DETECTOR_FAILING = "the detector failed on its newest picture, which was set aside"


class ResultBuilder:
    """The messages that the next commit will hold."""

    def __init__(self, camera: str, status: Status) -> None:
        self.status = status
        self.frames: list[bytes] = []
        self.events: list[bytes] = []
        self.arrivals: list[float] = []
        """Of the frames, in Unix seconds."""
        self._camera = camera

    def add_frame(self, note: FrameMeta, tracker: Tracker, counter: Counter) -> None:
        status = self.status
        status.position = Position(note.number, note.pts, note.time)
        status.frames_dropped += note.dropped_before
        status.reconnects += status.state is State.OFFLINE
        status.frozen_seconds = note.frozen_seconds
        self.arrivals.append(note.time)
        status.bookmark = note.bookmark or status.bookmark
        trouble = _DETECTOR_FAILING if status.detector_failing else note.trouble
        self.set_state(State.DEGRADED if trouble else State.ONLINE, trouble, at=note.time)
        self.add_track_events(tracker, counter)
        height, width = note.size
        if counter:
            ids, _, _, boxes = tracker.in_view()
            self.add_happenings(counter.observe(ids, boxes, width / height, note.pts))
        objects = tracker.objects(width, height)
        status.in_view = collections.Counter(map(attrgetter("label"), objects))
        when = round(note.time, 3), round(note.pts, 6)
        self.frames.append(
            encode(
                FrameMessage(
                    *(SCHEMA, self._camera, status.run, note.number, *when),
                    *(width, height, status.model, status.detected_frame, objects),
                )
            )
        )

    def add_track_events(self, tracker: Tracker, counter: Counter) -> None:
        for started, identity, label, first_box in tracker.take_changes():
            if started:
                self.status.tracks[label] = self.status.tracks.get(label, 0) + 1
                counter.begin(identity, label, first_box)
            else:
                self.add_happenings(counter.end(identity))
            kind = "track_started" if started else "track_ended"
            self._add_event(self.status.position.time, type=kind, id=identity, label=label)

    def add_happenings(self, happenings: Iterable[CountEvent]) -> None:
        for happening in happenings:
            self._add_event(self.status.position.time, **happening._asdict())

    def set_state(
        self, state: State, detail: str, at: float | None = None, lasting: bool = False, held_up: bool = False
    ) -> None:
        """A new state is an event. So is a new `detail` that is `lasting`."""
        status = self.status
        changed = state != status.state or (lasting and detail != status.detail)
        status.state, status.detail, status.held_up = state, detail, held_up
        if changed:
            status.in_view = {}
            now = time.time() if status.live or not status.frames else status.position.time
            self._add_event(at or now, type=_STATE_EVENTS[state], reason=detail or None)

    def set_verdict(self, verdict: GuardState, student: str, teacher: str) -> None:
        before, self.status.guard = self.status.guard, verdict
        if before and before.suspended != verdict.suspended:
            kind, reason = "student_resumed", f"it agrees with {teacher} again"
            if verdict.suspended:
                kind, reason = "student_suspended", f"it no longer agrees with {teacher}, which takes over"
            self._add_event(self.status.position.time, type=kind, name=student, reason=reason)

    def _add_event(self, at: float, **fields: Any) -> None:
        status = self.status
        status.events += 1
        heading = SCHEMA, self._camera, status.run, max(status.position.frame, 0), round(at, 3)
        self.events.append(encode(EventMessage(*heading, f"{status.run}-{status.events}", **fields)))
