"""Compares two sets of detections of one picture."""

import numpy as np

from tracklane.engines.boxes import iou


def assert_agree(found, reference, sure, min_iou, score_margin):
    """Asserts that each detection of either set that scores at least `sure` is in the other too."""
    assert (reference.scores >= sure).any()
    for first, second in ((found, reference), (reference, found)):
        first = first[first.scores >= sure]
        overlap = np.where(first.labels[:, None] == second.labels, iou(first.boxes, second.boxes), 0)
        assert (overlap.max(axis=1, initial=0) > min_iou).all(), overlap.max(axis=1)
        assert (abs(second.scores[overlap.argmax(axis=1)] - first.scores) < score_margin).all()
