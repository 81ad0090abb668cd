"""Makes a camera's previews, the small JPEG pictures that the web view shows."""

import math
import time

import cv2
from av.video.reformatter import VideoReformatter

from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.video.frames import Frame

_LONGER_SIDE_PIXELS = {Interest.SOME: 480, Interest.CLOSE: 960}
_INTERVAL_SECONDS = {Interest.SOME: 0.19, Interest.CLOSE: 0.095}
_QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 75]


class Previewer:
    """Encodes frames as JPEG previews, at the size and rate that the viewers' `Interest` level sets."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._made = -math.inf

    def jpeg(self, frame: Frame, interest: Interest) -> bytes | None:
        """Returns the frame as a JPEG, or None if no preview is due."""
        if not interest or time.monotonic() - self._made < _INTERVAL_SECONDS[interest]:
            return None
        self._made = time.monotonic()
        size = frame.display_size_within(_LONGER_SIDE_PIXELS[interest])
        return cv2.imencode(".jpg", frame.scaled(self._scaler, size, "bgr24"), _QUALITY)[1].tobytes()
