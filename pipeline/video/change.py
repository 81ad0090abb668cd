"""Whether a camera's picture has changed since it was last detected."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.pipeline.video.frames import Frame, pixels_of

_CELLS = 80
"""Along the longer side."""
_CELL_PIXELS = 4
# A cell has changed when it differs by some levels more than a multiple of the noise. Noise is the mean
# difference in the calmer half of the picture.
_MIN_LEVELS, _NOISE_MULTIPLE, _MAX_LEVELS = 8, 7, 40

# A small spot that has kept changing for seconds in a still scene is a clock or a blinking light.
_SMALL_SHARE = 0.01
_HABIT_SECONDS = 4.0
_FORGETTING_SECONDS = 60.0


class ChangeWatch:
    def __init__(self, restless_cells: Sequence[int] = ()) -> None:
        self._inherited = list(restless_cells)
        self._scaler = VideoReformatter()
        self._reference: NDArray[np.uint8] = np.zeros((0, 0, 0), np.uint8)
        self._habit: NDArray[np.float64] = np.zeros((0, 0))
        self._stirred: NDArray[np.bool_] = np.zeros((0, 0), bool)
        """The cells that have differed at any look since the last detection."""
        self._looked: tuple[float, NDArray[np.uint8], NDArray[np.bool_]] | None = None

    def restless_cells(self) -> list[int]:
        """Those that it has learnt to ignore."""
        return self._inherited or np.flatnonzero(self._habit >= _HABIT_SECONDS).tolist()

    def has_changed(self, frame: Frame) -> bool:
        _, changed = self._look(frame)
        return not _is_small(changed) or bool((self._habit[changed] < _HABIT_SECONDS).any())

    def remember(self, frame: Frame, seconds: float) -> None:
        """This frame is detected, `seconds` after the last that was."""
        self._reference, changed = self._look(frame)
        stirred, self._stirred = self._stirred, np.zeros_like(changed)
        if self._habit.shape != changed.shape:
            self._habit = np.zeros(changed.shape)
            self._habit.put(self._inherited, 2 * _HABIT_SECONDS, mode="clip")
            self._inherited = []
        self._habit *= math.exp(-seconds / _FORGETTING_SECONDS)
        if _is_small(stirred):
            around = cv2.dilate(stirred.view(np.uint8), np.ones((3, 3), np.uint8))
            # One change after a long stillness is no habit.
            self._habit += around * np.where(self._habit < _HABIT_SECONDS, min(seconds, 1), seconds)

    def _look(self, frame: Frame) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """The frame's (3, rows, columns) cells, and which of them differ from the reference."""
        if self._looked is None or self._looked[0] != frame.pts:
            cells = self._cells(frame)
            if cells.shape == self._reference.shape:
                changed = _differing(cells, self._reference)
                self._stirred |= changed
            else:
                changed = self._stirred = np.ones(cells.shape[1:], bool)
            self._looked = frame.pts, cells, changed
        return self._looked[1:]

    def _cells(self, frame: Frame) -> NDArray[np.uint8]:
        stored = frame.decoded.stored
        rows, columns = (math.ceil(side * _CELLS / max(stored)) for side in stored)
        size = columns * _CELL_PIXELS, rows * _CELL_PIXELS
        small = self._scaler.reformat(frame.image, *size, "yuv420p", interpolation="FAST_BILINEAR", threads=1)
        planes = (pixels_of(small, plane) for plane in range(3))
        return np.array([cv2.resize(each, (columns, rows), interpolation=cv2.INTER_AREA) for each in planes])


def _differing(cells: NDArray[np.uint8], reference: NDArray[np.uint8]) -> NDArray[np.bool_]:
    signed = cells.astype(np.int16) - reference
    some = np.sort(signed.reshape(3, -1)[:, ::7])
    signed -= some[:, some.shape[1] // 2, None, None]  # Exposure and white balance drift.
    # Brightness over a wider patch shows what is large but faint.
    wider = cv2.boxFilter(signed[0], -1, (4, 4), normalize=False) // 8
    difference = np.maximum(np.abs(signed).max(axis=0), np.abs(wider))
    ordered = np.sort(difference, axis=None, kind="stable")
    noise = float(ordered[: len(ordered) // 2].mean())
    return np.asarray(difference > min(_MIN_LEVELS + _NOISE_MULTIPLE * noise, _MAX_LEVELS))


def _is_small(changed: NDArray[np.bool_]) -> bool:
    return int(np.count_nonzero(changed)) <= _SMALL_SHARE * changed.size
