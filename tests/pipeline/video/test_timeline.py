"""Frame times rise whatever the timestamps, and the frame rate limit is met."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.timeline import FrameRateLimiter, Timeline

STEADY = [n / 25 for n in range(60)]


def times(stamps, elapsed=None, may_jump=False):
    timeline = Timeline()
    timeline.restart(25, may_jump)
    return [timeline.advance(stamp, elapsed) for stamp in stamps]


@given(
    st.lists(st.none() | st.integers(-1000, 1000).map(lambda ticks: ticks / 10), min_size=2),
    st.none() | st.floats(0, 9),
)
def test_time_rises_whatever_the_timestamps(stamps, elapsed):
    found = times(stamps, elapsed)
    assert found[0] == 0 and all(earlier < later for earlier, later in pairwise(found))


@pytest.mark.parametrize("elapsed", [None, 1 / 25])
@pytest.mark.parametrize(
    "stamp",
    [
        lambda n: None,
        lambda n: None if n % 3 else n / 25,
        lambda n: 7,
        lambda n: n // 2 * 2 / 25,
        lambda n: n // 25,
        lambda n: n / 25 - (500 if n > 20 else 0),
        lambda n: n / 25 + (500 if n > 20 else 0),
        lambda n: n / 25 + (500 if n == 20 else 0),
        lambda n: (n ^ 1 if 10 <= n < 20 else n) / 25,
    ],
    ids=[
        "missing",
        "some missing",
        "stuck",
        "pairs",
        "whole seconds",
        "back",
        "forth",
        "one wild",
        "swapped",
    ],
)
def test_bad_timestamps_do_not_bend_time(stamp, elapsed):
    found = times(map(stamp, range(60)), elapsed, may_jump=True)
    assert found == pytest.approx(STEADY, abs=0.09) and found[-1] == pytest.approx(STEADY[-1])


def test_a_varying_rate_and_a_recordings_real_gaps_are_kept():
    stamps = [0, 0.04, 0.05, 1, 1.5, 3600, 3600.04]
    assert times(stamps) == pytest.approx(stamps)


@given(st.floats(0.5, 40), st.sampled_from([10, 25, 30]), st.integers(0, 9))
def test_max_fps_is_met_despite_jitter(max_fps, rate, seed):
    limiter, jitter = FrameRateLimiter(max_fps), np.random.default_rng(seed).uniform(0, 0.008, 20 * rate)
    kept = [
        limiter.keep(Frame(None, n / rate + late, first=n == 1, reordered=False))
        for n, late in enumerate(jitter)
    ]
    frames = [frame for frame in kept if frame]
    assert len(frames) == pytest.approx(20 * min(max_fps, rate), rel=0.05, abs=1)
    assert len(frames) <= 20 * max_fps + 1 and sum(frame.first for frame in frames) == 1
    assert all(frame.reordered == (before is None) for before, frame in pairwise(kept) if frame)
