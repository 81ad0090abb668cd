"""Lines and zones that are drawn at the picture's edge, whichever edge that is.

Each case is written for the bottom edge, with square boxes, and then turned to the others.
"""

import itertools

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.pipeline.analytics.counter import Counter, CounterState
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.domain.status import Counts

SIZE = 0.1
IN_VIEW, OUT_OF_VIEW = 0.5, 1.045
"""Centres of a box in the middle of the picture, and of one that has all but left it."""
every_edge = pytest.mark.parametrize("turns", range(4))


def turned(points, turns):
    for _ in range(turns):
        points = [(1 - y, x) for x, y in points]
    return points


def count(points, waypoints, turns=0, centre=False):
    """Walks a box's centre through the waypoints, with a crash at every step, and returns what is counted."""
    points = turned(points, turns)
    shapes = Shapes({"a": tuple(points)}) if len(points) == 2 else Shapes(zones={"a": Zone(points)})
    waypoints = turned(waypoints, turns)
    path = np.concatenate([np.linspace(*leg, 8) for leg in itertools.pairwise(waypoints)])
    counts, saved, events = Counts(), CounterState(), []
    for frame, place in enumerate(path):
        counter = Counter(shapes, counts, {1: "car"}, saved, centre)
        events += counter.observe(np.array([1]), np.array([[*place, SIZE, SIZE]]), 1.0, frame / 10)
        saved = msgspec.json.decode(msgspec.json.encode(counter.save()), type=CounterState)
    return [each.direction or each.type for each in events + counter.end(1)]


@every_edge
@pytest.mark.parametrize("top", [(0.5, 0.2), (0.2, 0.2), (0.05, 0.9)], ids=["upright", "slanted", "shallow"])
@pytest.mark.parametrize("centre", [False, True])
def test_a_line_that_ends_just_short_of_an_edge_reaches_it(turns, top, centre):
    along_the_edge = [(0.7, OUT_OF_VIEW), (0.3, OUT_OF_VIEW)]
    assert count([top, (0.5, 0.98)], along_the_edge, turns, centre) == ["in"]
    assert count([(0.5, 0.98), top], along_the_edge, turns, centre) == ["out"]
    assert count([top, (0.5, 0.93)], along_the_edge, turns, centre) == []


@every_edge
@pytest.mark.parametrize(("bottom", "expected"), [(0.98, ["zone_entered", "zone_left"]), (0.93, [])])
def test_a_zone_that_is_drawn_nearly_to_an_edge_reaches_it(turns, bottom, expected):
    zone = [(0.4, 0.6), (0.6, 0.6), (0.65, bottom + 0.01), (0.35, bottom)]
    assert count(zone, [(0.9, OUT_OF_VIEW), (0.1, OUT_OF_VIEW)], turns, centre=True) == expected


@every_edge
def test_a_zone_may_be_a_strip_along_an_edge_or_fill_a_corner(turns):
    strip = [(0.3, 0.975), (0.7, 0.975), (0.7, 0.99), (0.3, 0.99)]
    corner = [(0.6, 0.6), (0.98, 0.6), (0.98, 0.98), (0.6, 0.98)]
    assert count(strip, [(0.5, OUT_OF_VIEW), (0.5, IN_VIEW)], turns, True) == ["zone_entered", "zone_left"]
    assert count(strip, [(0.5, 0.8), (0.5, IN_VIEW)], turns, True) == []
    assert count(corner, [(OUT_OF_VIEW, OUT_OF_VIEW)] * 2, turns, True) == ["zone_entered", "zone_left"]


@every_edge
@pytest.mark.parametrize("height", [1, 0.98])
@pytest.mark.parametrize(
    ("waypoints", "expected"),
    [
        ([(0.5, OUT_OF_VIEW), (0.5, IN_VIEW)], ["out"]),
        ([(0.5, 0.88), (0.5, IN_VIEW)], ["out"]),
        ([(0.5, IN_VIEW), (0.5, OUT_OF_VIEW)], ["in"]),
        ([(0.5, OUT_OF_VIEW), (0.5, IN_VIEW), (0.5, 1), (0.5, IN_VIEW), (0.5, 1)], ["out", "in"]),
        ([(0.5, IN_VIEW), (0.5, 1), (0.5, IN_VIEW)], []),
        ([(0.5, 1), (0.5, 0.94), (0.5, 1), (0.5, 0.94), (0.5, 1)], []),
        ([(0.5, 0.9), (0.65, 0.89)], []),
        ([(0.1, 1), (0.1, IN_VIEW), (0.9, 1)], []),
        ([(0.1, 1), (0.5, 1)], []),
    ],
    ids=["arrives", "seen late", "leaves", "both", "turns back", "hovers", "passes", "beside it", "slides"],
)
def test_a_line_along_an_edge_counts_arrivals_and_departures(turns, height, waypoints, expected):
    assert count([(0.3, height), (0.7, height)], waypoints, turns) == expected


@given(st.lists(st.tuples(st.floats(0.05, 0.95), st.floats(0, OUT_OF_VIEW)), min_size=1, max_size=4))
def test_nothing_gets_round_a_line_from_edge_to_edge(waypoints):
    counted = count([(0.4, 0.02), (0.6, 0.975)], [(0.9, 0.5), *waypoints, (0.1, 0.5)])
    assert counted.count("in") - counted.count("out") == 1
