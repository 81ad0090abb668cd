"""Holds tracks against lines and polygons, in compiled code. An object's place is its box's bottom middle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.jit import array, entry, inner

Integers = NDArray[np.int64]

INWARD, OUTWARD, ENTERED, LEFT, DWELT = range(5)
# What is remembered of a track and a line: its crossings inwards less those outwards, since it last counted.
NET = 0
# And of a track and a zone: 0 outside, 1 inside or 2 past the dwell time; when it came; when it was last in.
VISIT, SINCE, UNTIL = 0, 1, 2

MARGIN = 0.25
"""In sides of a square of the box's area. Nearer than this to a line or an edge, an object is hovering."""
_OUTSIDE_SECONDS = 2.0
"""An object that stays just outside a zone has left it."""
_INSET = 1e-6
"""A box that the picture's edge cuts off is within a shape that reaches that edge."""


class Outlines(NamedTuple):
    """Shape `n` has the points from `starts[n]` up to `starts[n + 1]`. With two, it is a line."""

    points: Floats
    starts: Integers

    @classmethod
    def of(cls, shapes: list[list[tuple[float, float]]]) -> "Outlines":
        points = np.array([point for shape in shapes for point in shape], np.float64).reshape(-1, 2)
        return cls(points, np.cumsum([0, *map(len, shapes)], dtype=np.int64))


@inner
def _place(box: Floats) -> tuple[float, float, float]:
    """Of a centred box's part in the picture: x, y and its area."""
    left, right = max(box[0] - box[2] / 2, _INSET), min(box[0] + box[2] / 2, 1 - _INSET)
    bottom = min(max(box[1] + box[3] / 2, _INSET), 1 - _INSET)
    return min(max((left + right) / 2, _INSET), 1 - _INSET), bottom, box[2] * box[3]


@inner
def _contains(points: Floats, start: int, end: int, x: float, y: float) -> bool:
    inside, before = False, end - 1
    for this in range(start, end):
        ax, ay, bx, by = points[before, 0], points[before, 1], points[this, 0], points[this, 1]
        if (ay > y) != (by > y) and x < ax + (y - ay) / (by - ay) * (bx - ax):
            inside = not inside
        before = this
    return inside


@inner
def _distance(points: Floats, start: int, end: int, x: float, y: float, aspect: float) -> float:
    """To the outline, in heights of the picture."""
    least, before = math.inf, end - 1
    for this in range(start, end):
        along_x, along_y = (points[this, 0] - points[before, 0]) * aspect, points[this, 1] - points[before, 1]
        to_x, to_y = (x - points[before, 0]) * aspect, y - points[before, 1]
        share = min(max((to_x * along_x + to_y * along_y) / (along_x**2 + along_y**2 + 1e-18), 0.0), 1.0)
        least = min(least, math.hypot(to_x - share * along_x, to_y - share * along_y))
        before = this
    return least


@inner
def _crossing(points: Floats, start: int, from_x: float, from_y: float, x: float, y: float) -> int:
    """1 for a step through the line from its left to its right, -1 for one back, else 0."""
    ax, ay = points[start, 0], points[start, 1]
    along_x, along_y = points[start + 1, 0] - ax, points[start + 1, 1] - ay
    before = along_x * (from_y - ay) - along_y * (from_x - ax)
    after = along_x * (y - ay) - along_y * (x - ax)
    if (before > 0) == (after > 0):
        return 0
    share = before / (before - after)
    reach = (from_x + share * (x - from_x) - ax) * along_x + (from_y + share * (y - from_y) - ay) * along_y
    return (1 if after > 0 else -1) if 0 <= reach <= along_x**2 + along_y**2 else 0


@entry(array(float))
def place_of(box: Floats) -> tuple[float, float]:
    return _place(box)[:2]


@entry(array(float, 2), array(np.int64), array(float, 2))
def outside_all(points: Floats, starts: Integers, boxes: Floats) -> NDArray[np.bool_]:
    """For each centred box."""
    outside = np.ones(len(boxes), np.bool_)
    for row in range(len(boxes)):
        x, y, _ = _place(boxes[row])
        for shape in range(len(starts) - 1):
            if _contains(points, starts[shape], starts[shape + 1], x, y):
                outside[row] = False
    return outside


@entry(
    *(array(float, 2), array(np.int64), array(float)),
    *(array(np.int64), array(float, 2, changed=True), array(float, 3, changed=True)),
    *(array(np.int64), array(float, 2), float, float),
)
def observe(
    points: Floats,
    starts: Integers,
    dwell_seconds: Floats,
    known: Integers,
    places: Floats,
    memory: Floats,
    ids: Integers,
    boxes: Floats,
    aspect: float,
    now: float,
) -> list[tuple[int, int, int]]:
    """What the objects in view have done, as (row, shape, kind).

    `known` are the tracks' IDs in rising order. Their rows hold the `places` where each was last seen, NaN
    at first, and its `memory` of each shape. So a step taken while it was hidden counts too.
    """
    happened = [(0, 0, 0) for _ in range(0)]
    for seen in range(len(ids)):
        row = int(np.searchsorted(known, ids[seen]))
        if row == len(known) or known[row] != ids[seen]:
            continue
        x, y, area = _place(boxes[seen])
        margin = MARGIN * math.sqrt(area * aspect)
        from_x, from_y = (x, y) if math.isnan(places[row, 0]) else (places[row, 0], places[row, 1])
        places[row, 0], places[row, 1] = x, y
        for shape in range(len(starts) - 1):
            start, end, kind = starts[shape], starts[shape + 1], -1
            if end - start == 2:
                net = memory[row, shape, NET] + _crossing(points, start, from_x, from_y, x, y)
                if net and _distance(points, start, end, x, y, aspect) > margin:
                    net, kind = 0, INWARD if net > 0 else OUTWARD
                memory[row, shape, NET] = net
            elif _contains(points, start, end, x, y):
                memory[row, shape, UNTIL] = now
                if not memory[row, shape, VISIT]:
                    memory[row, shape, VISIT], memory[row, shape, SINCE], kind = 1, now, ENTERED
                elif (
                    memory[row, shape, VISIT] == 1 and now - memory[row, shape, SINCE] >= dwell_seconds[shape]
                ):
                    memory[row, shape, VISIT], kind = 2, DWELT
            elif memory[row, shape, VISIT] and (
                now - memory[row, shape, UNTIL] > _OUTSIDE_SECONDS
                or _distance(points, start, end, x, y, aspect) > margin
            ):
                memory[row, shape, VISIT], kind = 0, LEFT
            if kind >= 0:
                happened.append((row, shape, kind))
    return happened
