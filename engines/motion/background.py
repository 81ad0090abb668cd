"""A camera's background: a running average of its pictures, with the noise of each pixel.

OpenCV's mixture models learn every pixel at one rate, so they forget an object that stops and remember one
that has left, and a change of exposure turns the whole picture into foreground. This one is told where the
objects are, and follows the exposure and the camera's movement.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.motion.alignment import ConveyorWatch, camera_movement, find_corners
from tracklane.engines.motion.exposure import match_exposure, match_light
from tracklane.engines.motion.images import Bytes, Levels, Mask, brightness, despeckle, dilate, erode

_LEARNING_SECONDS = 2.0
"""The time constant with which the background follows the picture where nothing is in the way."""

# A pixel has changed when it differs by _MIN_LEVELS, a share of its brightness and a multiple of its noise.
_MIN_LEVELS = 6
_BRIGHTNESS_SHARE = 0.04
_NOISE_MULTIPLE = 4
_NOISE_STEP = 1.0
"""How fast each pixel's estimate of its noise moves, in grey levels a second."""
_MAX_NOISE = 8
_SATURATED = 245
_SUSPECT_SHARE = 0.2
"""The camera may have moved if the picture has changed at this share of the background's corners."""
_CORNER_SECONDS = 3.0
"""How often those corners are chosen anew."""


class Comparison(NamedTuple):
    """A picture beside the background that it is compared with. Arrays are (height, width) unless noted."""

    picture: Bytes
    """(3, height, width), as is the next."""
    background: Bytes
    grey: Levels
    background_grey: Levels
    threshold: Levels
    """The least difference that is not noise."""
    changed: Mask
    still_seconds: Levels
    """For how long each pixel has kept its present brightness."""
    proven_seconds: Levels
    """For how long in all each pixel of the background has been seen since it was taken from a picture."""


