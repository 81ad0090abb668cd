"""From scaled pictures to detections: what surrounds the graph on every back end."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from engines.boxes import area
from engines.detections import Detections
from engines.manifest import Manifest, Size
from engines.runners import Runner

Pixels = NDArray[np.uint8]


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Scales a picture or one plane of it. Large steps average, so that fine texture does not alias."""
    if pixels.shape[0] > 2 * size.height and pixels.shape[1] > 2 * size.width:
        # Halving has a fast path in OpenCV, which averaging by other factors lacks.
        double = cv2.resize(pixels, (2 * size.width, 2 * size.height))
        return np.asarray(cv2.resize(double, (size.width, size.height), interpolation=cv2.INTER_AREA))
    return np.asarray(cv2.resize(pixels, (size.width, size.height)))


class Detector:
    def __init__(self, manifest: Manifest, runner: Runner) -> None:
        self.manifest = manifest
        self.runner = runner
        self._labels = np.array(manifest.labels)

    def detect(self, pictures: Sequence[Pixels], size: Size) -> list[Detections]:
        """One batch of RGB pictures, each already scaled as `InputSpec.place` says for an input of `size`."""
        batch = np.full((len(pictures), *size, 3), self.manifest.input.padding, np.uint8)
        for row, picture in zip(batch, pictures, strict=True):
            row[: picture.shape[0], : picture.shape[1]] = picture
        outputs = zip(self.runner.run(batch), pictures, strict=True)
        return [self._select(candidates, Size(*picture.shape[:2])) for candidates, picture in outputs]

    def detect_image(self, image: Pixels) -> Detections:
        """One RGB picture of any size."""
        placement = self.manifest.input.place(Size(*image.shape[:2]))
        return self.detect([resize(image, placement.content)], placement.size)[0]

    def _select(self, candidates: NDArray[np.float32], content: Size) -> Detections:
        thresholds = self.manifest.thresholds
        rows = candidates[candidates[:, 4] >= thresholds.weak].astype(np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        boxes = np.clip(rows[:, :4] / np.tile([content.width, content.height], 2), 0, 1)
        classes = rows[:, 5].astype(np.int32)
        usable = (area(boxes) > 0) & (self._labels[classes] != "")
        found = Detections(boxes, rows[:, 4], self._labels[classes])[usable]
        rectangles = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(rectangles, found.scores, classes[usable], 0, thresholds.overlap)  # type: ignore[call-overload]
        return found[np.asarray(kept, np.intp)]
