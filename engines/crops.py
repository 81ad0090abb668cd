"""Detects objects in whole pictures and in enlarged crops of them, and merges each picture's results."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, iou
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Box, Size
from tracklane.engines.views import Views

_FAR_SHARE = 0.1
_MAX_FAR_PIXELS = 64
_BORDER = 0.01
"""A box that comes within this share of a crop's border is taken to be cut by it."""
_SAME_OBJECT_IOU = 0.5


def far_height(whole: Size) -> float:
    """Returns the height in pixels below which an object is far, in a whole view of this size.

    Models begin to miss such objects. Those with a larger input are mostly trained on larger ones.
    """
    return min(_FAR_SHARE * max(whole), _MAX_FAR_PIXELS)


def detect_views(detector: Detector, pictures: Sequence[Views], size: Size) -> list[Detections]:
    """Returns one result for each picture. Whole views and crops share batches, at the input size `size`."""
    inputs = [pixels for each in pictures for pixels in (each.whole, *(crop.pixels for crop in each.crops))]
    step = max(detector.runner.max_batch, len(pictures))
    batches = (inputs[start : start + step] for start in range(0, len(inputs), step))
    found = itertools.chain.from_iterable(detector.detect(batch, size) for batch in batches)
    return [
        merge_views(
            next(found), Size(*each.whole.shape[:2]), [(crop.box, next(found)) for crop in each.crops]
        )
        for each in pictures
    ]


def merge_views(whole: Detections, size: Size, crops: Sequence[tuple[Box, Detections]]) -> Detections:
    """Merges the detections of a whole view of `size` with those of each crop of it.

    Within a crop, far objects are the crop's to report. An object that a crop's border cuts is left to the
    other views. Where several views report one object of one class, the highest score stays.
    """
    if not crops:
        return whole
    is_far = (whole.boxes[:, 3] - whole.boxes[:, 1]) * size.height < far_height(size)
    in_a_crop = np.any([_is_uncut(whole.boxes, box) for box, _ in crops], axis=0)
    views = [whole[~(is_far & in_a_crop)]]
    for box, found in crops:
        placed = replace(found, boxes=_to_picture(found.boxes, box))
        views.append(placed[_is_uncut(placed.boxes, box) & ~_is_part_of_cut(placed, box, views[0])])
    return _without_duplicates(views)


def _to_picture(boxes: Floats, crop: Box) -> Floats:
    """Converts (N, 4) boxes from fractions of a crop to fractions of the picture."""
    left, top, right, bottom = crop
    placed: Floats = boxes * np.tile([right - left, bottom - top], 2) + np.tile([left, top], 2)
    return placed.clip(0, 1)


def _is_uncut(boxes: Floats, crop: Box) -> NDArray[np.bool_]:
    """Returns which boxes lie clear inside a crop's borders. The picture's own edges cut nothing off."""
    sides = np.array(crop)
    inner = _to_picture(np.array([_BORDER, _BORDER, 1 - _BORDER, 1 - _BORDER]), crop)
    is_clear = np.hstack([boxes[:, :2] >= inner[:2], boxes[:, 2:] <= inner[2:]])
    return np.asarray((is_clear | np.isclose(sides, [0, 0, 1, 1])).all(axis=1))


def _is_part_of_cut(found: Detections, crop: Box, whole: Detections) -> NDArray[np.bool_]:
    """Returns which of a crop's detections are what it shows of a near object that its border cuts."""
    cut = whole[~_is_uncut(whole.boxes, crop)]
    shown = np.clip(cut.boxes, crop[:2] * 2, crop[2:] * 2)
    is_part = (iou(found.boxes, shown) > _SAME_OBJECT_IOU) & (found.labels[:, None] == cut.labels)
    return np.asarray(is_part.any(axis=1))


def _without_duplicates(views: Sequence[Detections]) -> Detections:
    """Joins views, less each box that a better one of its class in another view overlaps."""
    joined = Detections(
        boxes=np.concatenate([each.boxes for each in views]),
        scores=np.concatenate([each.scores for each in views]),
        labels=np.concatenate([each.labels for each in views]),
        colours=np.concatenate([each.colours for each in views]),
    )
    view = np.repeat(np.arange(len(views)), [len(each) for each in views])
    rivals = iou(joined.boxes, joined.boxes) > _SAME_OBJECT_IOU
    rivals &= (joined.labels[:, None] == joined.labels) & (view[:, None] != view)
    kept: list[int] = []
    for row in np.argsort(-joined.scores, kind="stable").tolist():
        if not rivals[row, kept].any():
            kept.append(row)
    return joined[np.array(kept, np.intp)]
