"""Compiled kernels that test tracks against lines and polygons.

An object's position is its *anchor*: the middle of its box's bottom edge. Boxes are centred, and all
coordinates are fractions of the picture.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel

Integers = NDArray[np.int64]

# The events that `observe` reports: a line crossed either way, a zone entered or left, a dwell time exceeded.
INWARD, OUTWARD, ENTERED, EXITED, DWELL_EXCEEDED = range(5)
_NO_EVENT = -1

# Each pair of a track and a shape has three numbers of state. These are their indices.
NET_CROSSINGS = 0
"""State column for a line: crossings inwards less those outwards, since the last one that was counted."""
VISIT = 0
"""State column for a zone: `_OUTSIDE`, `_INSIDE` or `_OVERSTAYED`."""
ENTERED_AT = 1
"""State column for a zone: when the track entered, in seconds."""
LAST_INSIDE_AT = 2
"""State column for a zone: when the track was last inside, in seconds."""
_OUTSIDE, _INSIDE, _OVERSTAYED = range(3)

MARGIN = 0.25
"""Hysteresis: how far an object must get from a line or a zone's edge for its crossing or exit to count.

The unit is the side of a square of the box's area. It keeps an object that hovers from counting many times.
"""
_MAX_HOVER_SECONDS = 2.0
"""An object that stays just outside a zone, within the margin, for longer than this has left it."""
_INSET = 1e-6
"""Anchors stay this far inside the picture, so a truncated box is within a shape that reaches the edge."""


class Outlines(NamedTuple):
    """The points of several shapes, packed into arrays for the kernels. A shape of two points is a line."""

    points: Floats
    """(P, 2): the x and y of every shape's points."""
    starts: Integers
    """(shapes + 1,): shape `n` is `points[starts[n] : starts[n + 1]]`."""

    @classmethod
    def of(cls, shapes: list[list[tuple[float, float]]]) -> "Outlines":
        """Packs shapes, each given as a list of points."""
        points = np.array([point for shape in shapes for point in shape], np.float64).reshape(-1, 2)
        return cls(points, np.cumsum([0, *map(len, shapes)], dtype=np.int64))


# The helpers below take one shape as `points[start:end]`, without slicing, which would cost in every loop.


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
def _distance(points: Floats, start: int, end: int, x: float, y: float, aspect: float) -> float:
    """Returns the distance from a point to a line or to a polygon's outline, in heights of the picture."""
    nearest = math.inf
    previous = end - 1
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
def _crossing(points: Floats, start: int, from_x: float, from_y: float, x: float, y: float) -> int:
    """Returns 1 for a step through a line from its left to its right, -1 for the reverse, and otherwise 0."""
    ax, ay = points[start, 0], points[start, 1]
    line_x, line_y = points[start + 1, 0] - ax, points[start + 1, 1] - ay
    side_before = line_x * (from_y - ay) - line_y * (from_x - ax)
    side_after = line_x * (y - ay) - line_y * (x - ax)
    if (side_before > 0) == (side_after > 0):
        return 0
    share = side_before / (side_before - side_after)
    meet_x, meet_y = from_x + share * (x - from_x), from_y + share * (y - from_y)
    projection = (meet_x - ax) * line_x + (meet_y - ay) * line_y
    if not 0 <= projection <= line_x**2 + line_y**2:  # The step passed beyond one of the line's ends.
        return 0
    return 1 if side_after > 0 else -1


@kernel(array_type(float))
def anchor_of(box: Floats) -> tuple[float, float]:
    """Returns the anchor of one (4,) centred box."""
    return anchor(box, False)


@kernel(array_type(float, 2), array_type(np.int64), array_type(float, 2))
def outside_all(points: Floats, starts: Integers, boxes: Floats) -> NDArray[np.bool_]:
    """Returns which of (N, 4) centred boxes have their anchor outside every polygon of some `Outlines`."""
    outside = np.ones(len(boxes), np.bool_)
    for row in range(len(boxes)):
        x, y = anchor(boxes[row], False)
        for shape in range(len(starts) - 1):
            if contains(points, starts[shape], starts[shape + 1], x, y):
                outside[row] = False
    return outside


@kernel(
    array_type(float, 2),
    array_type(np.int64),
    array_type(float),
    array_type(np.int64),
    array_type(float, 2, writable=True),
    array_type(float, 3, writable=True),
    array_type(np.int64),
    array_type(float, 2),
    float,
    float,
)
def observe(
    points: Floats,
    starts: Integers,
    dwell_seconds: Floats,
    track_ids: Integers,
    anchors: Floats,
    state: Floats,
    visible_ids: Integers,
    boxes: Floats,
    aspect: float,
    now: float,
) -> list[tuple[int, int, int]]:
    """Tests one frame's objects against every line and zone, and returns (track's row, shape, event) triples.

    `points` and `starts` are the `Outlines` of S shapes, and `dwell_seconds` is (S,).

    `track_ids` is (T,), in rising order. `anchors` (T, 2) holds where each track was last seen, or NaN, so
    that a step taken while it was hidden counts too. That and `state` (T, S, 3) are updated in place.

    `visible_ids` (N,) and `boxes` (N, 4) are the frame's objects, `aspect` is its width over its height, and
    `now` is its time in seconds.
    """
    events = [(0, 0, 0) for _ in range(0)]  # An empty list whose type Numba can infer.
    for index in range(len(visible_ids)):
        row = int(np.searchsorted(track_ids, visible_ids[index]))
        if row == len(track_ids) or track_ids[row] != visible_ids[index]:
            continue
        x, y = anchor(boxes[index], False)
        margin = MARGIN * math.sqrt(boxes[index, 2] * boxes[index, 3] * aspect)
        from_x, from_y = (x, y) if math.isnan(anchors[row, 0]) else (anchors[row, 0], anchors[row, 1])
        anchors[row, 0], anchors[row, 1] = x, y
        for shape in range(len(starts) - 1):
            start, end = starts[shape], starts[shape + 1]
            event = _NO_EVENT
            if end - start == 2:  # A line.
                net = state[row, shape, NET_CROSSINGS] + _crossing(points, start, from_x, from_y, x, y)
                if net != 0 and _distance(points, start, end, x, y, aspect) > margin:
                    event = INWARD if net > 0 else OUTWARD
                    net = 0
                state[row, shape, NET_CROSSINGS] = net
            elif contains(points, start, end, x, y):
                visit = state[row, shape, VISIT]
                state[row, shape, LAST_INSIDE_AT] = now
                if visit == _OUTSIDE:
                    state[row, shape, VISIT] = _INSIDE
                    state[row, shape, ENTERED_AT] = now
                    event = ENTERED
                elif visit == _INSIDE and now - state[row, shape, ENTERED_AT] >= dwell_seconds[shape]:
                    state[row, shape, VISIT] = _OVERSTAYED
                    event = DWELL_EXCEEDED
            elif state[row, shape, VISIT] != _OUTSIDE and (
                now - state[row, shape, LAST_INSIDE_AT] > _MAX_HOVER_SECONDS
                or _distance(points, start, end, x, y, aspect) > margin
            ):
                state[row, shape, VISIT] = _OUTSIDE
                event = EXITED
            if event != _NO_EVENT:
                events.append((row, shape, event))
    return events
