"""Measures motion within crops, whose objects are too small for the cells of the whole picture's field."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import area
from tracklane.engines.manifest import Box, Size
from tracklane.pipeline.domain.motion import DETAIL_FACTOR, UNKNOWN, Detail, MotionField
from tracklane.pipeline.video.far.blobs import area_of
from tracklane.pipeline.video.far.cutting import part_of
from tracklane.pipeline.video.flow import OpticalFlow
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.vectors import read_vectors, to_motion_field

_MAX_AREA = 0.2
"""A crop that covers more than this share of the picture enlarges too little to need finer motion."""
_FLOW_PIXELS = 288
"""The longer side at which a crop's optical flow is computed."""


def details_from_vectors(whole: MotionField, frame: Frame, crops: Sequence[Box]) -> tuple[Detail, ...]:
    """Returns finer motion for the crops of a frame whose field is `whole`, from all the codec's vectors."""
    crops = _worth_refining(crops)
    if not crops or (vectors := read_vectors(frame, fine=True)) is None:
        return ()
    cells = _resampled(to_motion_field(vectors, frame, fine=True), _fine_grid(whole))
    areas = (area_of(crop, _fine_grid(whole)) for crop in crops)
    return tuple(
        Detail(rows.start, columns.start, MotionField(cells[rows, columns].copy())) for rows, columns in areas
    )


class CropFlow:
    """Computes the optical flow of each of one camera's crops, for frames without usable vectors."""

    def __init__(self) -> None:
        self._flows: dict[Box, tuple[OpticalFlow, Frame]] = {}
        """Each crop's flow, and what the crop showed of the last frame."""

    def reset(self) -> None:
        """Forgets the last frame, because the next does not follow on from it."""
        self._flows = {}

    def details(
        self, whole: MotionField, previous: Frame, frame: Frame, crops: Sequence[Box]
    ) -> tuple[Detail, ...]:
        """Returns finer motion for the crops of a frame whose field, since `previous`, is `whole`."""
        earlier, self._flows = self._flows, {}
        details = []
        for crop in _worth_refining(crops):
            flow, before = earlier.get(crop) or (OpticalFlow(_FLOW_PIXELS), part_of(previous, crop))
            part = part_of(frame, crop)
            self._flows[crop] = flow, part
            rows, columns = area_of(crop, _fine_grid(whole))
            cells = _resampled(
                flow.measure(before, part), Size(rows.stop - rows.start, columns.stop - columns.start)
            )
            in_picture_steps = np.rint(cells * np.subtract(crop[2:], crop[:2]))
            field = MotionField(np.where(cells == UNKNOWN, UNKNOWN, in_picture_steps).astype(np.int16))
            details.append(Detail(rows.start, columns.start, field))
        return tuple(details)


def _worth_refining(crops: Sequence[Box]) -> list[Box]:
    return [crop for crop in crops if area(np.array(crop)) <= _MAX_AREA]


def _fine_grid(whole: MotionField) -> Size:
    rows, columns, _ = whole.cells.shape
    return Size(rows * DETAIL_FACTOR, columns * DETAIL_FACTOR)


def _resampled(field: MotionField, grid: Size) -> NDArray[np.int16]:
    return np.asarray(cv2.resize(field.cells, grid[::-1], interpolation=cv2.INTER_NEAREST_EXACT), np.int16)
