"""The measure of how alike two runs of a detector are."""

import numpy as np
import pytest

from tracklane.engines.agreement import agreement


def candidates(seed, spread=1.0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 600, (100, 2))
    scores = 0.5 + spread * random.uniform(-0.5, 0.5, 100)
    return np.column_stack([corners, corners + 50, scores, random.integers(0, 9, 100)]).astype(np.float32)


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_order_does_not_count_but_places_do_however_low_the_scores(scale):
    rows = candidates(0) * np.float32([1, 1, 1, 1, scale, 1])
    assert agreement([rows[::-1]], [rows], 0.2) == pytest.approx(1)
    assert 0.8 < agreement([rows + np.float32([5, 0, 0, 0, 0, 0])], [rows], 0.2) < 0.95


@pytest.mark.parametrize(
    "change", [[40, 40, 40, 40, 0, 0], [0, 0, 0, 0, -0.5, 0], [0, 0, 0, 0, 0, 9], np.nan]
)
def test_wrong_boxes_scores_and_classes_are_noticed(change):
    assert agreement([candidates(0) + np.float32(change)], [candidates(0)], 0.2) < 0.6


def test_among_tied_scores_only_the_scores_count():
    found, expected = candidates(0, 1e-5), candidates(1, 1e-5)
    assert agreement([found], [expected], 0.2) > 0.999
    assert agreement([found * np.float32([1, 1, 1, 1, 0.2, 1])], [expected], 0.2) < 0.7


def test_boxes_count_in_an_output_that_is_filled_up_with_zeros():
    rows = np.vstack([candidates(0)[:3], np.zeros((97, 6), np.float32)])
    assert agreement([rows + np.float32([40, 40, 40, 40, 0, 0])], [rows], 0.2) < 0.1
