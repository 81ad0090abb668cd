"""Turns the motion vectors that a codec exports into a motion field."""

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
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.pixels import pixels_of, view_buffer

Vectors = NDArray[np.void]
"""(N,) of `_VECTOR`. The block at pixel (x, y) of the stored picture came from (dx, dy) / scale away."""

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
"""How many of a frame's vectors are checked against its pixels."""
_CHECKED_PIXELS = np.array([x + 1j * y for x in (-3, 0, 3) for y in (-3, 0, 3)], np.complex64)
"""The pixels that are compared for each vector, as x + iy offsets from its block's centre."""
_CLEARLY_BETTER = 0.6
"""One match beats another if its error is below this share of the other's."""
_MIN_OBJECTIONS = 6
"""How many vectors must seem to span more than one frame before a frame's vectors are distrusted."""


def read_vectors(frame: Frame, fine: bool = False) -> Vectors | None:
    """Returns the codec's motion vectors for a frame, subsampled to about one for each motion field cell.

    Returns None if the frame has none, or if they may not all refer to earlier frames. With `fine`, a cell is
    a single macroblock, however large the picture.
    """
    image = frame.image
    # Among B-frames a vector may span several frames in either direction, and FFmpeg does not say how many.
    if frame.reordered or image.interlaced_frame or image.pict_type != PictureType.P:
        return None
    all_side_data: Mapping[Any, Any] = image.side_data  # PyAV 18 annotates its keys wrongly.
    if (side_data := all_side_data.get(Type.MOTION_VECTORS)) is None:
        return None
    # Vectors come row by row, so taking one for each cell's width of macroblocks still reaches every cell.
    stride = _layout(Size(image.height, image.width), fine).macroblocks_per_cell
    return view_buffer(side_data, _VECTOR)[::stride]


def to_motion_field(vectors: Vectors, frame: Frame, fine: bool = False) -> MotionField:
    """Returns the motion field of the upright picture that `read_vectors`, with this `fine`, describes."""
    image = frame.image
    layout = _layout(Size(image.height, image.width), fine)
    cell = layout.row_start.take(vectors["y"], mode="clip") + layout.column.take(vectors["x"], mode="clip")
    # A vector points back to where its block came from. Blocks coded without one stay unknown.
    steps = -STEPS_PER_PICTURE / int(vectors["scale"][0])
    x, y = vectors["dx"] * (steps / image.width), vectors["dy"] * (steps / image.height)
    for _ in range(frame.quarter_turns):
        x, y = y, -x
    pairs = np.empty((len(vectors), 2), np.int16)
    pairs[:, 0], pairs[:, 1] = np.rint(x), np.rint(y)
    cells = np.full((*layout.grid, 2), UNKNOWN, np.int16)
    # As one int32, a cell's x and y are scattered in a single step.
    cells.view(np.int32).put(cell, pairs.view(np.int32))
    return MotionField(np.ascontiguousarray(frame.upright(cells)))


def point_to_previous_frame(vectors: Vectors, previous: av.VideoFrame, image: av.VideoFrame) -> bool:
    """Returns whether most motion vectors of `image` refer to the `previous` frame, judging by the pixels.

    With several reference frames a vector may point further back, and FFmpeg does not say so. A few such
    vectors do no harm, since a box moves by the median. Such a vector shows itself by matching the previous
    frame better at half its length than at its full length.
    """
    scale = int(vectors["scale"][0])
    moving = np.flatnonzero(np.abs(vectors["dx"]) + np.abs(vectors["dy"]) >= scale)
    if len(moving) < _MIN_OBJECTIONS:
        return True
    sample = vectors[moving[:: len(moving) // _MAX_CHECKED + 1]]
    places = (sample["x"] + 1j * sample["y"]).astype(np.complex64)[:, None] + _CHECKED_PIXELS
    back = ((sample["dx"] + 1j * sample["dy"]) / scale).astype(np.complex64)[:, None]
    errors = _brightness(previous, np.stack([places + back, places + back / 2])) - _brightness(image, places)
    whole, half = errors.var(axis=-1) + 1  # Variance discounts a flickering light.
    objections = np.count_nonzero(half < _CLEARLY_BETTER * whole)
    return bool(objections < max(_MIN_OBJECTIONS, np.count_nonzero(whole < _CLEARLY_BETTER * half) / 2))


def _brightness(image: av.VideoFrame, places: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Samples the luma plane at `places`, given as x + iy in pixels. The result has their shape."""
    points = places.view(np.float32).reshape(-1, places.shape[-1], 2)
    found = cv2.remap(pixels_of(image, 0), points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return np.asarray(found, np.float32).reshape(places.shape)


class _Layout(NamedTuple):
    """How the pixels of a stored picture map to the cells of its motion field."""

    grid: Size
    macroblocks_per_cell: int
    row_start: NDArray[np.intp]
    """(height,): for each row of pixels, the flat index of the first cell in that row."""
    column: NDArray[np.intp]
    """(width,): for each column of pixels, its column of cells."""


@functools.lru_cache(maxsize=64)
def _layout(picture: Size, fine: bool) -> _Layout:
    grid, span = grid_for(picture, fine)
    row, column = (np.arange(side) * cells // side for side, cells in zip(picture, grid, strict=True))
    return _Layout(grid, span, row * grid.width, column)
