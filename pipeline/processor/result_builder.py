"""Builds one camera's public messages, and keeps account of what has been published."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from tracklane.pipeline.domain.journal import Appearance, TrackPath
from tracklane.pipeline.domain.messages import SCHEMA, EventMessage, FrameMessage, TrackedObject
from tracklane.pipeline.domain.stage_messages import FrameMeta
from tracklane.pipeline.domain.status import DetectorStats, Position, State, Status
from tracklane.pipeline.processor.coverage import Coverage

_STATE_EVENTS = {
    State.ONLINE: "camera_online",
    State.DEGRADED: "camera_degraded",
    State.OFFLINE: "camera_offline",
    State.ENDED: "source_ended",
    State.FAILED: "source_ended",
}


class ResultBuilder:
    """Collects frame and event messages until its user has delivered them and calls `clear`.

    It is the one writer of the `health` and `published` parts of the status that it is given.
    """

    def __init__(self, camera: str, status: Status) -> None:
        self.frames: list[FrameMessage] = []
        self.events: list[EventMessage] = []
        self.paths: list[TrackPath] = []
        """Those of the tracks whose ends are in `events`."""
        self.appearances: list[Appearance] = []
        self.coverage = Coverage(status.published)
        self._camera, self._run, self._live = camera, status.run, status.live
        self._health, self._published = status.health, status.published
        self._counted: list[TrackedObject] | None = None
        self._encoded_objects: list[TrackedObject] | None = None
        self._objects_json = msgspec.Raw()

    def frames_as_json(self) -> list[bytes]:
        """Returns the encoded `frames`. Objects that several frames share are encoded once."""
        texts = []
        for message in self.frames:
            if message.objects is not self._encoded_objects:
                self._encoded_objects = message.objects
                self._objects_json = msgspec.Raw(msgspec.json.encode(message.objects))
            texts.append(msgspec.json.encode(replace(message, objects=self._objects_json)))
        return texts

    def clear(self) -> None:
        self.frames, self.events, self.paths, self.appearances = [], [], [], []
        self.coverage.spans.clear()

    def begin_frame(self, frame: FrameMeta, degradation: str) -> None:
        """Moves on to a frame, so that the events that follow carry its number and time.

        `degradation` says why the camera is degraded, and is empty if it is not.
        """
        if self._health.state.is_blind:
            self.coverage.close()
        self.coverage.add_frame(frame, is_trusted=not degradation)
        self._published.position = Position(frame.number, frame.pts, frame.time)
        self._published.frames_dropped += frame.dropped_before
        if frame.resume_point:
            self._published.resume_point = frame.resume_point
        self._health.frozen_seconds = frame.frozen_seconds
        self._health.still_decoding = frame.still_decoding or self._health.still_decoding
        if self._health.state is State.OFFLINE:
            self._health.reconnects += 1
        self.set_state(State.DEGRADED if degradation else State.ONLINE, degradation, at=frame.time)

    def finish_frame(self, frame: FrameMeta, objects: list[TrackedObject], detector: DetectorStats) -> None:
        """Adds the `FrameMessage` of a frame's tracked objects, and updates the counts of those in view."""
        if objects is not self._counted or not self._published.in_view:
            in_view: dict[str, int] = {}
            for each in objects:  # A `collections.Counter` takes longer to make than the message does.
                in_view[each.label] = in_view.get(each.label, 0) + 1
            self._published.in_view, self._counted = in_view, objects
        message = FrameMessage(
            schema=SCHEMA,
            camera=self._camera,
            run=self._run,
            frame=frame.number,
            time=round(frame.time, 3),
            pts=round(frame.pts, 6),
            width=frame.size.width,
            height=frame.size.height,
            model=detector.model,
            detected_frame=detector.detected_frame,
            objects=objects,
        )
        self.frames.append(message)

    def count_new_track(self, label: str) -> None:
        self._published.tracks[label] = self._published.tracks.get(label, 0) + 1

    def set_state(
        self, state: State, detail: str, at: float | None = None, lasting: bool = False, held_up: bool = False
    ) -> None:
        """Sets the camera's state, and adds an event at Unix time `at` if the state is a new one.

        A new `detail` alone is an event only if it is `lasting`, which means that a person has to mend it.
        """
        health = self._health
        is_news = state != health.state or (lasting and detail != health.detail)
        health.state, health.detail, health.held_up = state, detail, held_up
        if not is_news:
            return
        self._published.in_view = {}
        if state is not State.ONLINE:
            self.coverage.close()
        if at is None and (self._live or not self._published.frames):
            at = time.time()
        self.add_event(at, type=_STATE_EVENTS[state], reason=detail or None)

    def add_event(self, at: float | None = None, /, **fields: Any) -> None:
        """Adds an event with these `EventMessage` fields, at Unix time `at` or else at the newest frame's."""
        published = self._published
        published.event_number += 1
        event = EventMessage(
            schema=SCHEMA,
            camera=self._camera,
            run=self._run,
            frame=max(published.position.frame, 0),
            time=round(published.position.time if at is None else at, 3),
            event_id=f"{self._run}-{published.event_number}",
            **fields,
        )
        self.events.append(event)
