"""Draws results into BGR pictures."""

import zlib
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.messages import FrameMessage
from tracklane.pipeline.domain.shapes import Shapes

Colour = Sequence[int]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LINE_COLOUR, _ZONE_COLOUR, _IGNORED_COLOUR = (60, 200, 255), (255, 200, 90), (150, 150, 150)
_TRAIL_SECONDS = 2.0


def draw_box(image: Pixels, label: str, score: float, box: list[float]) -> None:
    _box(image, f"{label} {score:.2f}", box, _colour_of(label))


class Annotator:
    """Takes one camera's frames in order. IDs are shown by their last three digits."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._trails: dict[int, deque[tuple[float, float, float]]] = {}

    def paint(self, image: Pixels, message: FrameMessage, captions: dict[tuple[str, str], str]) -> None:
        """`captions` follow the names of the `("line", name)` and `("zone", name)` that they are for."""
        size = np.array(image.shape[1::-1], float)
        scale, trails = size / (message.width, message.height), {}
        for item in message.objects:
            left, top, right, bottom = np.tile(scale, 2) * item.box
            colour, caption = _colour_of(f"{item.id or item.label}"), item.label
            if item.id is not None:
                caption += f" {item.id % 1000}"
                trail = trails[item.id] = self._trails.get(item.id, deque())
                trail.append((message.pts, (left + right) / 2, bottom))
                while message.pts - trail[0][0] > _TRAIL_SECONDS:
                    trail.popleft()
                _outline(image, np.array(trail)[:, 1:], colour, closed=False)
            _box(image, caption, [left, top, right, bottom], colour)
        self._trails = trails
        self._paint_shapes(image, size, captions)

    def _paint_shapes(self, image: Pixels, size: np.ndarray, captions: dict[tuple[str, str], str]) -> None:
        for points in self._shapes.ignore.values():
            _outline(image, size * points, _IGNORED_COLOUR)
        for name, zone in self._shapes.zones.items():
            _outline(image, size * zone.points, _ZONE_COLOUR)
            x, y = size * min(zone.points)
            _caption(image, name + captions.get(("zone", name), ""), x, y, _ZONE_COLOUR)
        for name, line in self._shapes.lines.items():
            start, end = size * line
            middle, along = (start + end) / 2, (end - start) / np.linalg.norm(end - start) * max(size) / 100
            inward = np.array([-along[1], along[0]])
            tip = middle + 3 * inward
            for stroke in ([start, end], [middle, tip], [tip - inward + along, tip, tip - inward - along]):
                _outline(image, np.array(stroke), _LINE_COLOUR, closed=False)
            caption = name + captions.get(("line", name), "")
            _caption(image, caption, middle[0], middle[1] - max(size) / 40, _LINE_COLOUR)


def _colour_of(text: str) -> Colour:
    hue = np.array([[[zlib.crc32(text.encode()) % 180, 170, 255]]], np.uint8)
    return list(map(int, cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0]))


def _text_scale(image: Pixels) -> tuple[float, int]:
    scale = max(0.4, max(image.shape) / 2400)
    return scale, max(1, round(scale * 1.5))


def _outline(image: Pixels, points: np.ndarray, colour: Colour, closed: bool = True) -> None:
    cv2.polylines(
        image, [points.round().astype(np.int32)], closed, colour, _text_scale(image)[1] + 1, cv2.LINE_AA
    )


def _box(image: Pixels, caption: str, box: list[float], colour: Colour) -> None:
    left, top, right, bottom = map(round, box)
    cv2.rectangle(image, (left, top), (right, bottom), colour, _text_scale(image)[1] + 1)
    _caption(image, caption, left, top, colour)


def _caption(image: Pixels, text: str, x: float, y: float, colour: Colour) -> None:
    """Above and right of a point, as far as the picture allows."""
    scale, thickness = _text_scale(image)
    (width, height), below = cv2.getTextSize(text, _FONT, scale, thickness)
    left, base = max(0, min(round(x), image.shape[1] - width - 2)), max(round(y), height + below + 2)
    cv2.rectangle(image, (left, base - height - below - 2), (left + width + 2, base), colour, cv2.FILLED)
    cv2.putText(image, text, (left + 1, base - below), _FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)
