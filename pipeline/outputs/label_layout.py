"""Finds places for a picture's labels where they cover neither the objects nor each other."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracklane.engines.manifest import Size

_CELLS_PER_LABEL = 4
"""A label is this many cells of the grid high."""
_FREE, _LARGE_OBJECT, _TAKEN = range(3)
_LARGE_OBJECT_LABELS = 120
"""A box with the area of this many squares of a label's height loses little if a short label lies on it."""
_GAPS = (1, 2, 4)
"""The distances from its box at which a label is tried if it cannot touch it, in label heights."""
_SIDES = 8

Corners = Sequence[float]
"""Left, top, right and bottom, in pixels."""


class Place(NamedTuple):
    """Where a label goes."""

    left: int
    top: int
    wording: int
    """Which of the label's wordings fits there."""
    side: int
    """Which of the places around the box it is. Trying it first in the next frame keeps the label still."""
    detached: bool
    """Whether it is away from its box, and needs a line to it."""


class LabelLayout:
    """The free space of one picture, on a coarse grid. Earlier labels get the better places."""

    def __init__(self, size: Size, label_height: int, boxes: Sequence[Corners]) -> None:
        """`size` is the picture's, and `boxes` are the objects to keep clear of."""
        self._cell = math.ceil(label_height / _CELLS_PER_LABEL)
        self._height = math.ceil(label_height / self._cell)
        self._grid = np.zeros((size.height // self._cell, size.width // self._cell), np.uint8)
        regions = [
            self._grid[top:bottom, left:right] for left, top, right, bottom in map(self._cells_of, boxes)
        ]
        for region in sorted(regions, key=np.size, reverse=True):  # A small object may be before a large one.
            region[:] = _LARGE_OBJECT if region.size >= _LARGE_OBJECT_LABELS * self._height**2 else _TAKEN

    def place(self, box: Corners, widths: Sequence[int], last_side: int = 0) -> Place | None:
        """Reserves a place for a box's label, or returns None if there is no room for it.

        `widths` are those of its wordings in pixels, longest first. A shorter wording beside the box beats
        the shortest at a distance, and that beats one on a large object.
        """
        cells = self._cells_of(box)
        rows, columns = self._grid.shape
        sides = last_side, *(side for side in range(_SIDES) if side != last_side)
        for wording, gap, allowed in _attempts(len(widths)):
            width = math.ceil(widths[wording] / self._cell)
            corners = _around(cells, width, self._height, gap * self._height)
            for side in sides:
                left, top = corners[side]
                left, top = max(0, min(left, columns - width)), max(0, min(top, rows - self._height))
                patch = self._grid[top : top + self._height, left : left + width]
                content = patch.tobytes()  # Searching a few bytes is several times faster than NumPy's `max`.
                if _TAKEN not in content and (allowed == _LARGE_OBJECT or _LARGE_OBJECT not in content):
                    patch[:] = _TAKEN
                    return Place(left * self._cell, top * self._cell, wording, side, detached=gap > 0)
        return None

    def _cells_of(self, box: Corners) -> tuple[int, int, int, int]:
        """Returns the cells that a box touches: left, top, right and bottom. The last two are exclusive."""
        left, top, right, bottom = (max(side, 0) / self._cell for side in box)
        return int(left), int(top), math.ceil(right), math.ceil(bottom)


def _attempts(wordings: int) -> Iterator[tuple[int, int, int]]:
    """Yields the ways to place a label, best first: its wording, its gap, and what it may lie on."""
    shortest = wordings - 1
    for wording in range(wordings):
        yield wording, 0, _FREE
    for gap in _GAPS:
        yield shortest, gap, _FREE
    for gap in (0, *_GAPS):
        yield shortest, gap, _LARGE_OBJECT


def _around(box: Sequence[int], width: int, height: int, gap: int) -> list[tuple[int, int]]:
    """Returns the top left corners of the `_SIDES` places of a label at `gap` from a box, best first."""
    left, top, right, bottom = box
    above, below, before, after = top - gap - height, bottom + gap, left - gap - width, right + gap
    return [
        (left, above),
        (right - width, above),
        (left, below),
        (right - width, below),
        (after, top),
        (before, top),
        (after, bottom - height),
        (before, bottom - height),
    ]
