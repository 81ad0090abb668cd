"""The compiled rules by which a track crosses a line, and enters and leaves a zone."""

import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.analytics import edges, geometry
from tracklane.pipeline.analytics.geometry import Integers, Outlines
from tracklane.pipeline.domain.shapes import Point, Shapes
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel
from tracklane.pipeline.tracking.records import Record, Records

MARGIN = 0.25
"""Hysteresis: how far an object must get from a line or a zone's edge for its crossing or exit to count.

The unit is the side of a square of the box's area. It keeps an object that hovers from counting many times.
"""
_MAX_HOVER_SECONDS = 2.0
"""An object that stays just outside a zone, within the margin, for longer than this has left it."""
_ARRIVAL_GAP = 1.0
"""An object that is first seen within this many of its sizes of the nearest edge may have come in there."""
_DEPARTURE_GAP = 0.15
"""An object that is last seen within this many of its sizes of an edge has left there."""

# The events that `observe` reports: a line crossed either way, a zone entered or left, a dwell time exceeded.
INWARD, OUTWARD, ENTERED, EXITED, DWELL_EXCEEDED = range(5)
_NO_EVENT = -1

_LINE, _EDGE_LINE, _ZONE = range(3)
SHAPE = np.dtype(
    [
        ("kind", "<i8"),
        ("start", "<i8"),  # its points are `points[start:end]`
        ("end", "<i8"),
        ("dwell_seconds", "<f8"),
        ("depth", "<f8"),  # for a zone: a distance from its outline that is surely within reach inside it
        ("edge_axis", "<i8"),  # for a line along an edge: the fields of that `edges.Edge`
        ("edge_coordinate", "<f8"),
        ("arrival", "<i8"),  # for such a line: 1 if coming into the picture is "in", and otherwise -1
    ]
)

# Each pair of a track and a shape has three numbers of state. These are their indices.
NET_CROSSINGS = 0
"""State column for a line: crossings inwards less those outwards, since the last one that was counted."""
_PHASE = 1
"""State column for a line along an edge: `_UNSEEN`, `_ARRIVING`, `_BYPASSING` or `_IN_VIEW`."""
_CLEAR_GAP = 2
"""State column for a line along an edge: the gap from the edge at which the track has come in."""
VISIT = 0
"""State column for a zone: `_OUTSIDE`, `INSIDE`, `OVERSTAYED`, or `_LINGERING` just outside after a visit."""
ENTERED_AT = 1
"""State column for a zone: when the track entered, in seconds."""
LAST_INSIDE_AT = 2
"""State column for a zone: when the track was last inside, in seconds."""
_UNSEEN, _ARRIVING, _BYPASSING, _IN_VIEW = range(4)
_OUTSIDE, INSIDE, OVERSTAYED, _LINGERING = range(4)

_Step = tuple[float, float, float, float]
"""The x and y of a track's last anchor, and then those of its present one."""


class PackedShapes(NamedTuple):
    """A camera's lines and then its zones, as arrays for `observe`."""

    points: Floats
    """(P, 2): the x and y of every shape's points."""
    shapes: Records
    """(S,) of `SHAPE`."""

    @classmethod
    def of(cls, shapes: Shapes) -> "PackedShapes":
        """Packs the lines and zones, after fitting them to the picture's edges."""
        records = np.zeros(len(shapes.lines) + len(shapes.zones), SHAPE)
        outlines: list[list[Point]] = []
        for record, line in zip(records, shapes.full_lines.values(), strict=False):
            if edge := edges.edge_along(line.points):
                (ax, ay), (bx, by) = line.points
                record["kind"] = _EDGE_LINE
                record["edge_axis"], record["edge_coordinate"] = edge
                record["arrival"] = 1 if (bx - ax) * (0.5 - ay) - (by - ay) * (0.5 - ax) > 0 else -1
                outlines.append(sorted(line.points, key=operator.itemgetter(1 - edge.axis)))
            else:
                outlines.append(edges.extend_line(line.points))
        for record, zone in zip(records[len(shapes.lines) :], shapes.zones.values(), strict=True):
            record["kind"], record["depth"] = _ZONE, _depth(np.array(zone.points))
            record["dwell_seconds"] = zone.dwell_seconds or math.inf
            outlines.append(edges.reach_edges(zone.points))
        points, starts = Outlines.of(outlines)
        records["start"], records["end"] = starts[:-1], starts[1:]
        return cls(points, records)


