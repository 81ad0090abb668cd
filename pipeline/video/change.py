"""Tells whether a camera's picture has changed since the detector last ran on it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.pixels import pixels_of

_CELLS = 80
"""How many cells the longer side of the picture is divided into."""
_CELL_PIXELS = 4
"""The side of a cell in the scaled-down picture that the cells are averaged from."""

# A cell has changed when it differs by _MIN_LEVELS plus a multiple of the noise, or else by _MAX_LEVELS.
# Noise is the mean difference in the calmer half of the picture.
_MIN_LEVELS = 8
_NOISE_MULTIPLE = 7
_MAX_LEVELS = 40
_SAMPLED_CELLS = 5000
"""About how many cells of a fine grid are enough to judge its noise."""

_SMALL_SHARE = 0.01
"""A change to no more than this share of the cells is small."""
_RESTLESS_SECONDS = 4.0
"""A small spot that keeps changing for this long in a still scene, such as a clock, is ignored."""
_DECAY_SECONDS = 60.0
"""The time constant with which such a spot is forgotten."""


class _Comparison(NamedTuple):
    """One frame, compared with the reference."""

    pts: float
    cells: NDArray[np.uint8]
    """(3, rows, columns): each cell's mean Y, U and V."""
    changed: NDArray[np.bool_]
    """(rows, columns): the cells that differ from the reference."""


class ChangeDetector:
    """Compares frames with a reference frame, on a coarse grid of cells over the stored picture.

    It learns to ignore restless cells: small spots that always change, such as an on-screen clock.
    """

    def __init__(self, restless_cells: Sequence[int] = ()) -> None:
        """`restless_cells` are the flat indices of cells to ignore, as learnt by an earlier instance."""
        self._inherited = list(restless_cells)
        self._scaler = VideoReformatter()
        self._reference: NDArray[np.uint8] = np.zeros((0, 0, 0), np.uint8)
        self._activity: NDArray[np.float64] = np.zeros((0, 0))
        """(rows, columns): for how many seconds each cell has lately been part of small changes."""
        self._ever_changed: NDArray[np.bool_] = np.zeros((0, 0), bool)
        """(rows, columns): the cells that have differed in any comparison with this reference."""
        self._latest: _Comparison | None = None

    def restless_cells(self) -> list[int]:
        """Returns the flat indices of the cells whose changes are ignored."""
        return self._inherited or np.flatnonzero(self._activity >= _RESTLESS_SECONDS).tolist()

    def has_changed(self, frame: Frame) -> bool:
        """Returns whether the frame differs from the reference in more than a few restless cells."""
        return bool(self.changed_places(frame).any())

    def changed_places(self, frame: Frame) -> NDArray[np.bool_]:
        """Returns a (rows, columns) mask of where the upright picture has changed, less restless cells."""
        changed = self._compare(frame).changed
        if _is_small(changed):
            changed = changed & (self._activity < _RESTLESS_SECONDS)
        return np.ascontiguousarray(frame.upright(changed))

    def set_reference(self, frame: Frame, seconds: float) -> None:
        """Makes `frame` the reference. It comes `seconds` after the previous reference."""
        comparison = self._compare(frame)
        self._reference = comparison.cells
        ever_changed, self._ever_changed = self._ever_changed, np.zeros_like(comparison.changed)
        if self._activity.shape != comparison.changed.shape:
            self._activity = np.zeros(comparison.changed.shape)
            self._activity.put(self._inherited, 2 * _RESTLESS_SECONDS, mode="clip")
            self._inherited = []
        self._activity *= math.exp(-seconds / _DECAY_SECONDS)
        if _is_small(ever_changed):
            around = cv2.dilate(ever_changed.view(np.uint8), np.ones((3, 3), np.uint8))
            # One change after a long stillness must not make a cell restless.
            self._activity += around * np.where(self._activity < _RESTLESS_SECONDS, min(seconds, 1), seconds)

    def _compare(self, frame: Frame) -> _Comparison:
        """Compares the frame with the reference, or reuses the result if that was just done."""
        if self._latest is None or self._latest.pts != frame.pts:
            cells = self._to_cells(frame)
            if cells.shape == self._reference.shape:
                changed = changed_cells(cells, self._reference)
                self._ever_changed |= changed
            else:
                changed = self._ever_changed = np.ones(cells.shape[1:], bool)
            self._latest = _Comparison(frame.pts, cells, changed)
        return self._latest

    def _to_cells(self, frame: Frame) -> NDArray[np.uint8]:
        """Returns each cell's mean Y, U and V, as (3, rows, columns)."""
        stored = frame.decoded.stored
        rows, columns = (math.ceil(side * _CELLS / max(stored)) for side in stored)
        size = columns * _CELL_PIXELS, rows * _CELL_PIXELS
        small = self._scaler.reformat(frame.image, *size, "yuv420p", interpolation="FAST_BILINEAR", threads=1)
        planes = (pixels_of(small, plane) for plane in range(3))
        return np.array([cv2.resize(each, (columns, rows), interpolation=cv2.INTER_AREA) for each in planes])


def changed_cells(cells: NDArray[np.uint8], reference: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Returns a (rows, columns) mask of where two (3, rows, columns) grids differ by more than noise."""
    signed = np.subtract(cells, reference, dtype=np.int16)
    stride = max(1, signed[0].size // _SAMPLED_CELLS) | 1  # Being odd, it does not keep to a few columns.
    # Subtracting each plane's median cancels a drift of exposure or white balance.
    sample = np.sort(signed.reshape(3, -1)[:, :: 7 * stride])
    signed -= sample[:, sample.shape[1] // 2, None, None]
    # Brightness over a wider patch shows what is large but faint.
    wider = cv2.boxFilter(signed[0], -1, (4, 4), normalize=False) >> 3
    difference = np.maximum(np.abs(signed).max(axis=0), np.abs(wider))
    ordered = np.sort(difference.ravel()[::stride], kind="stable")
    noise = float(ordered[: len(ordered) // 2].mean())
    return np.asarray(difference > int(min(_MIN_LEVELS + _NOISE_MULTIPLE * noise, _MAX_LEVELS)))


def _is_small(changed: NDArray[np.bool_]) -> bool:
    return int(np.count_nonzero(changed)) <= _SMALL_SHARE * changed.size
