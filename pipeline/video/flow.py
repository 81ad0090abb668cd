"""Measures motion by optical flow on a small grey picture, for frames without usable vectors."""

from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField, grid_for
from tracklane.pipeline.video.frames import Frame

_LONG_SIDE_PIXELS = 320
"""The longer side of the picture on which the flow is computed."""
_INTERVAL_SECONDS = 0.045
"""The least time between measurements. At 25 or 30 fps it halves the cost, and tracks are no worse."""
_UNEXPLAINED_LEVELS = 20
"""A cell's motion is unknown if it still differs by this many grey levels once the flow is undone."""


class _Measurement(NamedTuple):
    """The latest frame on which the flow was computed, and the result."""

    pts: float
    grey: NDArray[np.uint8]
    """(height, width): the small upright picture."""
    steps: NDArray[np.float64]
    """(rows, columns, 2): each cell's x and y displacement per frame, in the steps of a `MotionField`."""
    unexplained: NDArray[np.bool_]
    """(rows, columns): the cells whose motion is unknown."""


class OpticalFlow:
    """Computes one camera's motion fields with OpenCV's DIS optical flow."""

    def __init__(self, long_side: int = _LONG_SIDE_PIXELS) -> None:
        self._long_side = long_side
        self._last: _Measurement | None = None
        self._extrapolated = 0
        self._scaler = VideoReformatter()
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(6)

    def reset(self) -> None:
        """Forgets the last measurement, because the next frame does not follow on from it."""
        self._last, self._extrapolated = None, 0

    def measure(self, previous: Frame, frame: Frame) -> MotionField:
        """Returns the motion from `previous` to `frame`."""
        last = self._last
        # Between measurements things are taken to move on as they did. The next one makes up the difference.
        if last and frame.pts - last.pts < _INTERVAL_SECONDS:
            self._extrapolated += 1
            return _to_motion_field(last.steps, last.unexplained)
        grey = self._grey(frame)
        earlier = last.grey if last else self._grey(previous)
        backward = self._flow.calc(grey, earlier, None)  # type: ignore[call-overload]
        grid, _ = grid_for(frame.size)
        cells = grid.width, grid.height
        steps = cv2.resize(backward, cells) * (-STEPS_PER_PICTURE / np.array(grey.shape[::-1]))
        method = cv2.INTER_NEAREST | cv2.WARP_RELATIVE_MAP
        undone = cv2.remap(earlier, backward, None, method, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        unexplained = cv2.resize(cv2.blur(cv2.absdiff(grey, undone), (5, 5)), cells) > _UNEXPLAINED_LEVELS

        extrapolated, self._extrapolated = self._extrapolated, 0
        self._last = _Measurement(frame.pts, grey, steps / (extrapolated + 1), unexplained)
        if last:
            steps = steps - extrapolated * last.steps
        return _to_motion_field(steps, unexplained)

    def _grey(self, frame: Frame) -> NDArray[np.uint8]:
        scale = self._long_side / max(frame.size)
        # DIS needs room for its patches on every level of its pyramid.
        size = Size(*(max(64, round(side * scale)) for side in frame.size))
        return frame.scaled(self._scaler, size, "gray", rough=True)


def _to_motion_field(steps: NDArray[np.float64], unexplained: NDArray[np.bool_]) -> MotionField:
    cells = steps.clip(-STEPS_PER_PICTURE, STEPS_PER_PICTURE).astype(np.int16)
    cells[unexplained] = UNKNOWN
    return MotionField(cells)
