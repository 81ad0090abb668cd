"""Learns the places that keep changing while nothing travels through them, such as a clock or a bush."""

import math
from collections.abc import Sequence

import numpy as np

from tracklane.engines.manifest import Box, Size
from tracklane.pipeline.video.far.blobs import area_of

_GRID = Size(32, 32)
_RESTLESS_SECONDS = 2.5
_DECAY_SECONDS = 60.0
"""The time constant with which a restless place is forgotten."""


class RestlessMap:
    """For each cell of a coarse grid, how long it has lately changed in vain."""

    def __init__(self, cells: Sequence[int] = ()) -> None:
        """`cells` are the restless ones, as an earlier instance gave them."""
        self._seconds = np.zeros(_GRID)
        self._seconds.put(cells, 2 * _RESTLESS_SECONDS, mode="clip")

    def cells(self) -> tuple[int, ...]:
        """Returns the flat indices of the restless cells."""
        return tuple(np.flatnonzero(self._seconds >= _RESTLESS_SECONDS).tolist())

    def covers(self, box: Box) -> bool:
        """Returns whether most of a box, in fractions of the picture, is restless."""
        return bool((self._seconds[area_of(box, _GRID)] >= _RESTLESS_SECONDS).mean() >= 0.5)

    def add(self, box: Box, seconds: float) -> None:
        """Makes a box more restless by `seconds`, or calmer if they are negative."""
        where = area_of(box, _GRID)
        self._seconds[where] = np.maximum(self._seconds[where] + seconds, 0)

    def update(self, boxes: Sequence[Box], seconds: float) -> None:
        """Records that over the last `seconds` these boxes changed, with no traveller in them."""
        changed = np.zeros(_GRID, bool)
        for box in boxes:
            changed[area_of(box, _GRID)] = True
        self._seconds *= math.exp(-seconds / _DECAY_SECONDS)
        self._seconds[changed] += min(seconds, 1.0)
