"""The motion field of one frame: how each part of the picture moved since the frame before."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Size

STEPS_PER_PICTURE = 16384
"""The fixed-point scale of displacements: steps per picture width or height. One is 1/8 pixel at 1080p."""
UNKNOWN = int(np.iinfo(np.int16).max)
"""The sentinel displacement of a cell whose content has no match in the frame before."""
_MACROBLOCK_PIXELS = 16
_MAX_CELLS = 64
"""The limit on the number of cells along the picture's longer side."""
DETAIL_FACTOR = 4
"""How many cells of a `Detail` lie along each side of an ordinary cell."""


class Detail(NamedTuple):
    """Finer motion for a part of the picture, where objects are too small for the ordinary cells."""

    row: int
    column: int
    """With `row`, where its top left cell is, on a grid `DETAIL_FACTOR` times as fine as the field's."""
    field: "MotionField"
    """Its displacements are in steps of the whole picture."""


@dataclass(frozen=True)
class MotionField:
    """Coarse optical flow, on an even grid over the upright picture."""

    cells: NDArray[np.int16]
    """(rows, columns, 2), contiguous: the x and y displacement of what arrived in each cell, or `UNKNOWN`."""
    details: tuple[Detail, ...] = ()

    @property
    def is_still(self) -> bool:
        """Whether the field is `STILL`, or a copy of it."""
        return self.cells.size == 2 and not self.cells.any()

    @property
    def unexplained(self) -> float:
        """The share of the picture that is `UNKNOWN`."""
        return np.count_nonzero(self.cells == UNKNOWN) / self.cells.size

    def flattened(self) -> "MotionField":
        """Returns the field without separate details: if it has any, all of it is on their finer grid."""
        if not self.details:
            return self
        # As one int32, a cell's x and y are repeated in a single step.
        cells = self.cells.view(np.int32).repeat(DETAIL_FACTOR, 1).repeat(DETAIL_FACTOR, 0).view(np.int16)
        for row, column, part in self.details:
            rows, columns, _ = part.cells.shape
            cells[row : row + rows, column : column + columns] = part.cells
        return MotionField(cells)


STILL = MotionField(np.zeros((1, 1, 2), np.int16))
"""The field of a frame in which nothing at all has changed: a single cell, without motion."""


def grid_for(picture: Size, fine: bool = False) -> tuple[Size, int]:
    """Returns the rows and columns of a picture's motion field, and how many macroblocks wide a cell is.

    That is one if `fine`.
    """
    blocks_per_cell = 1 if fine else math.ceil(max(picture) / _MACROBLOCK_PIXELS / _MAX_CELLS)
    rows, columns = (math.ceil(side / _MACROBLOCK_PIXELS / blocks_per_cell) for side in picture)
    return Size(rows, columns), blocks_per_cell
