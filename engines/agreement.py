"""Measures how alike the raw outputs of two runs of a model are."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Task

Candidates = NDArray[np.float32]
"""One picture's output of a bundle's graph, (N, 6): corners in pixels, score and class index."""
Outputs = Iterable[NDArray[np.float32]]
"""The output of a bundle's graph for each of several pictures."""

_COMPARED = 30
"""How many of each run's best candidates are looked for in the other run."""
_SLACK_PIXELS = 4
"""Added to a box's sides, so that a tiny box is not judged by a fraction of a pixel."""
_TIED_LOGITS = 1e-3
"""Scores count as tied when their logits are typically closer than this."""


def agreement_measure(task: Task, weak: float) -> Callable[[Outputs, Outputs], float]:
    """Returns the function that scores a task's outputs against the expected ones, from 0 to 1.

    `weak` is as for `agreement`, which is the measure for detectors.
    """
    if task == "detector":
        return functools.partial(agreement, weak=weak)
    return functools.partial(_row_agreement, order=1 if task == "classifier" else 2)


def _row_agreement(found: Outputs, expected: Outputs, order: int) -> float:
    """Returns 1 less the mean distance between rows of length 1, in the norm of this `order`.

    Rows with nothing in common score 0. For probabilities, whose order is 1, the distance is their total
    variation: the share of the probability that has moved to other labels. For embeddings it is Euclidean,
    since cosines crowd near 1: a cosine of 0.99 scores 0.9.
    """
    differences = np.array([actual - reference for actual, reference in zip(found, expected, strict=True)])
    if not np.isfinite(differences).all():
        return 0.0
    distances = np.linalg.norm(differences, order, axis=1) / 2 ** (1 / order)
    return float((1 - distances).clip(0).mean())


def agreement(found: Iterable[Candidates], expected: Iterable[Candidates], weak: float) -> float:
    """Returns a similarity, from 0 to 1, between the top-scoring boxes of two runs of a detector.

    Each run's best candidates are matched to the most similar in the other run, and weighted by score.
    `found` and `expected` hold one array for each picture. The best candidates are compared however low they
    score, so pictures without a known object still test something. Classes must match only for scores of at
    least `weak`, since below it the best class is a matter of chance.
    """
    matched = total = 0.0
    for actual, reference in zip(found, expected, strict=True):
        if not (np.isfinite(actual[:, 4]).all() and np.isfinite(reference[:, 4]).all()):
            return 0.0
        tied = _is_tied(reference[:, 4])
        for rows, others in ((actual, reference), (reference, actual)):
            best = rows[np.argsort(-rows[:, 4])[:_COMPARED], None]
            sides = np.tile(np.abs(best[..., 2:4] - best[..., :2]), 2) + _SLACK_PIXELS
            # For small differences, this is the IoU.
            closeness = 1 - (np.abs(best[..., :4] - others[:, :4]) / sides).sum(axis=-1)
            likeness = (1 - np.abs(best[..., 4] - others[:, 4])).clip(0)
            if not tied:
                likeness *= np.nan_to_num(closeness).clip(0)
                class_fits = (best[..., 5] == others[:, 5]) | (best[..., 4] < weak)
                likeness = np.where(class_fits, likeness, 0)
            weights = best[:, 0, 4].astype(np.float64) ** 2 + 1e-9
            matched += float(weights @ likeness.max(axis=1))
            total += float(weights.sum())
    return matched / total


def _is_tied(scores: NDArray[np.float32]) -> bool:
    """Returns whether the best scores are all alike, as an untrained model's are.

    Rounding then decides which boxes come first, so only the scores can be compared.
    """
    best = np.sort(scores)[-_COMPARED:].astype(np.float64).clip(1e-30, 1 - 1e-9)
    best = best[best > best[-1] / 10]  # Rows of zeros that fill up an output are no tie.
    return len(best) > 4 and bool(np.median(np.diff(np.log(best / (1 - best)))) < _TIED_LOGITS)
