"""Tests boxes against a camera's masks, which are the polygons of its `ignore` setting."""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.analytics.geometry import Integers, anchor, contains
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel

CLEAR, MASKED, DEEP = range(3)
"""How far a box is in the masks. One that is `MASKED` but not `DEEP` may be only passing a small mask."""

NEARLY_COVERED = 0.8
"""The share of a box that the masks must cover to remove it when it does not stand in one."""
_HALF_COVERED = 0.5
_SAMPLES = 10
"""Coverage is measured on a grid of this many points along each side of a box."""


@inlined
def _is_in_mask(points: Floats, starts: Integers, x: float, y: float) -> bool:
    for mask in range(len(starts) - 1):  # noqa: SIM110  (Numba has no generator expressions.)
        if contains(points, starts[mask], starts[mask + 1], x, y):
            return True
    return False


@inlined
def _coverage(points: Floats, starts: Integers, box: Floats) -> float:
    """Returns the share of a box's part in the picture that the masks cover together."""
    middle_x, middle_y = anchor(box, True)
    if not _is_in_mask(points, starts, middle_x, middle_y):
        return 0.0  # Such a box is far from covered, and most boxes are such.
    width = 2 * (middle_x - max(box[0] - box[2] / 2, 0.0))
    height = 2 * (middle_y - max(box[1] - box[3] / 2, 0.0))
    covered = 0
    for row in range(_SAMPLES):
        y = middle_y + ((row + 0.5) / _SAMPLES - 0.5) * height
        for column in range(_SAMPLES):
            x = middle_x + ((column + 0.5) / _SAMPLES - 0.5) * width
            covered += _is_in_mask(points, starts, x, y)
    return covered / _SAMPLES**2


@inlined
def _depth_in_place(points: Floats, starts: Integers, box: Floats, centre: bool) -> int:
    """Returns a box's depth, as far as the masks at its own place tell it."""
    x, y = anchor(box, centre)
    coverage = _coverage(points, starts, box)
    if _is_in_mask(points, starts, x, y):
        return DEEP if coverage >= _HALF_COVERED else MASKED
    return MASKED if coverage >= NEARLY_COVERED else CLEAR


@kernel(array_type(float, 2), array_type(np.int64), array_type(float, 2), bool)
def depths(points: Floats, starts: Integers, boxes: Floats, centre: bool) -> NDArray[np.int8]:
    """Returns `CLEAR`, `MASKED` or `DEEP` for each of (N, 4) centred boxes, in the `Outlines` of some masks.

    A box is masked if its anchor is in a mask, or if it is nearly covered. It is deep if it stands in a mask
    and is half covered, or if it would still be masked after moving by its own width to either side.
    """
    found = np.empty(len(boxes), np.int8)
    beside = np.empty(4)
    for row, box in enumerate(boxes):
        found[row] = _depth_in_place(points, starts, box, centre)
        if found[row] == MASKED:
            found[row] = DEEP
            for axis in range(4):
                beside[axis] = box[axis]
            for side in (-1, 1):
                beside[0] = box[0] + side * box[2]
                if _depth_in_place(points, starts, beside, centre) == CLEAR:
                    found[row] = MASKED
    return found
