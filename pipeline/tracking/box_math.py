"""Arithmetic on single centred boxes (x, y, width, height), for compiled code."""

import math

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.jit import inlined


@inlined
def intersection_area(first: Floats, second: Floats) -> float:
    """Returns the area that two boxes share."""
    area = 1.0
    for axis in range(2):
        first_side, second_side = first[2 + axis], second[2 + axis]
        overlap = (first_side + second_side) / 2 - abs(first[axis] - second[axis])
        area *= max(0.0, min(overlap, first_side, second_side))
    return area


@inlined
def iou(first: Floats, second: Floats) -> float:
    """Returns the intersection over union of two boxes."""
    shared = intersection_area(first, second)
    return float(shared / (first[2] * first[3] + second[2] * second[3] - shared))


@inlined
def containment(first: Floats, second: Floats) -> float:
    """Returns the share of the smaller of two boxes that is inside the other."""
    return float(intersection_area(first, second) / min(first[2] * first[3], second[2] * second[3]))


@inlined
def box_scale(box: Floats, axis: int, aspect: float) -> float:
    """Returns a box's *scale* along an axis: the length by which noise and speeds on that axis are scaled.

    For x and y (axes 0 and 1) that is the side of a square of the box's area, in that axis's units. For the
    width and height (axes 2 and 3) it is the number itself. `aspect` is the picture's width over its height.
    """
    if axis >= 2:
        return float(box[axis])
    return math.sqrt(box[2] * box[3] * (aspect if axis == 1 else 1 / aspect))
