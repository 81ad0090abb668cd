"""Hides the classes of a camera's `blur` in its pictures, and the whole picture wherever they are unknown."""

import math
from collections.abc import Sequence
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.evidence import BlurSpan
from tracklane.pipeline.domain.packets import SAME_FRAME_SECONDS
from tracklane.pipeline.transport import blur_spans
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.video.pixels import pixels_of

_NEIGHBOUR_SECONDS = 0.5
"""The boxes of the spans this near are hidden too, since a detector misses an object now and then."""
_PAGE_SECONDS = 30.0
_PREVIEW_QUALITY = 75
_CELLS, _WHOLE_CELLS = 6, 12
"""How many cells of colour are left along the longer side of a box, and of a picture that is hidden whole."""


class Blur:
    """Blurs one camera's upright pictures in place, given their `pts`."""

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        self._client, self._camera = client, camera
        self._spans: list[BlurSpan] = []
        self._loaded = math.inf, -math.inf

    def hide(self, image: NDArray[Any], pts: float) -> None:
        """Takes an array of (height, width) or (height, width, channels)."""
        _hide(image, self._boxes(pts))

    def hide_planes(self, picture: av.VideoFrame, pts: float) -> None:
        """Takes a planar picture that no decoder still refers to."""
        boxes = self._boxes(pts)
        for index in range(len(picture.planes)):
            _hide(pixels_of(picture, index), boxes)

    def hide_in_jpeg(self, jpeg: bytes, pts: float) -> bytes:
        image = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
        self.hide(image, pts)
        return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _PREVIEW_QUALITY])[1].tobytes()

    def _boxes(self, pts: float) -> list[list[float]] | None:
        """Returns the boxes to hide in a frame, or None if they are not known."""
        if not self._loaded[0] <= pts <= self._loaded[1]:
            start, end = pts - _NEIGHBOUR_SECONDS, pts + _PAGE_SECONDS + _NEIGHBOUR_SECONDS
            spans, wanted = (
                blur_spans.between(self._client, self._camera, start, end),
                self._camera.options.blur,
            )
            self._spans = [span for span in spans if set(wanted).issubset(span.classes)]
            self._loaded = pts, pts + _PAGE_SECONDS
        near = [span for span in self._spans if _holds(span, pts, _NEIGHBOUR_SECONDS)]
        if not any(_holds(span, pts, SAME_FRAME_SECONDS) for span in near):
            return None
        return [box for span in near for box in span.boxes]


def hide_whole(image: NDArray[Any]) -> None:
    """Blurs all of a picture in place, as is done where nothing is known about it."""
    _smear(image, _WHOLE_CELLS)


def _holds(span: BlurSpan, pts: float, margin: float) -> bool:
    return span.start - margin <= pts <= span.end + margin


def _hide(image: NDArray[Any], boxes: Sequence[Sequence[float]] | None) -> None:
    if boxes is None:
        hide_whole(image)
        return
    height, width = image.shape[:2]
    corners = np.clip(np.reshape(boxes, (-1, 4)), 0, 1) * (width, height, width, height)
    for left, top, right, bottom in np.unique(corners, axis=0).tolist():
        _smear(image[int(top) : math.ceil(bottom), int(left) : math.ceil(right)], _CELLS)


def _smear(region: NDArray[Any], cells: int) -> None:
    """Leaves only a few cells of colour in a region. Unlike a Gaussian blur, that cannot be undone."""
    height, width = region.shape[:2]
    if height and width:
        scale = cells / max(height, width)
        few = max(1, round(width * scale)), max(1, round(height * scale))
        step = max(1, min(height // few[1], width // few[0]) // 8)  # A sample gives each cell's mean.
        small = cv2.resize(region[::step, ::step], few, interpolation=cv2.INTER_AREA)
        region[...] = cv2.resize(small, (width, height))
