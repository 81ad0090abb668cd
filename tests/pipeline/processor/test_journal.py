"""The seconds that count as watched, and the paths of tracks."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.motion import STILL
from tracklane.pipeline.domain.paths import unpack_path
from tracklane.pipeline.domain.stage_messages import FrameMeta, PackedMotion
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.processor.result_builder import ResultBuilder
from tracklane.pipeline.processor.trails import Trails


def meta(number, pts, time=None):
    return FrameMeta(number, pts, pts if time is None else time, Size(1000, 1000), PackedMotion.pack(STILL))


def watched(steps, crashes=()):
    """Returns the joined spans of some steps: a `pts`, a `pts` and a `time`, "offline" or "degraded"."""
    output, spans, degraded = ResultBuilder("c", status := Status(added=1, run="r", live=True)), [], False
    for number, step in enumerate([*steps, "offline"]):
        if step == "offline":
            output.set_state(State.OFFLINE, "gone")
        elif step != "degraded":
            output.begin_frame(meta(number, *np.atleast_1d(step).tolist()), "slow" if degraded else "")
        degraded = step == "degraded"
        if number % 7 == 0:
            output.coverage.cut()
        for start, end in output.coverage.spans:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
        output.clear()
        if number in crashes:
            output = ResultBuilder("c", status := Status.from_json(status.to_json()))
    return [(round(start, 2), round(end, 2)) for start, end in spans]


def seconds(start, end, rate=10):
    return np.arange(start * rate, end * rate) / rate


@given(st.sets(st.integers(0, 60)))
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (seconds(0, 5), [(0, 5)]),
        (seconds(0, 100, rate=0.1), [(0, 100)]),
        ([*seconds(0, 2), *seconds(2.5, 5)], [(0, 5)]),
        ([*seconds(0, 2), *seconds(4, 5)], [(0, 2), (4, 5)]),
        ([*seconds(0, 2), "offline", *seconds(2.5, 5)], [(0, 2), (2.5, 5)]),
        ([*seconds(0, 2), "degraded", *seconds(2, 5)], [(0, 2), (2.1, 5)]),
        ([*seconds(0, 2), *((pts, pts + 900) for pts in seconds(2, 5))], [(0, 2), (902, 905)]),
    ],
    ids=["whole", "slow", "hiccup", "gap", "offline", "degraded", "clock set"],
)
def test_watched_seconds_whatever_the_crashes(steps, expected, crashes):
    assert watched(list(steps), crashes) == expected


def test_a_camera_that_slows_down_is_soon_watched_again():
    *_, (start, end) = watched([*seconds(0, 2), *seconds(2, 62, rate=0.2)])
    assert start <= 12 and end == 62


def path_of(place, frames, crashes=()):
    trails = Trails([], centre=False)
    for number in range(frames):
        x, y = (1000 * each for each in place(number / 25))
        trails.add([TrackedObject(5, "a", 1, [x - 20, y - 90, x + 20, y])], meta(number, number / 25))
        if number in crashes:
            trails = Trails(trails.save(), centre=False)
    path = trails.end(5)
    assert trails.save() == []
    return unpack_path(path.points, path.start, path.end)


def test_a_straight_walk_is_two_points_and_a_corner_is_kept():
    assert np.allclose(
        path_of(lambda t: (0.1 + t / 10, 0.5), 126), [(0, 0.1, 0.5), (5, 0.6, 0.5)], atol=0.003
    )
    corner = path_of(lambda t: (0.1 + min(t, 4) / 10, 0.2 + max(t - 4, 0) / 10), 201)
    assert len(corner) <= 4 and min(math.dist(point[1:], (0.5, 0.2)) for point in corner) < 0.03


@given(st.integers(50, 1500), st.sets(st.integers(0, 1500), max_size=5))
def test_a_path_stays_short_and_near_the_truth(frames, crashes):
    def circle(t):
        return 0.5 + 0.3 * math.cos(t / 10), 0.5 + 0.3 * math.sin(t / 10)

    times, xs, ys = zip(*path_of(circle, frames, crashes), strict=True)
    assert len(times) <= 12 and all(before < after for before, after in pairwise(times))
    for t in np.linspace(0, times[-1], 30):
        assert math.dist(circle(t), (np.interp(t, times, xs), np.interp(t, times, ys))) < 0.05
