"""Tells from a camera's decoded pictures whether its scene is still."""

import math

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.pipeline.video.change import changed_cells
from tracklane.pipeline.video.pixels import pixels_of
from tracklane.pipeline.video.still.clock import ClockMask

_CELLS = 240
"""How many cells the longer side is divided into. At 1080p, the smallest object to be found covers two."""
_MIN_CELL_PIXELS = 6
"""Smaller cells would show a keyframe's new coding errors as change."""
_STILL_CHECK_SECONDS = 0.1
_BUSY_CHECK_SECONDS = 0.35
_CHECKS_TO_SETTLE = 3
"""After this many checks in a row without change, the scene is still."""
SETTLING_SECONDS = _CHECKS_TO_SETTLE * _BUSY_CHECK_SECONDS
"""A scene that has just become still has not changed for at least this long."""
_BUSTLE_SHARE = 0.02
_BUSTLE_CHECK_SECONDS = 0.7
"""The time between checks once several in a row have found change in over `_BUSTLE_SHARE` of the cells."""
_REFERENCE_SECONDS = 5.0
"""How long a still scene is compared with the same picture, so that slow movement adds up."""
_EDGE_SHARE = 0.2
"""A cell that changes by less than this share of the contrast around it has only trembled."""
_PLANAR_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p"}

Cells = NDArray[np.uint8]
"""(3, rows, columns): each cell's Y, U and V."""


class StillnessWatch:
    """Compares some of a camera's pictures, on a grid fine enough to show the smallest object.

    The scene is still once nothing but a clock has changed for about a second.
    """

    def __init__(self) -> None:
        self._calm_checks = self._bustling_checks = 0
        self._has_changed = False
        self._checked = self._reference_time = -math.inf
        self._reference: Cells | None = None
        self._clock = ClockMask()
        self._scaler = VideoReformatter()
        self._sampled: tuple[av.VideoFrame, Cells] | None = None

    @property
    def is_still(self) -> bool:
        return self._calm_checks >= _CHECKS_TO_SETTLE

    @property
    def is_calm(self) -> bool:
        """Whether the latest check found no change."""
        return not self._has_changed

    @property
    def has_clock(self) -> bool:
        return self._clock.is_set

    def see(self, image: av.VideoFrame, seconds: float, urgent: bool = False) -> None:
        """Takes the next picture and its time, and checks it if a check is due or `urgent`."""
        interval = _STILL_CHECK_SECONDS if self.is_still else _BUSY_CHECK_SECONDS
        if self._bustling_checks >= _CHECKS_TO_SETTLE:
            interval = _BUSTLE_CHECK_SECONDS
        if 0 <= seconds - self._checked < interval and not (urgent and self.is_still):
            return
        self._checked = seconds
        cells, reference = self._cells_of(image), self._reference
        if reference is not None and reference.shape == cells.shape:
            changed = _changed(cells, reference)
            self._bustling_checks = self._bustling_checks + 1 if _is_bustle(changed) else 0
            self._clock.learn(changed, cells[0], reference[0], seconds)
            self._has_changed = self._clock.has_other_change(changed)
            self._calm_checks = 0 if self._has_changed else self._calm_checks + 1
        elif reference is not None:
            self.disturb()
        if self._has_changed or not (0 <= seconds - self._reference_time < _REFERENCE_SECONDS):
            self._reference, self._reference_time = cells, seconds

    def differs(self, image: av.VideoFrame) -> bool:
        """Returns whether `see` would find a change in a picture, without taking note of it."""
        cells, reference = self._cells_of(image), self._reference
        if reference is None or reference.shape != cells.shape:
            return True
        return self._clock.has_other_change(_changed(cells, reference))

    def disturb(self) -> None:
        """Ends the stillness without a picture that shows change, as when frames were lost."""
        self._calm_checks, self._has_changed = 0, True

    def _cells_of(self, image: av.VideoFrame) -> Cells:
        if self._sampled is None or self._sampled[0] is not image:
            self._sampled = image, self._sample(image)
        return self._sampled[1]

    def _sample(self, image: av.VideoFrame) -> Cells:
        """Averages 16 samples of brightness for each cell, and four of each colour."""
        side = max(max(image.width, image.height) / _CELLS, _MIN_CELL_PIXELS)
        columns, rows = math.ceil(image.width / side), math.ceil(image.height / side)
        if image.format.name not in _PLANAR_FORMATS:
            image = self._scaler.reformat(
                image, 2 * columns, 2 * rows, "yuv420p", interpolation="FAST_BILINEAR", threads=1
            )
        planes = [cv2.resize(pixels_of(image, 0), (2 * columns, 2 * rows))]
        planes += [pixels_of(image, 1), pixels_of(image, 2)]
        return np.array([cv2.resize(plane, (columns, rows)) for plane in planes])


def _changed(cells: Cells, reference: Cells) -> NDArray[np.bool_]:
    """Returns the (rows, columns) of cells that differ by more than noise, or a camera's tremor, explains."""
    changed = changed_cells(cells, reference)
    if changed.any() and not _is_bustle(changed):
        contrast = cv2.morphologyEx(reference[0], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        difference = np.abs(cells[:, changed].astype(np.int16) - reference[:, changed]).max(axis=0)
        changed[changed] = difference >= _EDGE_SHARE * contrast[changed]
    return changed


def _is_bustle(changed: NDArray[np.bool_]) -> bool:
    return int(np.count_nonzero(changed)) > _BUSTLE_SHARE * changed.size
