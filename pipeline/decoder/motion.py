"""Measures each frame's motion: from the codec's vectors where they are unambiguous, else by optical flow."""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np
from av.sidedata.sidedata import Type
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from engines.manifest import Size
from pipeline.decoder.video import Frame
from pipeline.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField

_MACROBLOCK = 16
_MOST_CELLS = 64
"""Along the longer side."""
_FLOW_PIXELS = 320
"""Along the longer side."""
_FLOW_INTERVAL_SECONDS = 0.045
"""Every second frame at 25 or 30 fps: half the cost, and tracks are no worse."""
# The fields of FFmpeg's AVMotionVector that we read. PyAV would describe them anew for every frame.
_VECTOR = np.dtype(
    {
        "names": ["x", "y", "dx", "dy", "scale"],
        "formats": ["i2", "i2", "i4", "i4", "u2"],
        "offsets": [10, 12, 24, 28, 32],
        "itemsize": 40,
    }
)


class _Flow(NamedTuple):
    pts: float
    grey: NDArray[np.uint8]
    steps: NDArray[np.float64]
    """For one frame."""


class MotionMeter:
    """Takes one camera's frames in order."""

    def __init__(self) -> None:
        self._previous: Frame | None = None
        self._last_flow: _Flow | None = None
        """Of the frames since, none had vectors."""
        self._guessed = 0
        self._scaler = VideoReformatter()
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(6)

    def skip(self, frame: Frame) -> None:
        self._previous, self._last_flow, self._guessed = frame, None, 0

    def measure(self, frame: Frame) -> MotionField | None:
        """None when there is no earlier frame to compare with."""
        previous, field = self._previous, None
        if previous is None or frame.first or previous.size != frame.size or (field := _from_vectors(frame)):
            self.skip(frame)
            return field
        self._previous, last = frame, self._last_flow
        # Between measurements things are taken to move on as they did. The next one makes up the difference.
        if last and frame.pts - last.pts < _FLOW_INTERVAL_SECONDS:
            self._guessed += 1
            return _field(last.steps)
        grey, (rows, columns) = self._grey(frame), _layout(frame.size).grid
        flow = self._flow.calc(last.grey if last else self._grey(previous), grey, None)  # type: ignore[call-overload]
        steps = cv2.resize(flow, (columns, rows)) * (STEPS_PER_PICTURE / np.array(grey.shape[::-1]))
        guessed, self._guessed = self._guessed, 0
        self._last_flow = _Flow(frame.pts, grey, steps / (guessed + 1))
        return _field(steps - guessed * last.steps if last else steps)

    def _grey(self, frame: Frame) -> NDArray[np.uint8]:
        scale = _FLOW_PIXELS / max(frame.size)
        # DIS needs room for its patches on every level of its pyramid.
        return frame.scaled(
            self._scaler, Size(*(max(64, round(side * scale)) for side in frame.size)), "gray"
        )


def _field(steps: NDArray[np.float64]) -> MotionField:
    return MotionField(steps.clip(-STEPS_PER_PICTURE, STEPS_PER_PICTURE).astype(np.int16))


class _Layout(NamedTuple):
    grid: Size
    macroblocks_per_cell: int
    row_start: NDArray[np.intp]
    """For each row of pixels, the number of the first cell in its row."""
    column: NDArray[np.intp]


@functools.lru_cache(maxsize=64)
def _layout(picture: Size) -> _Layout:
    span = math.ceil(max(picture) / _MACROBLOCK / _MOST_CELLS)
    grid = Size(*(math.ceil(side / _MACROBLOCK / span) for side in picture))
    row, column = (np.arange(side) * cells // side for side, cells in zip(picture, grid, strict=True))
    return _Layout(grid, span, row * grid.width, column)


def _from_vectors(frame: Frame) -> MotionField | None:
    image = frame.image
    # Among B-frames a vector may span several frames in either direction, and FFmpeg does not say how many.
    if frame.reordered or image.interlaced_frame or image.pict_type != PictureType.P:
        return None
    if (side_data := image.side_data.get(Type.MOTION_VECTORS)) is None:
        return None
    layout = _layout(Size(image.height, image.width))
    # Vectors come row by row, so taking one for each cell's width of macroblocks still reaches every cell.
    vectors = np.frombuffer(side_data, _VECTOR)[:: layout.macroblocks_per_cell]
    cell = layout.row_start.take(vectors["y"], mode="clip") + layout.column.take(vectors["x"], mode="clip")
    # A vector points back to where its block came from. Blocks coded without one stay unknown.
    steps = -STEPS_PER_PICTURE / int(vectors["scale"][0])
    x, y = vectors["dx"] * (steps / image.width), vectors["dy"] * (steps / image.height)
    for _ in range(frame.quarter_turns):
        x, y = y, -x
    cells = np.full((*layout.grid, 2), UNKNOWN, np.int16)
    cells.reshape(-1)[2 * cell], cells.reshape(-1)[2 * cell + 1] = np.rint(x), np.rint(y)
    return MotionField(frame.upright(cells))
