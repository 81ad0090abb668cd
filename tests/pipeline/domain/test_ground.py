"""The checks of a ground calibration, and the homography that is fitted to it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.ground import Ground

POINTS = ((0.1, 0.9), (0.9, 0.9), (0.7, 0.4), (0.3, 0.4))
METRES = ((0, 0), (14, 0), (14, 40), (0, 40))
MIDDLE = (0.5, 0.9 - 0.5 * 2 / 3)
"""Where the diagonals cross."""


def on_ground(ground, point):
    x, y, w = ground.homography() @ (*point, 1)
    return x / w, y / w


@given(st.floats(0, 7), st.sampled_from([-1, 1]), st.floats(0, 6e6), st.booleans())
def test_the_metres_may_have_any_origin_and_axes(angle, mirror, origin, spare):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [mirror, 1]
    metres = tuple(map(tuple, np.array([*METRES, (7, 20)]) @ turn + origin))
    count = 4 + spare
    ground = Ground((*POINTS, MIDDLE)[:count], metres[:count]).checked()
    assert on_ground(ground, MIDDLE) == pytest.approx(metres[4], abs=1e-4)


def test_spare_points_may_be_in_line_and_a_little_out():
    ground = Ground((*POINTS, (0.5, 0.903)), (*METRES, (7, 0.1))).checked()
    assert on_ground(ground, MIDDLE) == pytest.approx((7, 20), abs=0.3)


@pytest.mark.parametrize(
    ("points", "metres", "reason"),
    [
        (POINTS[:3], METRES[:3], "4 to 20 points, and not 3"),
        (POINTS, METRES[:3], "4 points but 3 positions"),
        (POINTS, ((0, 0), (14, 0), (0, 40), (14, 40)), "crossed"),
        (POINTS, ((0, 0), (14, 0), (14, 40), (14, 40)), "`metres` of `ground` are the same"),
        (POINTS, ((0, 0), (14, 0), (28, 0), (0, 40)), "`metres` of `ground` lie on one line"),
        (((0.1, 0.9), (0.5, 0.901), (0.9, 0.9), (0.3, 0.4)), METRES, "`points` of `ground` lie on one line"),
        ((*POINTS, MIDDLE), (*METRES, (7, 8)), "do not fit one flat surface"),
    ],
)
def test_points_that_no_camera_could_see_are_refused(points, metres, reason):
    with pytest.raises(UserError, match=reason):
        Ground(points, metres).checked()
