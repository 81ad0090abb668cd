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
_STEP = 1.0, 0.15
"""How far a box is moved at a time to measure the masks around it, in its own width and its own height."""
_DEEP_STEPS = 2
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
def _is_masked(points: Floats, starts: Integers, box: Floats, centre: bool) -> bool:
    x, y = anchor(box, centre)
    return _is_in_mask(points, starts, x, y) or _coverage(points, starts, box) >= NEARLY_COVERED


@inlined
def _room(points: Floats, starts: Integers, box: Floats, centre: bool, axis: int) -> int:
    """Returns how many steps a masked box can take along an axis and stay masked, both ways together."""
    steps = 0
    moved = box.copy()
    for direction in (-1, 1):
        moved[axis] = box[axis]
        for _ in range(_DEEP_STEPS):
            moved[axis] += direction * _STEP[axis] * box[2 + axis]
            if not _is_masked(points, starts, moved, centre):
                break
            steps += 1
    return steps


@kernel(array_type(float, 2), array_type(np.int64), array_type(float, 2), bool)
def depths(points: Floats, starts: Integers, boxes: Floats, centre: bool) -> NDArray[np.int8]:
    """Returns `CLEAR`, `MASKED` or `DEEP` for each of (N, 4) centred boxes, in the `Outlines` of some masks.

    A box is masked if its anchor is in a mask, or if it is nearly covered. It is deep if the masks around it
    are too large for it to be out again in a moment, whichever way it is going.
    """
    found = np.full(len(boxes), CLEAR, np.int8)
    for row, box in enumerate(boxes):
        if _is_masked(points, starts, box, centre):
            room = min(_room(points, starts, box, centre, 0), _room(points, starts, box, centre, 1))
            found[row] = DEEP if room >= _DEEP_STEPS else MASKED
    return found
