"""Brings a background to the exposure, white balance and light of a camera's newest picture."""

import cv2
import numpy as np

from tracklane.engines.motion.images import Bytes, Levels, Mask, brightness

_STRIDE = 7
"""The estimate uses one pixel in this many, in each direction."""
_MIN_SAMPLES = 100
_DARKEST, _BRIGHTEST = 4, 250
"""Levels beyond these may be clipped, and say nothing about the gain."""
_MAX_CONTRAST_CHANGE = 2.0
_MIN_IMPROVEMENT = 0.8
"""A change of contrast is believed if it brings the error below this share of that of a gain alone."""
_MIN_LOCAL_CHANGE, _MAX_LOCAL_CHANGE = 0.02, 0.22
"""The range of a local change of light between two pictures. Less is noise, and more is an object."""
_LIGHT_SAMPLES = 2.5
"""The width over which a local change of light is averaged, as a standard deviation in samples."""


def match_exposure(background: Levels, picture: Bytes, usable: Mask) -> None:
    """Maps each plane of the background linearly, in place, to match the picture where that is `usable`."""
    chosen = usable[::_STRIDE, ::_STRIDE]
    for plane, target in zip(background, picture, strict=True):
        old, new = (
            plane[::_STRIDE, ::_STRIDE][chosen],
            target[::_STRIDE, ::_STRIDE][chosen].astype(np.float32),
        )
        unclipped = (np.minimum(old, new) > _DARKEST) & (np.maximum(old, new) < _BRIGHTEST)
        if np.count_nonzero(unclipped) >= _MIN_SAMPLES:
            gain, offset = _fit_line(old[unclipped], new[unclipped])
            plane *= gain
            plane += offset


def match_light(background: Levels, picture: Bytes, usable: Mask) -> None:
    """Scales the background, in place, by a smooth field of gains, which follows a passing cloud."""
    old, new = (brightness(each[:, ::_STRIDE, ::_STRIDE]) + _DARKEST for each in (background, picture))
    change = new / old - 1
    weights = (usable[::_STRIDE, ::_STRIDE] & (np.abs(change) < _MAX_LOCAL_CHANGE)).astype(np.float32)
    total, weight = (cv2.GaussianBlur(each, (0, 0), _LIGHT_SAMPLES) for each in (change * weights, weights))
    field = total / (weight + 0.05)  # Far from any usable sample, the light stays as it is.
    if np.abs(field).max() > _MIN_LOCAL_CHANGE:
        background *= cv2.resize(1 + field, background.shape[:0:-1])


def _fit_line(old: Levels, new: Levels) -> tuple[float, float]:
    """Returns the gain and offset that map most old levels to the new, whatever objects do to the rest."""
    plain_gain = _shortest_half_middle(new / old)
    errors = np.abs(new - plain_gain * old)
    plain_error = _median(errors)
    if plain_error < 1:
        return plain_gain, 0.0
    gain, offset = plain_gain, 0.0
    for _ in range(2):
        inliers = errors <= 3 * _median(errors)
        old_mean, new_mean = float(old[inliers].mean()), float(new[inliers].mean())
        spread = old[inliers] - old_mean
        gain = float((spread * new[inliers]).mean() / ((spread * spread).mean() + 1e-6))
        gain = min(max(gain, plain_gain / _MAX_CONTRAST_CHANGE), plain_gain * _MAX_CONTRAST_CHANGE)
        offset = new_mean - gain * old_mean
        errors = np.abs(new - gain * old - offset)
    return (gain, offset) if _median(errors) < _MIN_IMPROVEMENT * plain_error else (plain_gain, 0.0)


def _shortest_half_middle(values: Levels) -> float:
    """Returns the median of the densest half of the values, which outliers on one side do not pull."""
    ordered, half = np.sort(values), len(values) // 2
    start = int((ordered[half : 2 * half] - ordered[:half]).argmin())
    return float(ordered[start + half // 2])


def _median(values: Levels) -> float:
    return float(np.sort(values)[len(values) // 2])  # Many times faster than `np.median` on a small array.
