"""From scaled pictures to detections: what surrounds the graph on every back end."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from engines.boxes import area
from engines.colours import colour_signatures
from engines.detections import Detections
from engines.manifest import Manifest, Size
from engines.runners import Runner

Pixels = NDArray[np.uint8]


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
        return [self._select(candidates, picture) for candidates, picture in outputs]

    def detect_image(self, image: Pixels) -> Detections:
        """One RGB picture of any size."""
        size, content = self.manifest.input.place(Size(*image.shape[:2]))
        shrinking = cv2.INTER_AREA if content.width < image.shape[1] else cv2.INTER_LINEAR
        return self.detect([np.asarray(cv2.resize(image, content[::-1], interpolation=shrinking))], size)[0]

    def _select(self, candidates: NDArray[np.float32], picture: Pixels) -> Detections:
        thresholds = self.manifest.thresholds
        rows = candidates[candidates[:, 4] >= thresholds.weak].astype(np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        rows[:, :4] = np.clip(rows[:, :4] / np.tile(picture.shape[1::-1], 2), 0, 1)
        rows = rows[(area(rows[:, :4]) > 0) & (self._labels[rows[:, 5].astype(int)] != "")]
        boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
        rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        kept = list(
            cv2.dnn.NMSBoxesBatched(rectangles, scores.tolist(), classes.tolist(), 0, thresholds.overlap)
        )
        return Detections(
            boxes[kept], scores[kept], self._labels[classes[kept]], colour_signatures(picture, boxes[kept])
        )
