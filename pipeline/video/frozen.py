"""Notices a camera whose picture has frozen."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.pixels import view_buffer

_SAMPLES = 2000
"""About how many pixels of each keyframe are compared."""
_MIN_CHANGED = 0.03
"""The share of samples that must differ in a new picture. It leaves room for an on-screen clock."""
_MAX_SEEN = 8
"""How many distinct keyframes are remembered. An encoder may code one picture at several qualities."""


class FreezeDetector:
    """Measures how long a picture has been frozen.

    A still scene is not frozen: its sensor noise makes each keyframe differ from the last.
    """

    def __init__(self) -> None:
        self._seen: deque[NDArray[np.uint8]] = deque(maxlen=_MAX_SEEN)
        self._changed_pts = 0.0
        self._seconds = 0.0

    def seconds(self, frame: Frame) -> float:
        """Takes a camera's frames in order, and returns for how long its keyframes have only repeated."""
        if frame.image.key_frame and not frame.decoded.repeated:
            plane = frame.image.planes[0]
            rows = view_buffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
            step = max(1, round((rows.size / _SAMPLES) ** 0.5))
            samples = rows[::step, ::step].copy()
            comparable = (each for each in self._seen if each.shape == samples.shape)
            if all(np.count_nonzero(samples != each) > _MIN_CHANGED * samples.size for each in comparable):
                self._seen.append(samples)
                self._changed_pts = frame.pts
            self._seconds = round(frame.pts - self._changed_pts, 1)
        return self._seconds
