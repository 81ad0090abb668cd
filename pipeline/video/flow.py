"""Motion by optical flow on a small grey picture, for frames without usable vectors."""

from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField, grid_for
from tracklane.pipeline.video.frames import Frame

_PIXELS = 320
"""Along the longer side."""
_INTERVAL_SECONDS = 0.045
"""Every second frame at 25 or 30 fps: half the cost, and tracks are no worse."""
_UNEXPLAINED_LEVELS = 20
"""The mean difference that is left in a cell once the flow is undone."""


class _Measured(NamedTuple):
    pts: float
    grey: NDArray[np.uint8]
    steps: NDArray[np.float64]
    """For one frame."""
    unexplained: NDArray[np.bool_]


class Flow:
    def __init__(self) -> None:
        self._last: _Measured | None = None
        self._guessed = 0
        self._scaler = VideoReformatter()
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(6)

    def forget(self) -> None:
        """The next frame to be measured does not follow the last."""
        self._last, self._guessed = None, 0

    def measure(self, previous: Frame, frame: Frame) -> MotionField:
        last = self._last
        # Between measurements things are taken to move on as they did. The next one makes up the difference.
        if last and frame.pts - last.pts < _INTERVAL_SECONDS:
            self._guessed += 1
            return _field(last.steps, last.unexplained)
        grey, earlier = self._grey(frame), last.grey if last else self._grey(previous)
        back = self._flow.calc(grey, earlier, None)  # type: ignore[call-overload]
        cells = grid_for(frame.size)[0][::-1]
        steps = cv2.resize(back, cells) * (-STEPS_PER_PICTURE / np.array(grey.shape[::-1]))
        method = cv2.INTER_NEAREST | cv2.WARP_RELATIVE_MAP
        undone = cv2.remap(earlier, back, None, method, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        unexplained = cv2.resize(cv2.blur(cv2.absdiff(grey, undone), (5, 5)), cells) > _UNEXPLAINED_LEVELS

        guessed, self._guessed = self._guessed, 0
        self._last = _Measured(frame.pts, grey, steps / (guessed + 1), unexplained)
        return _field(steps - guessed * last.steps if last else steps, unexplained)

    def _grey(self, frame: Frame) -> NDArray[np.uint8]:
        scale = _PIXELS / max(frame.size)
        # DIS needs room for its patches on every level of its pyramid.
        size = Size(*(max(64, round(side * scale)) for side in frame.size))
        return frame.scaled(self._scaler, size, "gray", rough=True)


def _field(steps: NDArray[np.float64], unexplained: NDArray[np.bool_]) -> MotionField:
    cells = steps.clip(-STEPS_PER_PICTURE, STEPS_PER_PICTURE).astype(np.int16)
    cells[unexplained] = UNKNOWN
    return MotionField(cells)
