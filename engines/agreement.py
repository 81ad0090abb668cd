"""How alike two runs of a detector are."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Candidates = NDArray[np.float32]
"""One picture's rows of a bundle's output."""

_COMPARED = 30
_SLACK_PIXELS = 4
_TIED_LOGITS = 1e-3


def agreement(found: Iterable[Candidates], expected: Iterable[Candidates], weak: float) -> float:
    """From 0 to 1: how closely each run's best candidates occur in the other, weighted by their scores.

    The best are compared however low they score, so pictures without a known object still test something.
    Classes count from the score `weak` on. Below it the best class is a toss-up.
    """
    matched = total = 0.0
    for pair in zip(found, expected, strict=True):
        if not all(np.isfinite(rows[:, 4]).all() for rows in pair):
            return 0.0
        tied = _is_tied(pair[1][:, 4])
        for rows, others in (pair, pair[::-1]):
            best = rows[np.argsort(-rows[:, 4])[:_COMPARED], None]
            sides = np.tile(np.abs(best[..., 2:4] - best[..., :2]), 2) + _SLACK_PIXELS
            # For small differences, this is the IoU.
            closeness = 1 - (np.abs(best[..., :4] - others[:, :4]) / sides).sum(axis=-1)
            likeness = (1 - np.abs(best[..., 4] - others[:, 4])).clip(0)
            if not tied:
                likeness *= np.nan_to_num(closeness).clip(0)
                likeness *= (best[..., 5] == others[:, 5]) | (best[..., 4] < weak)
            weights = best[:, 0, 4].astype(np.float64) ** 2 + 1e-9
            matched += float(weights @ likeness.max(axis=1))
            total += float(weights.sum())
    return matched / total


def _is_tied(scores: NDArray[np.float32]) -> bool:
    """Where the best scores are all alike, as an untrained model's are, rounding decides whose they are."""
    best = np.sort(scores)[-_COMPARED:].astype(np.float64).clip(1e-30, 1 - 1e-9)
    best = best[best > best[-1] / 10]  # Rows of zeros that fill up an output are no tie.
    return len(best) > 4 and bool(np.median(np.diff(np.log(best / (1 - best)))) < _TIED_LOGITS)
