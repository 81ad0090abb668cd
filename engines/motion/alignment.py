"""Measures how far a camera has been knocked or shaken since its background was learned."""

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.motion.images import Levels

_CORNERS = 48
_MIN_AGREEING = 8
_MIN_AGREEING_SHARE = 0.5
_MIN_SPAN = 0.5
"""The corners that agree must span this share of the picture each way, or they may be on one object."""
_MIN_SHIFT = 0.8
"""In pixels. The comparison with the background tolerates less than this."""
_BELT_STEPS = 4
"""Movement in one direction, in this many pictures in a row, is that of a conveyor belt."""
_SAME_DIRECTION = 0.97
"""The least cosine of the angle between two such movements."""


class ConveyorWatch:
    """Tells a belt that fills the picture from a camera that moves: only a belt keeps going one way."""

    def __init__(self) -> None:
        self._direction = np.zeros(2)
        self._steps = 0

    @property
    def has_belt(self) -> bool:
        return self._steps >= _BELT_STEPS

    def is_belt(self, transform: NDArray[np.float64]) -> bool:
        """Takes each (2, 3) movement that is measured, and returns whether it is a belt's."""
        direction = transform[:, 2] / max(float(np.hypot(*transform[:, 2])), 1e-6)
        if direction @ self._direction > _SAME_DIRECTION:
            self._steps += 1
            return self.has_belt
        if not self.has_belt:
            self._direction, self._steps = direction, 1
        return False

    def note_stillness(self) -> None:
        """Takes a picture without movement. A belt that is known stays so, since belts stop and start."""
        if not self.has_belt:
            self._steps = 0


def find_corners(background: Levels) -> NDArray[np.float32]:
    """Returns the x and y of points all over a grey picture that can be followed, (N, 2)."""
    spacing = max(background.shape) / 16
    corners = cv2.goodFeaturesToTrack(background, _CORNERS, qualityLevel=0.001, minDistance=spacing)
    return np.zeros((0, 2), np.float32) if corners is None else np.asarray(corners, np.float32).reshape(-1, 2)


def camera_movement(
    background: Levels, picture: Levels, corners: NDArray[np.float32]
) -> NDArray[np.float64] | None:
    """Returns the (2, 3) similarity transform between two grey pictures, or None if there is none."""
    if len(corners) < _MIN_AGREEING:
        return None
    before, after = cv2.convertScaleAbs(background), cv2.convertScaleAbs(picture)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(15, 15))
    start, end = corners[found.ravel() == 1], moved[found.ravel() == 1]
    if len(start) < _MIN_AGREEING:
        return None
    transform, inliers = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=1)
    agreeing = inliers.ravel() == 1
    if transform is None or agreeing.sum() < max(_MIN_AGREEING, _MIN_AGREEING_SHARE * len(start)):
        return None
    spans = np.ptp(start[agreeing], axis=0) / before.shape[::-1]
    shift = np.linalg.norm(end - start, axis=1)[agreeing].mean()
    return np.asarray(transform, np.float64) if spans.min() >= _MIN_SPAN and shift >= _MIN_SHIFT else None
