"""Finds the frames of events in a camera's video, which is in Redis for a live camera and else in files."""

import math
from typing import Protocol

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.packets import Segment
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.video_buffer import BufferReader
from tracklane.pipeline.video.undecoded import RecordedPackets

_MAX_SKEW_SECONDS = 0.6
"""A frame of `main_source` stands for an event only if it arrived within this time of the event's own."""


class Footage(Protocol):
    """A camera's video, as far as it can be had now."""

    @property
    def complete(self) -> float:
        """The `pts` up to which no more is to come."""

    def locate(self, event: EventMessage) -> float | None:
        """Returns the `pts` of an event's frame, or None if that is gone or has not come."""

    def read(self, start: float, end: float) -> list[Segment]:
        """Returns what it takes to show the time between two `pts`."""


class RecordedFootage(RecordedPackets):
    """A recording's files."""

    complete = math.inf

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        self._origin = camera.origin

    def locate(self, event: EventMessage) -> float | None:
        return event.time - self._origin


class LiveFootage(BufferReader):
    """The buffer of the stream that is tracked."""

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        super().__init__(client, camera, "source")
        self.complete = max((chunk.complete for chunk in self.chunks.values()), default=-math.inf)

    def locate(self, event: EventMessage) -> float | None:
        # A number that a full inbox refused, or a decoder that lost its lease, is given again.
        marks = (
            each for chunk in self.chunks.values() for each in chunk.frames if each.number == event.frame
        )
        mark = min(marks, key=lambda each: abs(each.time - event.time), default=None)
        return mark.pts if mark else None


class MainFootage(BufferReader):
    """The buffer of a camera's `main_source`."""

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        super().__init__(client, camera, "main")
        self.complete = max((chunk.complete for chunk in self.chunks.values()), default=-math.inf)
        self._marks = [each for chunk in self.chunks.values() for each in chunk.frames]
        self.newest_time = max((each.time for each in self._marks), default=-math.inf)
        """When its newest frame arrived."""

    def locate(self, event: EventMessage) -> float | None:
        if self.newest_time < event.time:
            return None
        mark = min(self._marks, key=lambda each: abs(each.time - event.time))
        return mark.pts if abs(mark.time - event.time) <= _MAX_SKEW_SECONDS else None
