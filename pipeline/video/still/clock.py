"""Finds the clock that a camera draws into its picture, so that its ticks do not count as change."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

_TICKS = 4
"""How many ticks in a row make a clock."""
_TURNS = 2
"""A digit makes some cell go back and forth this often. Under something that creeps, cells go one way."""
_MAX_TICK_SECONDS = 1.5
_MAX_SHARE = 0.004
"""The largest share of the cells that a tick changes, or that a clock's seconds cover."""
_MARGIN_SHARE = 0.2
"""A clock is within this share of the height from the top or the bottom."""
_MIN_TICK_LEVELS = 20
"""A tick changes some cell by this much at once. What moves that fast does not rest between checks."""
_DIGITS = np.ones((5, 9), np.uint8)
"""Spreads the mask from the last digit of the seconds to the one beside it."""
_STOPPED_SECONDS = 60.0

Mask = NDArray[np.bool_]
"""(rows, columns) of cells."""


class ClockMask:
    """The cells near a grid's edge in which something changes abruptly once a second, and rests between."""

    def __init__(self) -> None:
        self._mask: Mask | None = None
        self._ticks = 0
        """How many ticks have come in a row. The next two fields cover those."""
        self._direction: NDArray[np.int16] = np.zeros((0, 0), np.int16)
        """(rows, columns): the sign of each cell's last change."""
        self._turns = self._direction
        """(rows, columns): how often that sign has flipped."""
        self._ticked = self._last_changed = -math.inf
        self._rested = False

    @property
    def is_set(self) -> bool:
        return self._mask is not None

    def has_other_change(self, changed: Mask) -> bool:
        """Returns whether any of the `changed` cells is outside the clock."""
        if self._mask is not None and self._mask.shape == changed.shape:
            changed = changed & ~self._mask
        return bool(changed.any())

    def learn(
        self, changed: Mask, levels: NDArray[np.uint8], earlier: NDArray[np.uint8], seconds: float
    ) -> None:
        """Takes the cells that have changed between two grids of brightness, and the time of the later."""
        count = np.count_nonzero(changed)
        rested, self._rested = self._rested, not count
        if self._mask is not None:
            if self._mask.shape == changed.shape and (changed & self._mask).any():
                self._last_changed = seconds
            elif abs(seconds - self._last_changed) > _STOPPED_SECONDS:
                self._mask = None
        if rested and 0 < count <= _MAX_SHARE * changed.size and self.has_other_change(changed):
            difference = (levels.astype(np.int16) - earlier) * changed
            if np.abs(difference).max() >= _MIN_TICK_LEVELS:
                self._tick(np.sign(difference), seconds)

    def _tick(self, direction: NDArray[np.int16], seconds: float) -> None:
        """Takes a change that may be a tick: +1 for each cell that it brightened, -1 for each darkened."""
        if self._direction.shape != direction.shape or not 0 < seconds - self._ticked < _MAX_TICK_SECONDS:
            self._ticks, self._direction, self._turns = 0, np.zeros_like(direction), np.zeros_like(direction)
        self._ticks, self._ticked = self._ticks + 1, seconds
        self._turns += direction * self._direction < 0
        self._direction = np.where(direction, direction, self._direction)
        area = self._direction != 0
        if self._ticks >= _TICKS and self._turns.max() >= _TURNS:
            margin = round(_MARGIN_SHARE * len(area))
            if np.count_nonzero(area) <= _MAX_SHARE * area.size and not area[margin:-margin].any():
                self._mask = cv2.dilate(area.view(np.uint8), _DIGITS).astype(bool)
                self._last_changed = seconds
            self._ticked = -math.inf
