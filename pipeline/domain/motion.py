"""The motion summary of one frame: how each part of the picture moved since the frame before."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Size

STEPS_PER_PICTURE = 16384
"""Displacements are whole numbers of these steps: about an eighth of a pixel at 1080p."""
UNKNOWN = int(np.iinfo(np.int16).max)
_MACROBLOCK = 16
_MAX_CELLS = 64
"""Along the longer side."""


@dataclass(frozen=True)
class MotionField:
    cells: NDArray[np.int16]
    """(rows, columns, 2), contiguous: on an even grid over the upright picture, the x and y displacement of
    what has arrived in each cell. `UNKNOWN` where nothing in the frame before explains it."""

    @property
    def unexplained(self) -> float:
        """The share of the picture that is `UNKNOWN`."""
        return np.count_nonzero(self.cells == UNKNOWN) / self.cells.size


def grid_for(picture: Size) -> tuple[Size, int]:
    """The rows and columns of a picture's field, and how many macroblocks wide a cell is."""
    span = math.ceil(max(picture) / _MACROBLOCK / _MAX_CELLS)
    return Size(*(math.ceil(side / _MACROBLOCK / span) for side in picture)), span
