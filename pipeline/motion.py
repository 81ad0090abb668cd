"""The motion summary of one frame: how each part of the picture moved since the frame before."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from engines.boxes import Floats

STEPS_PER_PICTURE = 16384
"""Displacements are whole numbers of these steps: about an eighth of a pixel at 1080p."""
UNKNOWN = np.iinfo(np.int16).max

# Where a box is sampled, as fractions of its size from its centre: the upper middle, which on a person
# is the trunk, and on anything is rarely background.
_SAMPLES = np.stack(np.meshgrid(np.linspace(-0.25, 0.25, 5), np.linspace(-0.35, 0.15, 5)), -1).reshape(-1, 2)
_LEAST_KNOWN_SAMPLES = 5


@dataclass(frozen=True)
class MotionField:
    cells: NDArray[np.int16]
    """(rows, columns, 2): x and y displacement on an even grid over the upright picture, or `UNKNOWN`."""

    def under(self, boxes: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """The median displacement (N, 2) in each centred box, and whether enough of the box has any.

        Boxes and displacements are fractions of the picture.
        """
        rows, columns, _ = self.cells.shape
        points = boxes[:, None, :2] + boxes[:, None, 2:] * _SAMPLES
        cells = np.minimum(np.maximum(points * (columns, rows), 0), (columns - 1, rows - 1)).astype(np.intp)
        samples = np.sort(self.cells[cells[..., 1], cells[..., 0]], axis=1)  # Unknown ones go last.
        known = (samples[..., 0] != UNKNOWN).sum(axis=1)
        return samples[np.arange(len(boxes)), known // 2] / STEPS_PER_PICTURE, known >= _LEAST_KNOWN_SAMPLES

    @cached_property
    def camera(self) -> Floats:
        """The displacement (2,) of the picture as a whole."""
        samples = np.sort(self.cells[1::4, 1::4].reshape(-1, 2), axis=0)
        known = np.count_nonzero(samples[:, 0] != UNKNOWN)
        return samples[known // 2] / STEPS_PER_PICTURE if known else np.zeros(2)
