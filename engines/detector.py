"""Turns pictures into detections: the preprocessing and postprocessing that all back ends share."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tracklane.engines import MAX_IMAGE_PIXELS
from tracklane.engines.boxes import area, iou
from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Manifest, Size
from tracklane.engines.runner import Runner

Pixels = NDArray[np.uint8]
"""An RGB picture, (height, width, 3), or a batch of them."""

_DUPLICATE_IOU = 0.6
"""Boxes of one class that overlap more than this are blended, where blending is on."""


def read_picture(path: Path) -> Pixels:
    """Reads an image file as RGB, turned upright as its EXIF tag says."""
    data = np.fromfile(path, np.uint8)  # `cv2.imread` fails on a TIFF that is rotated.
    try:
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if len(data) else None
    except cv2.error:
        raise UserError(f"{path} has more than {MAX_IMAGE_PIXELS // 10**6} million pixels.") from None
    if image is None:
        raise UserError(f"{path} is not an image that can be read.")
    return np.asarray(image)


def scale(image: Pixels, size: Size) -> Pixels:
    """Resizes an image to exactly `size`, whatever its aspect ratio."""
    method = cv2.INTER_AREA if size.width < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size[::-1], interpolation=method))


def pad_batch(grey: int, pictures: Sequence[Pixels], size: Size) -> Pixels:
    """Stacks pictures into one batch of `size`, each at the top left and padded with the level `grey`."""
    batch = np.empty((len(pictures), *size, 3), np.uint8)
    for row, picture in zip(batch, pictures, strict=True):
        height, width, _ = picture.shape
        row[:height, :width] = picture
        row[height:] = grey
        row[:height, width:] = grey
    return batch


def fit_batch(spec: InputSpec, images: Sequence[Pixels], size: Size) -> Pixels:
    """Scales and pads RGB images of any sizes into a graph's input, (N, height, width, 3)."""
    one_size = replace(spec, sizes=(size,))
    scaled = [scale(image, one_size.place(Size(*image.shape[:2])).content) for image in images]
    return pad_batch(spec.padding, scaled, size)


class Detector:
    """Runs a model on pictures, then thresholds its candidates and suppresses their duplicates.

    With `blend`, each box is the mean of its near duplicates, which jitters less from frame to frame.
    """

    def __init__(self, manifest: Manifest, runner: Runner, blend: bool = False) -> None:
        self._blend = blend and manifest.repeats_boxes
        self.manifest = manifest
        self.runner = runner
        self._labels = np.array(manifest.labels)

    def detect(self, pictures: Sequence[Pixels], size: Size) -> list[Detections]:
        """Detects objects in one batch of RGB pictures.

        Each picture must already be scaled as `InputSpec.place` says for an input of `size`.
        """
        batch = pad_batch(self.manifest.input.padding, pictures, size)
        outputs = zip(self.runner.run(batch), pictures, strict=True)
        return [self._select(candidates, picture) for candidates, picture in outputs]

    def detect_image(self, image: Pixels) -> Detections:
        """Detects objects in one RGB picture of any size."""
        size, content = self.manifest.input.place(Size(*image.shape[:2]))
        return self.detect([scale(image, content)], size)[0]

    def _select(self, candidates: NDArray[np.float32], picture: Pixels) -> Detections:
        """Turns one picture's candidates, (N, 6) in input pixels, into its detections."""
        thresholds = self.manifest.thresholds
        rows = candidates[candidates[:, 4] >= thresholds.weak].astype(np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        if (highest := rows[:, 5].max(initial=0)) >= len(self._labels):
            raise UserError(f"The model found class {highest:.0f}, but has only {len(self._labels)} labels.")
        height, width, _ = picture.shape
        rows[:, :4] = np.clip(rows[:, :4] / (width, height, width, height), 0, 1)
        rows = rows[(area(rows[:, :4]) > 0) & (self._labels[rows[:, 5].astype(int)] != "")]
        boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
        rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        kept = list(
            cv2.dnn.NMSBoxesBatched(rectangles, scores.tolist(), classes.tolist(), 0, thresholds.nms_iou)
        )
        chosen = boxes[kept]
        if self._blend and kept:
            is_duplicate = (iou(chosen, boxes) > _DUPLICATE_IOU) & (classes[kept, None] == classes)
            weights = np.where(is_duplicate, scores, 0)
            # A box too small for its IoU to be computed stays itself.
            weights[range(len(kept)), kept] += 1e-9
            chosen = weights @ boxes / weights.sum(axis=1, keepdims=True)
        return Detections(
            boxes=chosen,
            scores=scores[kept],
            labels=self._labels[classes[kept]],
            colours=colour_signatures(picture, chosen),
        )
