"""Decides how soon a picture that keeps changing needs its next detection.

The decoder runs ahead of the tracker, so it goes by what makes tracks uncertain and not by the tracks: how
fast things move, and whether they move near a line or a zone.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Manifest
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, UNKNOWN, MotionField
from tracklane.pipeline.domain.shapes import Shapes

Mask = NDArray[np.bool_]
"""(rows, columns): cells of an even grid over the upright picture."""


class Pace(NamedTuple):
    """The limits on the gap between two detections. Whichever is reached first ends it."""

    seconds: float
    stride: float
    """How far the fastest thing may move, as a share of the picture's longer side."""


BRISK = Pace(1 / 3, 0.12)
"""For what has just appeared, and where a count or a speed depends on it."""
USUAL = Pace(0.5, 0.15)
SPARING = Pace(0.6, 0.18)
"""For a model that costs many times more than all the rest of the pipeline."""
NEAREST_STEP = 0.45
"""Just under half a step picks the frame nearest to a deadline, and the later of two that are as near."""

_MIN_SECONDS = 0.15
"""The shortest gap, however fast things move."""
_SAMPLE_SECONDS = 0.1
"""How often speed is read from the motion field."""
_MEDIAN_CELLS = 5
"""The side of the median filter that removes stray vectors from a motion field."""
_MAX_RELIABLE_STEP_SECONDS = 0.19
"""Motion between frames that are further apart is too poorly measured to follow objects for long."""
_SHAPE_REACH = 0.2
"""Change within this share of the picture's longer side from a line or a zone is near it."""


class Demand(NamedTuple):
    """What a camera's detections are for, and which model makes them."""

    options: CameraOptions = CameraOptions()
    shapes: Shapes = Shapes()
    model: Manifest | None = None

    @property
    def is_costly(self) -> bool:
        """Whether the model is a transformer or has two stages. That is the same on every machine."""
        return self.model is not None and (self.model.importer == "huggingface" or self.model.proposes)


class Pacer:
    """Times the gap from one of a camera's detections to the next, while its picture changes."""

    def __init__(self) -> None:
        self.pace = BRISK
        self._progress = 0.0
        """The share of the gap that has passed."""
        self._step = self._since_sample = 0.0
        self._speed = self._last_sample = 0.0
        self._near_shapes: Mask | None = None

    @property
    def awaits_approach(self) -> bool:
        """Whether the gap is long only because nothing has yet come near the camera's lines and zones."""
        return self.pace is not BRISK and self._near_shapes is not None

    def advance(self, step: float, motion: MotionField) -> bool:
        """Moves on by a frame that is `step` seconds after the last, and returns whether the gap is over."""
        self._step = step
        self._since_sample += step
        if step > 0 and self._since_sample + NEAREST_STEP * step > _SAMPLE_SECONDS:
            sample = _longest_shift(motion) / step
            # A speed counts once it has shown twice, since a change of light upsets a single field.
            self._speed, self._last_sample, self._since_sample = min(sample, self._last_sample), sample, 0.0
        rate = min(max(1 / self.pace.seconds, self._speed / self.pace.stride), 1 / _MIN_SECONDS)
        self._progress += rate * step
        return self._progress + NEAREST_STEP * rate * step > 1

    def begin(self) -> None:
        """Starts the first gap after the picture has begun to change, which confirms what has appeared."""
        self.pace = BRISK
        self._progress = self._speed = self._last_sample = 0.0

    def carry_on(self, changed: Mask, demand: Demand, by_flow: bool) -> None:
        """Starts a later gap, at a frame that differs from the last detected one in the cells `changed`.

        `by_flow` says that motion comes from optical flow, which follows objects less well than vectors do.
        """
        self._progress = 0.0
        self._near_shapes = _cells_near(demand.shapes, *changed.shape)
        if demand.options.ground or self.is_near_shape(changed) or self._step > _MAX_RELIABLE_STEP_SECONDS:
            self.pace = BRISK
        elif demand.is_costly:
            self.pace = USUAL if by_flow else SPARING
        else:
            self.pace = BRISK if by_flow else USUAL

    def is_near_shape(self, changed: Mask) -> bool:
        """Returns whether any of these cells is near a line, or in or near a zone."""
        near = self._near_shapes
        return near is not None and near.shape == changed.shape and bool((changed & near).any())


def _longest_shift(motion: MotionField) -> float:
    """Returns the furthest that an object has moved along x or y, as a share of the picture's longer side."""
    cells = cv2.medianBlur(np.where(motion.cells == UNKNOWN, np.int16(0), motion.cells), _MEDIAN_CELLS)
    rows, columns, _ = motion.cells.shape
    x, y = (cv2.norm(plane, cv2.NORM_INF) for plane in cv2.split(cells))
    return float(max(x * columns, y * rows) / max(rows, columns) / STEPS_PER_PICTURE)


def _cells_near(shapes: Shapes, rows: int, columns: int) -> Mask | None:
    """Returns the cells of a grid that are near a line, or in or near a zone. None if there is neither."""
    if not (shapes.lines or shapes.zones):
        return None
    near = np.zeros((rows, columns), np.uint8)
    thickness = round(2 * _SHAPE_REACH * max(rows, columns))
    lines = (line.points for line in shapes.full_lines.values())
    for points in (*lines, *(zone.points for zone in shapes.zones.values())):
        outline = [np.multiply(points, (columns, rows)).astype(np.int32)]
        cv2.fillPoly(near, outline, 1)
        cv2.polylines(near, outline, isClosed=True, color=1, thickness=thickness)
    return near > 0
