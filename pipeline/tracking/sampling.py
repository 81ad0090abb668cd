"""Reads a motion field: how a box moved, how it grew, and how the whole picture moved.

Boxes are centred. Boxes and displacements are in fractions of the picture.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN
from tracklane.pipeline.tracking.jit import array_type, inlined

Cells = NDArray[np.int16]
"""A `MotionField`'s (rows, columns, 2) cells. An empty array stands for a frame with no motion field."""
Shift = tuple[bool, float, float]
"""Whether enough of a region's motion is known, and its median along x and y (zeros if it is not)."""
Region = tuple[float, float, float]
"""A part of a box: half its width, its top and its bottom, in box sizes from the box's centre."""

CELL_ARRAY = array_type(np.int16, 3)

_TORSO = (0.17, -0.33, 0.07)
"""The upper middle of a box, which is a person's torso, and on any object is rarely background."""
_UPPER = (0.17, -0.45, -0.15)
_LOWER = (0.17, 0.0, 0.3)
_UPPER_TO_LOWER = _LOWER[1] - _UPPER[1]
"""The distance between those two regions, in box heights."""
_WHOLE = (0.45, -0.45, 0.45)

# A region is sampled on a square grid, with this many points along each side.
_BOX_SAMPLES = 5
_PICTURE_SAMPLES = 11
_MIN_KNOWN_SAMPLES = 5
# The picture's parts agree if their interquartile range is within this, plus a share of their median.
_MAX_SPREAD = 0.02
_MAX_RELATIVE_SPREAD = 0.4


@inlined
def box_shift(cells: Cells, x: float, y: float, box: Floats) -> Shift:
    """Returns the displacement of an object that has the size of `box` and has arrived at (x, y)."""
    return _median_shift(cells, x, y, box[2], box[3], _TORSO, _BOX_SAMPLES)


@inlined
def box_growth(cells: Cells, box: Floats) -> float:
    """Returns the share by which a box's upper and lower parts drew apart, or 0 if that is unknown."""
    upper_known, _, upper_shift = _median_shift(cells, box[0], box[1], box[2], box[3], _UPPER, _BOX_SAMPLES)
    lower_known, _, lower_shift = _median_shift(cells, box[0], box[1], box[2], box[3], _LOWER, _BOX_SAMPLES)
    if not (upper_known and lower_known):
        return 0.0
    return float((lower_shift - upper_shift) / (_UPPER_TO_LOWER * box[3]))


@inlined
def picture_shift(cells: Cells) -> Shift:
    """Returns the displacement of the picture as a whole. It is unknown unless the picture's parts agree.

    When the exposure changes, a codec's vectors over a plain road point anywhere.
    """
    if cells.size == 2 and cells[0, 0, 0] == cells[0, 0, 1] == 0:  # A still frame's field.
        return True, 0.0, 0.0
    ordered, count = _sorted_samples(cells, 0.5, 0.5, 1.0, 1.0, _WHOLE, _PICTURE_SAMPLES)
    known, x, y = _median(ordered, count)
    if not known:
        return False, 0.0, 0.0
    for axis in range(2):
        quartile_range = int(ordered[axis, 3 * count // 4]) - int(ordered[axis, count // 4])
        if quartile_range / STEPS_PER_PICTURE > _MAX_SPREAD + _MAX_RELATIVE_SPREAD * math.hypot(x, y):
            return False, 0.0, 0.0
    return True, x, y


@inlined
def _median_shift(
    cells: Cells, x: float, y: float, width: float, height: float, region: Region, samples: int
) -> Shift:
    """Returns the median displacement over a grid of `samples` by `samples` points in a region of a box."""
    ordered, count = _sorted_samples(cells, x, y, width, height, region, samples)
    return _median(ordered, count)


@inlined
def _sorted_samples(
    cells: Cells, x: float, y: float, width: float, height: float, region: Region, samples: int
) -> tuple[NDArray[np.int16], int]:
    """Returns a region's known x and y displacements, each sorted, as (2, samples²), and their number."""
    rows, columns, _ = cells.shape
    half_width, top, bottom = region
    ordered = np.empty((2, samples**2), np.int16)
    count = 0
    for down in range(samples):
        row = rows * (y + height * (top + (bottom - top) * down / (samples - 1)))
        for across in range(samples):
            column = columns * (x + width * half_width * (2 * across / (samples - 1) - 1))
            if 0 <= row < rows and 0 <= column < columns and cells[int(row), int(column), 0] != UNKNOWN:
                # For so few values, an insertion sort is several times as fast as np.median.
                for axis in range(2):
                    value = cells[int(row), int(column), axis]
                    index = count
                    while index > 0 and ordered[axis, index - 1] > value:
                        ordered[axis, index] = ordered[axis, index - 1]
                        index -= 1
                    ordered[axis, index] = value
                count += 1
    return ordered, count


@inlined
def _median(ordered: NDArray[np.int16], count: int) -> Shift:
    if count < _MIN_KNOWN_SAMPLES:
        return False, 0.0, 0.0
    low, high = (count - 1) // 2, count // 2
    half_step = 0.5 / STEPS_PER_PICTURE
    x_shift = half_step * ordered[0, low] + half_step * ordered[0, high]
    y_shift = half_step * ordered[1, low] + half_step * ordered[1, high]
    return True, x_shift, y_shift
