"""Measures each frame's motion: from the codec's vectors where they are unambiguous, else by optical flow."""

import math

from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.video.flow import Flow
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.vectors import read_vectors, span_one_frame, to_field

_CHECK_EVERY = 7
"""Frames. An odd number meets every layer of a stream whose references alternate."""
_DISTRUST_SECONDS = 2.0


class MotionMeter:
    """Takes one camera's frames in order."""

    def __init__(self) -> None:
        self._previous: Frame | None = None
        self._flow = Flow()
        self._frames = 0
        self._distrusted_until = -math.inf

    def measure(self, frame: Frame) -> MotionField | None:
        """None when there is no earlier frame to compare with."""
        previous, self._previous = self._previous, frame
        if previous is None or frame.first or previous.size != frame.size:
            self._flow.forget()
            return None
        if (vectors := read_vectors(frame)) is not None:
            if self._frames % _CHECK_EVERY == 0 and not span_one_frame(vectors, previous.image, frame.image):
                self._distrusted_until = frame.pts + _DISTRUST_SECONDS
            self._frames += 1
            if frame.pts > self._distrusted_until:
                self._flow.forget()
                return to_field(vectors, frame)
        return self._flow.measure(previous, frame)
