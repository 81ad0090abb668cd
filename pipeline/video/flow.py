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
_CHANGED_LEVELS = 4
"""A point is traced only if a pixel near it has changed by more than this many grey levels."""
_UNEXPLAINED_LEVELS = 20
"""A point's motion is unknown if its patch differs by this many grey levels from where it came from."""


class _Measurement(NamedTuple):
    """The latest picture on which the flow was computed, and the result."""

    pts: float
    grey: Grey
    velocity: Steps
    """The displacement in a second, since the measurement before."""
    catch_up: Steps
    """The velocity of the frames up to `pts`, which also makes up for wrong guesses before them."""
    unexplained: NDArray[np.bool_]
    """(rows, columns): the cells whose motion is unknown."""


class OpticalFlow:
    """Computes one camera's motion fields with pyramidal Lucas-Kanade flow on a grid of points.

    Between measurements things are taken to move on as they did, and the next one makes up the difference.
    Frames that were not decoded share out the motion up to the picture that stands in for them.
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
        last = self._last
        if last is None or frame.image_pts - last.pts >= _INTERVAL_SECONDS:
            last = self._last = self._measure(previous, frame)
        velocity = last.velocity if frame.pts > last.pts + _SAME_TIME_SECONDS else last.catch_up
        steps = np.rint(velocity * (frame.pts - previous.pts))
        cells = steps.clip(-STEPS_PER_PICTURE, STEPS_PER_PICTURE, out=steps).astype(np.int16)
        cells[last.unexplained] = UNKNOWN
        return MotionField(cells)

    def _measure(self, previous: Frame, frame: Frame) -> _Measurement:
        last, grey, pts = self._last, self._grey(frame), frame.image_pts
        since, earlier = (last.pts, last.grey) if last else (previous.image_pts, self._grey(previous))
        steps, unexplained = _trace(grey, earlier, grid_for(frame.size)[0])
        velocity = catch_up = steps / max(pts - since, _SAME_TIME_SECONDS)
        if last and previous.pts > since + _SAME_TIME_SECONDS:
            catch_up = (steps - last.velocity * (previous.pts - since)) / (pts - previous.pts)
        return _Measurement(pts, grey, velocity, catch_up, unexplained)

    def _grey(self, frame: Frame) -> Grey:
        size = frame.size
        scale = self._long_side / max(size)
        small = Size(*(max(4 * _SPACING_PIXELS, round(side * scale)) for side in size))
        return frame.scaled(self._scaler, small, "gray")


def _trace(grey: Grey, earlier: Grey, grid: Size) -> tuple[Steps, NDArray[np.bool_]]:
    """Returns how far what is in each cell of a grid has come since `earlier`, and where that is unknown."""
    height, width = grey.shape
    points, nearest_pixels = _points(Size(height, width))
    # Each point's x and y displacement, and the difference that this leaves.
    found = np.zeros((*points.shape[:2], 3), np.float32)
    change = cv2.dilate(cv2.absdiff(grey, earlier), np.ones(_WINDOW, np.uint8)).take(nearest_pixels)
    changed = change > _CHANGED_LEVELS
    if len(ends := points[changed]):
        starts, traced, errors = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            grey, earlier, ends, None, winSize=_WINDOW, maxLevel=_HALVINGS, criteria=_CRITERIA
        )
        errors = np.where(traced, errors, change[changed, None])
        found[changed] = np.hstack([(ends - starts) * STEPS_PER_PICTURE / (width, height), errors])
    cells = cv2.resize(found, (grid.width, grid.height))
    return np.ascontiguousarray(cells[..., :2], np.float32), cells[..., 2] > _UNEXPLAINED_LEVELS


@functools.lru_cache(maxsize=64)
def _points(picture: Size) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Returns (rows, columns, 2) points spread evenly over a picture, and the flat index of their pixels."""
    counts = (round(side / _SPACING_PIXELS) for side in picture)
    ys, xs = ((np.arange(count) + 0.5) * side / count for side, count in zip(picture, counts, strict=True))
    points = np.stack(np.meshgrid(xs, ys), axis=-1) - 0.5
    return points.astype(np.float32), ys.astype(np.intp)[:, None] * picture.width + xs.astype(np.intp)
