"""The motion vectors that a codec exports."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import Type
from av.video.frame import PictureType
from numpy.typing import NDArray

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField, grid_for
from tracklane.pipeline.video.frames import Frame, pixels_of, view_buffer

Vectors = NDArray[np.void]

# The fields of FFmpeg's AVMotionVector that we read. PyAV would describe them anew for every frame.
_VECTOR = np.dtype(
    {
        "names": ["x", "y", "dx", "dy", "scale"],
        "formats": ["i2", "i2", "i4", "i4", "u2"],
        "offsets": [10, 12, 24, 28, 32],
        "itemsize": 40,
    }
)
_MAX_CHECKED = 96
_CHECKED_PIXELS = np.array([x + 1j * y for x in (-3, 0, 3) for y in (-3, 0, 3)], np.complex64)
_CLEARLY_BETTER = 0.6
_MIN_OBJECTIONS = 6


def read_vectors(frame: Frame) -> Vectors | None:
    """About one for each cell of the motion field, if they all point backwards."""
    image = frame.image
    # Among B-frames a vector may span several frames in either direction, and FFmpeg does not say how many.
    if frame.reordered or image.interlaced_frame or image.pict_type != PictureType.P:
        return None
    all_side_data: Mapping[Any, Any] = image.side_data  # PyAV 18 annotates its keys wrongly.
    if (side_data := all_side_data.get(Type.MOTION_VECTORS)) is None:
        return None
    # Vectors come row by row, so taking one for each cell's width of macroblocks still reaches every cell.
    return view_buffer(side_data, _VECTOR)[:: _layout(Size(image.height, image.width)).macroblocks_per_cell]


def to_field(vectors: Vectors, frame: Frame) -> MotionField:
    image = frame.image
    layout = _layout(Size(image.height, image.width))
    cell = layout.row_start.take(vectors["y"], mode="clip") + layout.column.take(vectors["x"], mode="clip")
    # A vector points back to where its block came from. Blocks coded without one stay unknown.
    steps = -STEPS_PER_PICTURE / int(vectors["scale"][0])
    x, y = vectors["dx"] * (steps / image.width), vectors["dy"] * (steps / image.height)
    for _ in range(frame.quarter_turns):
        x, y = y, -x
    pairs = np.empty((len(vectors), 2), np.int16)
    pairs[:, 0], pairs[:, 1] = np.rint(x), np.rint(y)
    cells = np.full((*layout.grid, 2), UNKNOWN, np.int16)
    cells.view(np.int32).put(cell, pairs.view(np.int32))
    return MotionField(np.ascontiguousarray(frame.upright(cells)))


def span_one_frame(vectors: Vectors, previous: av.VideoFrame, image: av.VideoFrame) -> bool:
    """With several reference frames a vector may point further back, and FFmpeg does not say.

    A few that do are outvoted in each box. Where many do, half of a vector fits the previous frame better
    than the whole.
    """
    scale = int(vectors["scale"][0])
    moving = np.flatnonzero(np.abs(vectors["dx"]) + np.abs(vectors["dy"]) >= scale)
    if len(moving) < _MIN_OBJECTIONS:
        return True
    some = vectors[moving[:: len(moving) // _MAX_CHECKED + 1]]
    places = (some["x"] + 1j * some["y"]).astype(np.complex64)[:, None] + _CHECKED_PIXELS
    back = ((some["dx"] + 1j * some["dy"]) / scale).astype(np.complex64)[:, None]
    errors = _brightness(previous, np.stack([places + back, places + back / 2])) - _brightness(image, places)
    whole, half = errors.var(axis=-1) + 1  # Variance discounts a flickering light.
    objections = np.count_nonzero(half < _CLEARLY_BETTER * whole)
    return bool(objections < max(_MIN_OBJECTIONS, np.count_nonzero(whole < _CLEARLY_BETTER * half) / 2))


def _brightness(image: av.VideoFrame, places: NDArray[np.complex64]) -> NDArray[np.float32]:
    points = places.view(np.float32).reshape(-1, places.shape[-1], 2)
    found = cv2.remap(pixels_of(image, 0), points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return np.asarray(found, np.float32).reshape(places.shape)


class _Layout(NamedTuple):
    grid: Size
    macroblocks_per_cell: int
    row_start: NDArray[np.intp]
    """For each row of pixels, the number of the first cell in its row."""
    column: NDArray[np.intp]


@functools.lru_cache(maxsize=64)
def _layout(picture: Size) -> _Layout:
    grid, span = grid_for(picture)
    row, column = (np.arange(side) * cells // side for side, cells in zip(picture, grid, strict=True))
    return _Layout(grid, span, row * grid.width, column)
