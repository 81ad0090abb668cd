"""Measures motion by optical flow on a small grey picture, for frames without usable vectors."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField, grid_for
from tracklane.pipeline.video.frames import Frame

Grey = NDArray[np.uint8]
"""(height, width): a small upright picture."""
Steps = NDArray[np.float32]
"""(rows, columns, 2): x and y for each cell, in the steps of a `MotionField`."""

_LONG_SIDE_PIXELS = 208
"""The longer side of the picture on which the flow is computed."""
_SPACING_PIXELS = 7
"""The distance between the points that are traced in it."""
_WINDOW = (8, 8)
"""The patch around each point. OpenCV is fastest with a multiple of 8."""
_HALVINGS = 3
"""How many smaller pictures the search goes through. Each doubles the speed that can be followed."""
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 4, 0.05)
_INTERVAL_SECONDS = 0.045
"""The least time between measurements. At 25 or 30 fps it halves the cost, and tracks are no worse."""
_SAME_TIME_SECONDS = 1e-4
_CHANGED_LEVELS = 6
"""A point is traced only if a pixel near it has changed by more than this many grey levels."""
_UNEXPLAINED_LEVELS = 20
"""A point's motion is unknown if its patch differs by this many grey levels from where it came from."""

_KERNEL = np.ones(_WINDOW, np.uint8)
_FLOORS = np.array([[-STEPS_PER_PICTURE] * 2, [UNKNOWN] * 2], np.int16)


class _Measurement(NamedTuple):
    """The latest picture on which the flow was computed, and the result."""

    pts: float
    grey: Grey
    velocity: Steps
    """The displacement in a second, since the measurement before."""
    catch_up: Steps
    """The velocity of the frames up to `pts`, which also makes up for wrong guesses before them."""
    floor: NDArray[np.int16]
    """(rows, columns, 2): `UNKNOWN` where the motion is, and elsewhere the lowest displacement allowed."""


class OpticalFlow:
    """Computes one camera's motion fields with pyramidal Lucas-Kanade flow on a grid of points.

    Between measurements things are taken to move on as they did, and the next one makes up the difference.
    Where a later picture is at hand, the frames up to it share out its motion instead.
    """

    def __init__(self, long_side: int = _LONG_SIDE_PIXELS) -> None:
        self._long_side = long_side
        self._last: _Measurement | None = None
        self._scaler = VideoReformatter()

    def reset(self) -> None:
        """Forgets the last measurement, because the next frame does not follow on from it."""
        self._last = None

    def measure(self, previous: Frame, frame: Frame) -> MotionField:
        """Returns the motion from `previous` to `frame`."""
        last, now = self._last, frame.pts - _SAME_TIME_SECONDS
        target = frame.later if frame.later and frame.later.size == frame.size else frame
        if last is None or (now > last.pts and target.image_pts - last.pts >= _INTERVAL_SECONDS):
            last = self._last = self._measure(previous, target)
        velocity = last.velocity if now > last.pts else last.catch_up
        cells = cv2.multiply(velocity, np.full(2, frame.pts - previous.pts), dtype=cv2.CV_16S)
        return MotionField(np.maximum(cells, last.floor, dtype=np.int16))

    def _measure(self, previous: Frame, target: Frame) -> _Measurement:
        last, grey, pts = self._last, self._grey(target), target.image_pts
        since, earlier = (last.pts, last.grey) if last else (previous.image_pts, self._grey(previous))
        steps, floor = _trace(grey, earlier, grid_for(target.size)[0])
        velocity = catch_up = steps / max(pts - since, _SAME_TIME_SECONDS)
        if last and previous.pts > since + _SAME_TIME_SECONDS:
            catch_up = (steps - last.velocity * (previous.pts - since)) / (pts - previous.pts)
        return _Measurement(pts, grey, velocity, catch_up, floor)

    def _grey(self, frame: Frame) -> Grey:
        size = frame.size
        scale = self._long_side / max(size)
        small = Size(*(max(4 * _SPACING_PIXELS, round(side * scale)) for side in size))
        return frame.scaled(self._scaler, small, "gray")


def _trace(grey: Grey, earlier: Grey, grid: Size) -> tuple[Steps, NDArray[np.int16]]:
    """Returns how far what is in each cell of a grid has come since `earlier`, and `_Measurement.floor`."""
    height, width = grey.shape
    points, nearest_pixels = _points(Size(height, width))
    change = cv2.dilate(cv2.absdiff(grey, earlier), _KERNEL).take(nearest_pixels)
    origins, errors = points.copy(), change.astype(np.float32)
    if len(changed := np.flatnonzero(change > _CHANGED_LEVELS)):
        listed = origins.reshape(-1, 2)
        listed[changed], traced, left = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            grey, earlier, listed[changed], None, winSize=_WINDOW, maxLevel=_HALVINGS, criteria=_CRITERIA
        )
        errors.put(changed, np.where(traced[:, 0], left[:, 0], errors.take(changed)))
    cells = grid.width, grid.height
    steps = cv2.multiply(points - origins, np.array([STEPS_PER_PICTURE / width, STEPS_PER_PICTURE / height]))
    floor = _FLOORS.take(cv2.resize(errors, cells) > _UNEXPLAINED_LEVELS, axis=0)
    return np.asarray(cv2.resize(steps, cells), np.float32), floor


@functools.lru_cache(maxsize=64)
def _points(picture: Size) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Returns (rows, columns, 2) points spread evenly over a picture, and the flat index of their pixels."""
    counts = (round(side / _SPACING_PIXELS) for side in picture)
    ys, xs = ((np.arange(count) + 0.5) * side / count for side, count in zip(picture, counts, strict=True))
    points = np.stack(np.meshgrid(xs, ys), axis=-1) - 0.5
    return points.astype(np.float32), ys.astype(np.intp)[:, None] * picture.width + xs.astype(np.intp)
