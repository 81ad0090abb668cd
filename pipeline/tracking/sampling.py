"""Reads a motion field: how a box moved, how it grew, and how the whole picture moved.

Boxes and displacements are fractions of the picture.
"""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN
from tracklane.pipeline.tracking.jit import array, inner

Cells = NDArray[np.int16]
Shift = tuple[bool, float, float]
"""Whether enough of a region has any motion, and its median along x and y."""

CELLS = array(np.int16, 3)

# Regions of a box, as half their width, top and bottom, in box sizes from its centre. The upper middle is
# a person's trunk, and on anything is rarely background.
_TRUNK = (0.17, -0.33, 0.07)
_UPPER, _LOWER = (0.17, -0.45, -0.15), (0.17, 0.0, 0.3)
_EVERYWHERE = (0.45, -0.45, 0.45)
_SAMPLES, _PICTURE_SAMPLES = 5, 11
"""Along each side of a region."""
_MIN_KNOWN = 5


@inner
def shift_of(cells: Cells, x: float, y: float, box: Floats) -> Shift:
    """Of a box of this size that has arrived at (x, y)."""
    return _median(cells, x, y, box[2], box[3], _TRUNK, _SAMPLES)


@inner
def growth_of(cells: Cells, box: Floats) -> float:
    """The share by which its top and bottom drew apart."""
    upper = _median(cells, box[0], box[1], box[2], box[3], _UPPER, _SAMPLES)
    lower = _median(cells, box[0], box[1], box[2], box[3], _LOWER, _SAMPLES)
    return (lower[2] - upper[2]) / ((_LOWER[1] - _UPPER[1]) * box[3]) if upper[0] and lower[0] else 0.0


@inner
def shift_of_picture(cells: Cells) -> Shift:
    return _median(cells, 0.5, 0.5, 1.0, 1.0, _EVERYWHERE, _PICTURE_SAMPLES)


@inner
def _median(
    cells: Cells, x: float, y: float, width: float, height: float, region: tuple[float, ...], samples: int
) -> Shift:
    rows, columns, _ = cells.shape
    side, top, bottom = region
    ordered, count = np.empty((2, samples**2), np.int16), 0
    for down in range(samples):
        row = rows * (y + height * (top + (bottom - top) * down / (samples - 1)))
        for across in range(samples):
            column = columns * (x + width * side * (2 * across / (samples - 1) - 1))
            if 0 <= row < rows and 0 <= column < columns and cells[int(row), int(column), 0] != UNKNOWN:
                # For so few values, sorting them as they come is several times as fast as np.median.
                for axis in range(2):
                    value, place = cells[int(row), int(column), axis], count
                    while place and ordered[axis, place - 1] > value:
                        ordered[axis, place] = ordered[axis, place - 1]
                        place -= 1
                    ordered[axis, place] = value
                count += 1
    if count < _MIN_KNOWN:
        return False, 0.0, 0.0
    low, high, half = (count - 1) // 2, count // 2, 0.5 / STEPS_PER_PICTURE
    return (
        True,
        half * ordered[0, low] + half * ordered[0, high],
        half * ordered[1, low] + half * ordered[1, high],
    )
