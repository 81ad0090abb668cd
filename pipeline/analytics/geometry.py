"""Compiled helpers that relate boxes and points to paths and polygons.

An object's position is its *anchor*: the middle of its box's bottom edge, or its centre. Boxes are centred,
and all coordinates are fractions of the picture.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.jit import inlined

Integers = NDArray[np.int64]

_INSET = 1e-6
"""Anchors stay this far inside the picture, so a truncated box is within a shape that reaches the edge."""


class Outlines(NamedTuple):
    """The points of several shapes, packed into arrays for the kernels."""

    points: Floats
    """(P, 2): the x and y of every shape's points."""
    starts: Integers
    """(shapes + 1,): shape `n` is `points[starts[n] : starts[n + 1]]`."""

    @classmethod
    def of(cls, shapes: list[list[tuple[float, float]]]) -> "Outlines":
        """Packs shapes, each given as a list of points."""
        points = np.array([point for shape in shapes for point in shape], np.float64).reshape(-1, 2)
        return cls(points, np.cumsum([0, *map(len, shapes)], dtype=np.int64))


@inlined
def _in_picture(coordinate: float) -> float:
    return min(max(coordinate, _INSET), 1 - _INSET)


@inlined
def anchor(box: Floats, centre: bool) -> tuple[float, float]:
    """Returns the `centre`, or else the middle of the bottom edge, of the part of a box in the picture."""
    x = (_in_picture(box[0] - box[2] / 2) + _in_picture(box[0] + box[2] / 2)) / 2
    top, bottom = _in_picture(box[1] - box[3] / 2), _in_picture(box[1] + box[3] / 2)
    return x, (top + bottom) / 2 if centre else bottom


@inlined
def box_size(box: Floats, aspect: float) -> float:
    """Returns the side of a square of a box's area, in heights of the picture."""
    return math.sqrt(box[2] * box[3] * aspect)


@inlined
def gap_to_edge(box: Floats, axis: int, coordinate: float, aspect: float) -> float:
    """Returns the gap between a box and the edge at `coordinate` on an axis, in heights of the picture."""
    inwards = box[axis] if coordinate < 0.5 else 1 - box[axis]
    return float(max(inwards - box[2 + axis] / 2, 0.0) * (aspect if axis == 0 else 1.0))


@inlined
def gap_to_any_edge(box: Floats, aspect: float) -> float:
    """Returns the gap between a box and the nearest edge, in heights of the picture."""
    return min(gap_to_edge(box, 0, box[0], aspect), gap_to_edge(box, 1, box[1], aspect))


# The helpers below take one shape as `points[start:end]`, without slicing, which would cost in every loop.


@inlined
def contains(points: Floats, start: int, end: int, x: float, y: float) -> bool:
    """Returns whether a polygon contains a point, by the even-odd rule."""
    inside = False
    previous = end - 1
    for current in range(start, end):
        ax, ay = points[previous, 0], points[previous, 1]
        bx, by = points[current, 0], points[current, 1]
        if (ay > y) != (by > y) and x < ax + (y - ay) / (by - ay) * (bx - ax):
            inside = not inside
        previous = current
    return inside


@inlined
def distance(points: Floats, start: int, end: int, closed: bool, x: float, y: float, aspect: float) -> float:
    """Returns the distance from a point to a path or a `closed` outline, in heights of the picture."""
    nearest = math.inf
    previous = end - 1 if closed else start
    for current in range(start, end):
        edge_x = (points[current, 0] - points[previous, 0]) * aspect
        edge_y = points[current, 1] - points[previous, 1]
        to_x = (x - points[previous, 0]) * aspect
        to_y = y - points[previous, 1]
        share = min(max((to_x * edge_x + to_y * edge_y) / (edge_x**2 + edge_y**2 + 1e-18), 0.0), 1.0)
        nearest = min(nearest, math.hypot(to_x - share * edge_x, to_y - share * edge_y))
        previous = current
    return nearest


@inlined
def crossing(points: Floats, first: int, second: int, step: tuple[float, float, float, float]) -> int:
    """Returns 1 for a step through a segment from its left to its right, -1 for the reverse, or else 0.

    The segment joins the points of two indices. `step` is the x and y before it, and those after.
    """
    from_x, from_y, x, y = step
    ax, ay, bx, by = points[first, 0], points[first, 1], points[second, 0], points[second, 1]
    was_right = (bx - ax) * (from_y - ay) - (by - ay) * (from_x - ax) > 0
    is_right = (bx - ax) * (y - ay) - (by - ay) * (x - ax) > 0
    if was_right == is_right:
        return 0
    # Each end is judged alone, so a step through a point that two segments share crosses just one of them.
    first_is_right = (x - from_x) * (ay - from_y) - (y - from_y) * (ax - from_x) > 0
    second_is_right = (x - from_x) * (by - from_y) - (y - from_y) * (bx - from_x) > 0
    if first_is_right == second_is_right:
        return 0
    return 1 if is_right else -1