def _depth(polygon: Floats) -> float:
    """Returns a quarter of the width of a strip that has the area and the perimeter of an (N, 2) polygon."""
    following = np.roll(polygon, -1, axis=0)
    area = abs(np.sum(polygon[:, 0] * following[:, 1] - polygon[:, 1] * following[:, 0])) / 2
    return float(area / np.linalg.norm(following - polygon, axis=1).sum() / 2)


@inlined
def _observe_line(
    points: Floats, line: Record, state: Floats, step: _Step, margin: float, aspect: float
) -> int:
    """Counts a crossing once the track is `margin` clear of the line."""
    for first in range(line.start, line.end - 1):
        state[NET_CROSSINGS] += geometry.crossing(points, first, first + 1, step)
    net = state[NET_CROSSINGS]
    if net == 0 or geometry.distance(points, line.start, line.end, False, step[2], step[3], aspect) <= margin:
        return _NO_EVENT
    state[NET_CROSSINGS] = 0
    return INWARD if net > 0 else OUTWARD


@inlined
def _is_beside(points: Floats, line: Record, x: float, y: float) -> bool:
    """Returns whether a point is between the ends of a line that runs along an edge."""
    along = 1 - line.edge_axis
    low, high, place = points[line.start, along], points[line.start + 1, along], y if along else x
    return bool((low <= edges.NEAR or low <= place) and (high >= 1 - edges.NEAR or place <= high))


@inlined
def _observe_edge_line(
    points: Floats, line: Record, state: Floats, last_box: Floats, box: Floats, step: _Step, aspect: float
) -> int:
    """Counts a track that comes into the picture through a line along an edge, and notes one that may leave.

    No anchor is ever seen beyond such a line, so this goes by the gap between the box and the edge. A
    departure stays pending in `NET_CROSSINGS`, to be counted if the track ends there.
    """
    if state[_PHASE] == _UNSEEN:
        gap = geometry.gap_to_edge(last_box, line.edge_axis, line.edge_coordinate, aspect)
        size = geometry.box_size(last_box, aspect)
        if gap > _ARRIVAL_GAP * size or gap > geometry.gap_to_any_edge(last_box, aspect):
            state[_PHASE] = _IN_VIEW
        else:
            state[_PHASE] = _ARRIVING if _is_beside(points, line, step[0], step[1]) else _BYPASSING
            state[_CLEAR_GAP] = 2 * gap  # It must move away, and not only along the edge.

    gap = geometry.gap_to_edge(box, line.edge_axis, line.edge_coordinate, aspect)
    size = geometry.box_size(box, aspect)
    if state[_PHASE] == _IN_VIEW:
        is_leaving = gap < _DEPARTURE_GAP * size and gap <= geometry.gap_to_any_edge(box, aspect)
        is_leaving = is_leaving and _is_beside(points, line, step[2], step[3])
        state[NET_CROSSINGS] = -line.arrival if is_leaving else 0
    elif gap > state[_CLEAR_GAP] + MARGIN * size:
        has_arrived = state[_PHASE] == _ARRIVING
        state[_PHASE] = _IN_VIEW
        if has_arrived:
            return INWARD if line.arrival > 0 else OUTWARD
    return _NO_EVENT


@inlined
def _cuts_outline(points: Floats, zone: Record, step: _Step) -> bool:
    previous = zone.end - 1
    for current in range(zone.start, zone.end):
        if geometry.crossing(points, previous, current, step) != 0:
            return True
        previous = current
    return False


