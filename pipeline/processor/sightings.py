"""Remembers where each of a camera's tracks was last seen, so that events can say so."""

from collections.abc import Iterable, Sequence
from typing import Any

from tracklane.pipeline.analytics.speed import Speedometer
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.stage_messages import FrameMeta


class Sightings:
    """The newest published object of each track, with its position and speed if there is a speedometer."""

    def __init__(self, saved: Iterable[TrackedObject], speedometer: Speedometer | None) -> None:
        self._newest = {each.id: each for each in saved}
        self._speedometer = speedometer

    def save(self) -> list[TrackedObject]:
        return list(self._newest.values())

    def add(self, objects: Sequence[TrackedObject], frame: FrameMeta, detected: bool) -> None:
        """Takes note of a frame's objects, and measures them in place. See `Speedometer.measure`."""
        if self._speedometer:
            self._speedometer.measure(objects, frame.size, frame.pts, detected)
        for each in objects:
            self._newest[each.id] = each
        self._newest.pop(None, None)

    def event_fields(self, track_id: int) -> dict[str, Any]:
        """Returns the `box`, `position` and `speed` for an event about a track, as far as they are known."""
        newest = self._newest.get(track_id)
        if newest is None:
            return {}
        if self._speedometer is None:
            return {"box": newest.box}
        speed = self._speedometer.last_speed(track_id)
        return {"box": newest.box, "position": newest.position, "speed": speed}

    def end(self, track_id: int) -> None:
        """Forgets a track, once its last event has been made."""
        self._newest.pop(track_id, None)
        if self._speedometer:
            self._speedometer.end(track_id)
