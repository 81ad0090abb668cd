"""Fits lines and polygons that were drawn at the picture's edge to that edge.

Nobody clicks on the last row of pixels, yet everyone whose feet are below the picture is anchored there. An
edge is given by the axis that it cuts (0 for x, 1 for y), and its coordinate on that axis (0 or 1).
"""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tracklane.pipeline.domain.shapes import Point, Segment

NEAR = 0.03
"""A point within this fraction of the picture from an edge was meant to be on it."""


class Edge(NamedTuple):
    """One of the picture's four edges."""

    axis: int
    coordinate: int

    def gap(self, point: Point) -> float:
        return abs(point[self.axis] - self.coordinate)

    def is_near(self, point: Point) -> bool:
        return self.gap(point) <= NEAR + 1e-9

    def beyond(self, point: Point) -> Point:
        """Returns a point moved straight out through this edge, to well outside the picture."""
        outside = 3 * self.coordinate - 1
        return (outside, point[1]) if self.axis == 0 else (point[0], outside)


EDGES = Edge(0, 0), Edge(0, 1), Edge(1, 0), Edge(1, 1)


def edge_along(segment: Segment) -> Edge | None:
    """Returns the edge that a segment runs along, if there is one."""
    start, end = segment
    spans = abs(end[0] - start[0]), abs(end[1] - start[1])
    for edge in EDGES:
        if edge.is_near(start) and edge.is_near(end) and spans[edge.axis] < spans[1 - edge.axis]:
            return edge
    return None


def extend_line(segment: Segment) -> list[Point]:
    """Returns a line as a path, in which each end that is near an edge carries on straight out through it."""
    start, end = segment
    return [*_way_out(start, end), start, end, *_way_out(end, start)]


def reach_edges(polygon: Sequence[Point]) -> list[Point]:
    """Returns a polygon in which each side that runs along an edge is moved out beyond that edge."""
    along = [_outer_edge(side, polygon) for side in itertools.pairwise([*polygon, polygon[0]])]
    points = []
    for point, before, after in zip(polygon, [along[-1], *along[:-1]], along, strict=True):
        if before and after:
            points.append(after.beyond(before.beyond(point)))
        elif before:
            points += [before.beyond(point), point]
        elif after:
            points += [point, after.beyond(point)]
        else:
            points.append(point)
    return points


def _outer_edge(side: Segment, polygon: Sequence[Point]) -> Edge | None:
    """Returns the edge that a polygon's side runs along, unless it is the inner side of a thin strip."""
    edge = edge_along(side)
    if edge and statistics.fmean(map(edge.gap, side)) > statistics.fmean(map(edge.gap, polygon)):
        return None
    return edge


def _way_out(tip: Point, other_end: Point) -> list[Point]:
    """Returns the point beyond the nearest edge that a line's tip points at and nearly reaches, if any."""
    reached = [edge for edge in EDGES if edge.is_near(tip) and edge.gap(tip) < edge.gap(other_end)]
    return [min(reached, key=lambda edge: edge.gap(tip)).beyond(tip)] if reached else []
