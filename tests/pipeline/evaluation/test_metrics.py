"""HOTA and IDF1, on cases that can be worked by hand and against figures from TrackEval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hota import ground_truth
from tracklane.pipeline.evaluation.metrics import score_tracks


def walkers(seed, people=6, frames=40):
    """Returns MOT16 labels of people whose paths cross, and rough tracks of them with gaps and changes of ID.

    The last two are a reflection and a pillar, which are not scored.
    """
    random = np.random.RandomState(seed)  # Unlike a Generator's, its numbers are the same in every NumPy.
    frame, person = (each.ravel() for each in np.mgrid[1 : frames + 1, 1 : people + 1])
    left = random.uniform(0, 200, people)[person - 1] + random.uniform(-4, 4, people)[person - 1] * frame
    kind = np.array([1] * (people - 2) + [12, 9])[person - 1]
    boxes = np.column_stack([left, 5 * person, np.tile([40, 100], (len(frame), 1))])
    labels = np.column_stack([frame, person, boxes, kind == 1, kind, np.ones(len(frame))])
    ids = person + 10 * ((frame + 5 * person) // 25)
    tracks = np.column_stack([frame, ids, boxes + random.normal(0, 4, boxes.shape)])
    return labels, tracks[random.uniform(size=len(tracks)) > 0.2]


def score(labels, tracks):
    return score_tracks((ground_truth(labels), tracks))


@pytest.mark.parametrize(
    ("columns", "hota", "idf1"), [(9, 0.397579, 0.470588), (7, 0.374624, 0.435028)], ids=["MOT16", "MOT15"]
)
def test_the_figures_are_those_of_trackeval(columns, hota, idf1):
    """They are from TrackEval 1.3.0, through `benchmarks/hota.py`. Only MOT16 forgives the reflection."""
    labels, tracks = walkers(0)
    scores = score(labels[:, :columns], tracks)
    assert (scores.hota, scores.idf1) == pytest.approx((hota, idf1), abs=1e-6)


def test_a_change_of_id_halfway_halves_the_association():
    labels = np.array([[frame, 1, 0, 0, 10, 10, 1] for frame in range(1, 11)], float)
    tracks = labels.copy()
    tracks[5:, 1] = 2
    scores = score(labels, tracks)
    assert (scores.deta, scores.assa, scores.hota, scores.idf1) == pytest.approx((1, 0.5, 0.5**0.5, 0.5))
    assert (scores.labelled_ids, scores.found_ids) == (1, 2)


def test_no_tracks_score_nothing():
    labels, tracks = walkers(0)
    scores = score(labels, tracks[:0])
    assert (scores.hota, scores.idf1, scores.labelled_ids, scores.found_ids) == (0, 0, 4, 0)


@given(st.integers(0, 1000))
def test_neither_the_order_of_rows_nor_the_values_of_ids_matter(seed):
    labels, tracks = walkers(seed, frames=8)
    renamed = tracks[::-1].copy()
    renamed[:, 1] = 10**15 - renamed[:, 1]
    first, second = score(labels, tracks), score(labels[::-1], renamed)
    assert (second.hota, second.idf1) == pytest.approx((first.hota, first.idf1))
