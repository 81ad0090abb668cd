"""Chooses the few detections of each track from which its crops are cut."""

import numpy as np
from msgspec import Struct

from tracklane.engines.boxes import Floats, area, shared_area
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.crops import Candidate

MAX_CROPS = 8
_VOTES = 3
"""How many crops a track gets even if none is better than its first, so that one mistake is outvoted."""
_VOTE_SECONDS = 1.0
"""The least time between such crops, so that they differ."""
_MUCH_BETTER = 1.6
_ABOUT_AS_GOOD = 0.8
_ENOUGH_PIXELS = 256
"""A crop with this side, as the root of its area, shows a model all that a larger one would."""
_EDGE = 0.004
"""A box this near to the picture's edge, as a share of the picture, is taken to be cut off by it."""
_CUT_OFF = 0.4
_LEAST_QUALITY = 0.01


class TrackCrops(Struct, array_like=True):
    """The crops that have been chosen for one track."""

    count: int = 0
    best: float = 0.0
    """The highest quality among them."""
    pts: float = 0.0
    """When the newest was chosen."""
    previous: Candidate | None = None
    """The track's last detection, if it was passed over."""

    def choose(self, candidate: Candidate, pts: float) -> list[Candidate]:
        """Takes the track's next detection. Returns the candidates for a crop, or none if none is due.

        The detection before is offered too if it was about as good, since it may be the sharper.
        """
        previous, self.previous = self.previous, candidate
        is_better = candidate.quality > _MUCH_BETTER * self.best
        is_vote = self.count < _VOTES and pts - self.pts >= _VOTE_SECONDS
        if self.count >= MAX_CROPS or not (is_better or (is_vote and _is_near(candidate, self.best))):
            return []
        self.count += 1
        self.best, self.pts, self.previous = max(self.best, candidate.quality), pts, None
        return [previous, candidate] if previous and _is_near(previous, candidate.quality) else [candidate]

    def withdraw(self) -> None:
        """Takes back a crop that came to nothing, so that the next good detection replaces it."""
        self.count = max(self.count - 1, 0)
        self.best = self.best / _MUCH_BETTER**2 if self.count else 0.0


def _is_near(candidate: Candidate, quality: float) -> bool:
    return candidate.quality >= _ABOUT_AS_GOOD * quality


def qualities(boxes: Floats, scores: Floats, size: Size) -> Floats:
    """Returns how large, whole, unhidden and certain each of a frame's objects is, (N,) and above 0.

    `boxes` are (N, 4) corners, as fractions of a picture of `size`. An object hides another if it reaches
    further down the picture, which from any camera above the ground means that it is nearer.
    """
    areas = np.maximum(area(boxes), 1e-12)
    pixels = np.minimum(np.sqrt(areas * size.height * size.width), _ENOUGH_PIXELS)
    is_cut_off = (boxes[:, :2] < _EDGE).any(axis=1) | (boxes[:, 2:] > 1 - _EDGE).any(axis=1)
    is_in_front = boxes[None, :, 3] > boxes[:, None, 3]
    hidden = (shared_area(boxes[:, None], boxes) * is_in_front).sum(axis=1) / areas
    quality: Floats = pixels * np.where(is_cut_off, _CUT_OFF, 1) * np.clip(1 - hidden, 0.2, 1) ** 2 * scores
    return np.maximum(quality.round(2), _LEAST_QUALITY)