@inlined
def _observe_zone(
    points: Floats,
    zone: Record,
    state: Floats,
    may_enter: bool,
    step: _Step,
    margin: float,
    aspect: float,
    now: float,
) -> int:
    """Moves a track's visit on. It enters at its first step inside, and again only after a clear move."""
    _, _, x, y = step
    visit = state[VISIT]
    is_visiting = visit in (INSIDE, OVERSTAYED)
    if not (is_visiting or may_enter):
        return _NO_EVENT
    is_inside = geometry.contains(points, zone.start, zone.end, x, y)
    if is_visiting and is_inside:
        state[LAST_INSIDE_AT] = now
        if visit == INSIDE and now - state[ENTERED_AT] >= zone.dwell_seconds:
            state[VISIT] = OVERSTAYED
            return DWELL_EXCEEDED
        return _NO_EVENT

    if visit == _OUTSIDE:
        # A fast or hidden object may pass right through between two sightings.
        enters = is_inside or _cuts_outline(points, zone, step)
    else:
        distance = geometry.distance(points, zone.start, zone.end, True, x, y, aspect)
        is_clear = not is_inside and distance > margin
        if is_visiting and (is_clear or now - state[LAST_INSIDE_AT] > _MAX_HOVER_SECONDS):
            state[VISIT] = _OUTSIDE if is_clear else _LINGERING
            return EXITED
        if is_clear:
            state[VISIT] = _OUTSIDE
        enters = is_inside and distance > min(margin, zone.depth)
    if not enters:
        return _NO_EVENT
    state[VISIT], state[ENTERED_AT], state[LAST_INSIDE_AT] = INSIDE, now, now
    return ENTERED


@inlined
def _copy(box: Floats, target: Floats) -> None:
    for axis in range(4):  # Numba takes seconds to compile an assignment to a slice.
        target[axis] = box[axis]


@kernel(array_type(float, 2), array_type(SHAPE), int, array_type(float), bool)
def distance_past(points: Floats, shapes: Records, line: int, box: Floats, centre: bool) -> float:
    """Returns how far a box's anchor is from the line of this number, in fractions of the picture."""
    x, y = geometry.anchor(box, centre)
    return geometry.distance(points, shapes[line].start, shapes[line].end, False, x, y, 1.0)


@kernel(
    array_type(float, 2),
    array_type(SHAPE),
    array_type(np.int64),
    array_type(float, 2, writable=True),
    array_type(bool, 2),
    array_type(float, 3, writable=True),
    array_type(np.int64),
    array_type(float, 2),
    bool,
    float,
    float,
)
def observe(
    points: Floats,
    shapes: Records,
    track_ids: Integers,
    last_boxes: Floats,
    wanted: NDArray[np.bool_],
    states: Floats,
    visible_ids: Integers,
    boxes: Floats,
    centre: bool,
    aspect: float,
    now: float,
) -> list[tuple[int, int, int]]:
    """Tests one frame's objects against every line and zone, and returns (track's row, shape, event) triples.

    `points` and `shapes` are the `PackedShapes` of S shapes. `track_ids` is (T,), in rising order, and
    `wanted` (T, S) says which shapes count each track's class. `last_boxes` (T, 4) holds where each track was
    last seen, or NaN, so that a step taken while it was hidden counts too. That and `states` (T, S, 3) are
    updated in place.

    `visible_ids` (N,) and `boxes` (N, 4) are the frame's objects, and `centre` is as for `geometry.anchor`.
    `aspect` is the frame's width over its height, and `now` is its time in seconds.
    """
    events = [(0, 0, 0) for _ in range(0)]  # An empty list whose type Numba can infer.
    for index in range(len(visible_ids)):
        row = int(np.searchsorted(track_ids, visible_ids[index]))
        if row == len(track_ids) or track_ids[row] != visible_ids[index]:
            continue
        box, last_box = boxes[index], last_boxes[row]
        if math.isnan(last_box[0]):
            _copy(box, last_box)
        step = geometry.anchor(last_box, centre) + geometry.anchor(box, centre)
        margin = MARGIN * geometry.box_size(box, aspect)
        for number in range(len(shapes)):
            shape, state = shapes[number], states[row, number]
            if shape.kind == _LINE:
                event = _observe_line(points, shape, state, step, margin, aspect)
            elif shape.kind == _EDGE_LINE:
                event = _observe_edge_line(points, shape, state, last_box, box, step, aspect)
            else:
                event = _observe_zone(points, shape, state, wanted[row, number], step, margin, aspect, now)
            if event != _NO_EVENT and (shape.kind == _ZONE or wanted[row, number]):
                events.append((row, number, event))
        _copy(box, last_box)
    return events