class Background:
    """What a camera shows when nothing is in the way. For each picture, call `compare` and then `learn`."""

    def __init__(self, picture: Bytes) -> None:
        self.shape = picture.shape
        self._planes = picture.astype(np.float32)
        self._covered: Mask = np.zeros(picture.shape[1:], bool)
        """Where the last picture showed objects or their shadows."""
        self._corners = np.zeros((0, 2), np.float32)
        self._corners_age = math.inf
        self._conveyor = ConveyorWatch()
        self._noise: Levels = np.zeros(picture.shape[1:], np.float32)
        """A running median of each pixel's change between pictures. Leaves and water have a high one."""
        self._last_difference = np.zeros_like(self._noise)
        self._settled_difference = np.zeros_like(self._noise)
        """Each pixel's difference from the background when it last changed."""
        self._still_seconds = np.zeros_like(self._noise)
        self._proven_seconds = np.zeros_like(self._noise)

    def compare(self, picture: Bytes, seconds: float) -> Comparison:
        """Compares the camera's next picture, which comes `seconds` after the last, with the background."""
        self._follow_exposure(picture)
        comparison = self._compare(picture, self._planes)
        if (moved := self._follow_camera(comparison, seconds)) is not None:
            after_move = self._compare(picture, moved)
            if np.count_nonzero(after_move.changed) < np.count_nonzero(comparison.changed):
                self._planes, comparison, self._corners_age = moved, after_move, math.inf
        self._time_changes(comparison, seconds)
        return comparison

    def learn(self, picture: Bytes, seconds: float, covered: Mask, stale: Mask) -> None:
        """Moves the background towards the picture: not where it is `covered`, and fully where `stale`."""
        rate, visible = 1 - math.exp(-seconds / _LEARNING_SECONDS), (~covered).view(np.uint8)
        for old, new in zip(self._planes, picture, strict=True):
            cv2.accumulateWeighted(new, old, rate, visible)
        if stale.any():
            self._planes[:, stale] = picture[:, stale]
            self._last_difference[stale] = self._settled_difference[stale] = self._proven_seconds[stale] = 0
        self._covered = covered

    def _follow_exposure(self, picture: Bytes) -> None:
        visible = ~self._covered
        saturated = np.flatnonzero((self._planes > _SATURATED) & visible)
        match_exposure(self._planes, picture, visible)
        match_light(self._planes, picture, visible)
        # The true brightness of what was saturated shows only once the exposure falls.
        levels = self._planes.ravel()
        levels[saturated] = np.maximum(levels[saturated], picture.ravel()[saturated])
        np.clip(levels, 0, 255, out=levels)

    def _compare(self, picture: Bytes, planes: Levels) -> Comparison:
        background = np.stack([cv2.convertScaleAbs(plane) for plane in planes])
        background_grey = brightness(planes)
        noise = np.maximum(self._noise, self._overall_noise(picture, planes))
        threshold = cv2.addWeighted(background_grey, _BRIGHTNESS_SHARE, noise, _NOISE_MULTIPLE, _MIN_LEVELS)
        # A pixel must be unlike all the background within a pixel of it, which allows for vibration.
        excess = np.zeros_like(picture[0])
        for new, old in zip(picture, background, strict=True):
            np.maximum(excess, cv2.subtract(new, dilate(old)), out=excess)
            np.maximum(excess, cv2.subtract(erode(old), new), out=excess)
        return Comparison(
            picture=picture,
            background=background,
            grey=brightness(picture),
            background_grey=background_grey,
            threshold=np.asarray(threshold, np.float32),
            changed=despeckle(excess > threshold),
            still_seconds=self._still_seconds,
            proven_seconds=self._proven_seconds,
        )

    def _overall_noise(self, picture: Bytes, planes: Levels) -> float:
        """Returns the whole picture's noise, which is known at once, whereas a pixel's own takes seconds."""
        differences = picture[:, ::23, ::5] - planes[:, ::23, ::5]
        # Subtracting nearby samples from each other cancels any change of light.
        sample = np.sort(np.abs(np.diff(differences, prepend=0)), axis=None)
        if self._conveyor.has_belt:  # Its moving texture is noise too, though it fills only a part.
            return min(float(sample[len(sample) * 2 // 3]), 1.5 * _MAX_NOISE)
        return min(float(sample[len(sample) // 3]), _MAX_NOISE)

    def _follow_camera(self, comparison: Comparison, seconds: float) -> Levels | None:
        """Returns the background's planes as they would be if the camera has moved, or None if it has not."""
        transform = self._measure_movement(comparison, seconds)
        if transform is None:
            self._conveyor.note_stillness()
        if transform is None or self._conveyor.is_belt(transform):
            return None
        moved = comparison.picture.astype(np.float32)  # This stays where new ground has come into view.
        for old, new in zip(self._planes, moved, strict=True):
            # Interpolating would blur the background a little more with every shake.
            cv2.warpAffine(old, transform, old.shape[::-1], new, cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
        return moved

    def _measure_movement(self, comparison: Comparison, seconds: float) -> NDArray[np.float64] | None:
        """Returns `camera_movement`, but spares the work unless the background's corners have changed."""
        self._corners_age += seconds
        if not comparison.changed.any():
            return None
        if self._corners_age > _CORNER_SECONDS:
            self._corners, self._corners_age = find_corners(comparison.background_grey), 0.0
        x, y = self._corners.astype(int).T
        differences = dilate(np.abs(comparison.grey - comparison.background_grey))[y, x]
        if np.count_nonzero(differences > comparison.threshold[y, x]) <= _SUSPECT_SHARE * len(x):
            return None
        return camera_movement(comparison.background_grey, comparison.grey, self._corners)

    def _time_changes(self, comparison: Comparison, seconds: float) -> None:
        """Updates each pixel's noise and stillness, in place."""
        difference = comparison.grey - comparison.background_grey
        step = _NOISE_STEP * min(seconds, 0.5)
        flicker = difference - self._last_difference
        flicker -= cv2.blur(flicker, (15, 15))  # A passing cloud is not noise.
        self._noise += np.clip(np.abs(flicker) - self._noise, -step, step)
        np.minimum(self._noise, _MAX_NOISE, out=self._noise)
        self._last_difference = difference
        moved = np.abs(difference - self._settled_difference) > comparison.threshold
        np.copyto(self._settled_difference, difference, where=moved)
        self._proven_seconds += np.float32(seconds) * ~comparison.changed
        self._still_seconds += seconds
        self._still_seconds[moved] = 0
