"""Turns what the tracker sees into one camera's public messages, and keeps its status in step."""

import time
from collections import Counter
from operator import attrgetter

from msgspec.json import encode

from pipeline.cameras import Position, State, Status
from pipeline.schema import SCHEMA, EventMessage, FrameMessage
from pipeline.tracker.algorithm import Tracker
from pipeline.transport.messages import FrameNote

_STATE_EVENTS = {
    State.ONLINE: "camera_online",
    State.DEGRADED: "camera_degraded",
    State.OFFLINE: "camera_offline",
    State.ENDED: "source_ended",
    State.FAILED: "source_ended",
}
_DETECTOR_FAILING = "the detector failed on its newest picture, which was set aside"


class Publication:
    """The messages that the next commit will hold."""

    def __init__(self, camera: str, status: Status) -> None:
        self.status = status
        self.frames: list[bytes] = []
        self.events: list[bytes] = []
        self._camera = camera

    def add_frame(self, note: FrameNote, tracker: Tracker) -> None:
        status = self.status
        status.position = Position(note.number, note.pts, note.time)
        status.frames_dropped += note.dropped_before
        status.bookmark = note.bookmark or status.bookmark
        trouble = _DETECTOR_FAILING if status.detector_failing else note.trouble
        self.set_state(State.DEGRADED if trouble else State.ONLINE, trouble, at=note.time)
        self.add_track_events(tracker)
        height, width = note.size
        objects = tracker.objects(width, height)
        status.in_view = Counter(map(attrgetter("label"), objects))
        when = round(note.time, 3), round(note.pts, 6)
        self.frames.append(
            encode(
                FrameMessage(
                    *(SCHEMA, self._camera, status.run, note.number, *when),
                    *(width, height, status.model, status.detected_frame, objects),
                )
            )
        )

    def add_track_events(self, tracker: Tracker) -> None:
        for started, identity, label in tracker.take_changes():
            if started:
                self.status.tracks[label] = self.status.tracks.get(label, 0) + 1
            kind = "track_started" if started else "track_ended"
            self._add_event(kind, self.status.position.time, identity, label)

    def set_state(self, state: State, detail: str, at: float | None = None, lasting: bool = False) -> None:
        """A new state is an event. So is a new `detail` that is `lasting`."""
        status = self.status
        changed = state != status.state or (lasting and detail != status.detail)
        status.state, status.detail = state, detail
        if changed:
            status.in_view = {}
            now = time.time() if status.live or not status.frames else status.position.time
            self._add_event(_STATE_EVENTS[state], at or now, reason=detail or None)

    def _add_event(
        self,
        kind: str,
        at: float,
        identity: int | None = None,
        label: str | None = None,
        reason: str | None = None,
    ) -> None:
        status = self.status
        status.events += 1
        heading = SCHEMA, self._camera, status.run, max(status.position.frame, 0), round(at, 3)
        self.events.append(
            encode(EventMessage(*heading, f"{status.run}-{status.events}", kind, identity, label, reason))
        )
