"""Sorts vectors into groups by their likeness."""

import cv2
import numpy as np

from tracklane.engines.appearance import Vector

_ITERATIONS = 30
_ATTEMPTS = 5


def group_by_likeness(vectors: Vector, count: int) -> list[list[int]]:
    """Returns the row numbers of up to `count` groups, the largest first. It is seeded k-means."""
    # With more groups than distinct vectors, k-means would part those that are the same.
    count = min(count, len(np.unique(vectors, axis=0)))
    if count == 1:
        return [list(range(len(vectors)))]
    cv2.setRNGSeed(0)
    stop = (cv2.TERM_CRITERIA_MAX_ITER, _ITERATIONS, 0.0)
    labels = np.zeros((len(vectors), 1), np.int32)
    found = cv2.kmeans(vectors, count, labels, stop, _ATTEMPTS, cv2.KMEANS_PP_CENTERS)[1].ravel()
    return sorted(
        (np.flatnonzero(found == label).tolist() for label in np.unique(found)), key=len, reverse=True
    )
