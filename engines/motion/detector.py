"""Finds the objects that move before one fixed camera."""

import cv2
import numpy as np

from tracklane.engines.colours import colour_signatures
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Pixels

_MIN_AREA = 30


class MotionDetector:
    """Learns one camera's background from its pictures, and reports what differs from it."""

    def __init__(self) -> None:
        self._background = cv2.createBackgroundSubtractorMOG2()

    def detect(self, picture: Pixels, seconds: float, label: str) -> Detections:
        """Returns the objects in the camera's next RGB picture, which was taken at `seconds`."""
        foreground = (self._background.apply(picture) == 255).view(np.uint8)
        stats = cv2.connectedComponentsWithStats(foreground)[2][1:]
        stats = stats[stats[:, 4] >= _MIN_AREA]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]) / np.tile(picture.shape[1::-1], 2)
        colours = colour_signatures(picture, boxes).tobytes()
        return Detections.of(boxes, [0.6] * len(boxes), [label] * len(boxes), colours)
