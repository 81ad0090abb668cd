"""Measures each frame's motion: from the codec's vectors where they are unambiguous, else by optical flow."""

import math
from collections.abc import Sequence

from tracklane.engines.manifest import Box
from tracklane.pipeline.domain.motion import STILL, MotionField
from tracklane.pipeline.video.far.detail import CropFlow, details_from_vectors
from tracklane.pipeline.video.flow import OpticalFlow
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.vectors import point_to_previous_frame, read_vectors, to_motion_field

_CHECK_EVERY = 7
"""Frames between checks that the codec's motion vectors refer to the previous frame.

The number is odd so that the checks reach every temporal layer of a stream whose references alternate.
"""
_DISTRUST_SECONDS = 2.0
"""How long optical flow is used after the vectors have failed a check."""


class MotionMeter:
    """Measures how each of one camera's frames has moved since the frame before."""

    def __init__(self) -> None:
        self._previous: Frame | None = None
        self._flow = OpticalFlow()
        self._crop_flow = CropFlow()
        self._frames_with_vectors = 0
        self._distrusted_until = -math.inf

    def measure(self, frame: Frame, crops: Sequence[Box] = ()) -> MotionField | None:
        """Returns a frame's motion field, or None if there is no earlier frame to compare with.

        Call it for every frame, in order. Within `crops`, the field gets finer details.
        """
        previous, self._previous = self._previous, frame
        if previous is None or frame.first or previous.size != frame.size:
            self._flow.reset()
            self._crop_flow.reset()
            return None
        if frame.still:
            self._flow.reset()
            self._crop_flow.reset()
            return STILL
        if (vectors := read_vectors(frame)) is not None:
            check_due = self._frames_with_vectors % _CHECK_EVERY == 0
            if check_due and not point_to_previous_frame(vectors, previous.image, frame.image):
                self._distrusted_until = frame.pts + _DISTRUST_SECONDS
            self._frames_with_vectors += 1
            if frame.pts > self._distrusted_until:
                self._flow.reset()
                self._crop_flow.reset()
                field = to_motion_field(vectors, frame)
                return MotionField(field.cells, details_from_vectors(field, frame, crops))
        field = self._flow.measure(previous, frame)
        return MotionField(field.cells, self._crop_flow.details(field, previous, frame, crops))
