"""Measures motion within crops, whose objects are too small for the cells of the whole picture's field."""

from collections.abc import Sequence

import cv2
import numpy as np

from tracklane.engines.crops import Box
from tracklane.pipeline.domain.motion import DETAIL_FACTOR, UNKNOWN, Detail, MotionField
from tracklane.pipeline.video.far.cutting import part_of
from tracklane.pipeline.video.flow import OpticalFlow
from tracklane.pipeline.video.frames import Frame

_MAX_AREA = 0.2
"""A crop that covers more than this share of the picture enlarges too little to need finer motion."""


class CropFlow:
    """Adds the optical flow of each of one camera's crops to its motion fields."""

    def __init__(self) -> None:
        self._flows: dict[Box, tuple[OpticalFlow, Frame]] = {}
        """Each crop's flow, and what the crop showed of the last frame."""

    def reset(self) -> None:
        """Forgets the last frame, because the next does not follow on from it."""
        self._flows = {}

    def refine(self, field: MotionField, previous: Frame, frame: Frame, crops: Sequence[Box]) -> MotionField:
        """Returns `field`, the motion from `previous` to `frame`, with details for the `crops`."""
        earlier, self._flows = self._flows, {}
        details = []
        for crop in crops:
            left, top, right, bottom = crop
            if (right - left) * (bottom - top) <= _MAX_AREA:
                flow, before = earlier.get(crop) or (OpticalFlow(), part_of(previous, crop))
                part = part_of(frame, crop)
                self._flows[crop] = flow, part
                details.append(_to_detail(flow.measure(before, part), crop, field))
        return MotionField(field.cells, tuple(details)) if details else field


def _to_detail(part: MotionField, crop: Box, whole: MotionField) -> Detail:
    """Resamples a crop's own motion field to the fine cells that it covers of the whole picture's."""
    rows, columns, _ = whole.cells.shape
    fine = np.array([columns, rows]) * DETAIL_FACTOR
    corner, sides = np.array(crop[:2]), np.subtract(crop[2:], crop[:2])
    start = np.minimum(np.rint(corner * fine), fine - 1).astype(int)
    end = np.maximum(np.rint((corner + sides) * fine), start + 1).astype(int)
    cells = cv2.resize(part.cells, (end - start).tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
    scaled = np.where(cells == UNKNOWN, UNKNOWN, np.rint(cells * sides)).astype(np.int16)
    return Detail(int(start[1]), int(start[0]), MotionField(scaled))
