"""Draws results on images, in place. An image is uint8 BGR, of shape (height, width, 3)."""

import zlib
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.shapes import Shapes

Colour = Sequence[int]
"""Blue, green and red, from 0 to 255."""
Captions = Mapping[tuple[str, str], str]
"""The text that follows a shape's name, by `("line", name)` or `("zone", name)`."""

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LINE_COLOUR = 60, 200, 255
_ZONE_COLOUR = 255, 200, 90
_IGNORED_COLOUR = 150, 150, 150
_TRAIL_SECONDS = 2.0


def draw_box(image: Pixels, label: str, score: float, box: list[float]) -> None:
    """Draws one detection. `box` is left, top, right and bottom, in the image's pixels."""
    _box(image, f"{label} {score:.2f}", box, _colour_of(label))


class CountCaptions:
    """Counts one camera's events, and words the totals for `Annotator.paint`."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._counts: Counter[tuple[str, str | None]] = Counter()
        """By a crossing's direction or another event's type, and the shape's name."""

    def add(self, events: Iterable[EventMessage]) -> None:
        self._counts.update((event.direction or event.type, event.name) for event in events)

    def captions(self) -> Captions:
        """The totals so far, such as ": 3 in, 1 out" for a line and ": 2 inside" for a zone."""
        counts, captions = self._counts, {}
        for name in self._shapes.lines:
            captions["line", name] = f": {counts['in', name]} in, {counts['out', name]} out"
        for name in self._shapes.zones:
            captions["zone", name] = f": {counts['zone_entered', name] - counts['zone_left', name]} inside"
        return captions


class _TrailPoint(NamedTuple):
    """Where an object's feet were at one time, in the image's pixels."""

    pts: float
    x: float
    y: float


class Annotator:
    """Draws one camera's boxes, trails and shapes. Give it the frames in order, since it keeps the trails."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._trails: dict[int, deque[_TrailPoint]] = {}

    def paint(self, image: Pixels, message: FrameMessage, captions: Captions | None = None) -> None:
        """Draws a frame's results on its image, which may be scaled. IDs show as their last three digits."""
        size = np.array(image.shape[1::-1], float)
        scale = size / (message.width, message.height)
        trails = {}
        for item in message.objects:
            left, top, right, bottom = np.tile(scale, 2) * item.box
            colour = _colour_of(f"{item.id or item.label}")
            caption = item.label
            if item.id is not None:
                caption += f" {item.id % 1000}"
                trail = trails[item.id] = self._trails.get(item.id, deque())
                trail.append(_TrailPoint(message.pts, (left + right) / 2, bottom))
                while message.pts - trail[0].pts > _TRAIL_SECONDS:
                    trail.popleft()
                _outline(image, np.array([(point.x, point.y) for point in trail]), colour, closed=False)
            _box(image, caption, [left, top, right, bottom], colour)
        self._trails = trails
        self._paint_shapes(image, size, captions or {})

    def _paint_shapes(self, image: Pixels, size: np.ndarray, captions: Captions) -> None:
        """Draws the regions, zones and lines. A line's arrow points the way that counts as "in"."""
        for points in self._shapes.ignore.values():
            _outline(image, size * points, _IGNORED_COLOUR)
        for name, zone in self._shapes.zones.items():
            _outline(image, size * zone.points, _ZONE_COLOUR)
            x, y = size * min(zone.points)
            _caption(image, name + captions.get(("zone", name), ""), x, y, _ZONE_COLOUR)
        for name, line in self._shapes.lines.items():
            start, end = size * line
            middle = (start + end) / 2
            along = (end - start) / np.linalg.norm(end - start) * max(size) / 100
            inward = np.array([-along[1], along[0]])
            tip = middle + 3 * inward
            for stroke in ([start, end], [middle, tip], [tip - inward + along, tip, tip - inward - along]):
                _outline(image, np.array(stroke), _LINE_COLOUR, closed=False)
            caption = name + captions.get(("line", name), "")
            _caption(image, caption, middle[0], middle[1] - max(size) / 40, _LINE_COLOUR)


def _colour_of(text: str) -> Colour:
    """A bright colour that is always the same for the same text."""
    hue = np.array([[[zlib.crc32(text.encode()) % 180, 170, 255]]], np.uint8)
    return list(map(int, cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0]))


def _font_scale(image: Pixels) -> float:
    return max(0.4, max(image.shape) / 2400)


def _text_thickness(image: Pixels) -> int:
    return max(1, round(_font_scale(image) * 1.5))


def _outline(image: Pixels, points: np.ndarray, colour: Colour, closed: bool = True) -> None:
    """Joins `points`, of shape (N, 2), which are x and y in pixels."""
    cv2.polylines(
        image, [points.round().astype(np.int32)], closed, colour, _text_thickness(image) + 1, cv2.LINE_AA
    )


def _box(image: Pixels, caption: str, box: list[float], colour: Colour) -> None:
    left, top, right, bottom = map(round, box)
    cv2.rectangle(image, (left, top), (right, bottom), colour, _text_thickness(image) + 1)
    _caption(image, caption, left, top, colour)


def _caption(image: Pixels, text: str, x: float, y: float, colour: Colour) -> None:
    """Draws text on a coloured patch, above and to the right of a point as far as the image allows."""
    scale, thickness = _font_scale(image), _text_thickness(image)
    (width, height), below = cv2.getTextSize(text, _FONT, scale, thickness)
    left = max(0, min(round(x), image.shape[1] - width - 2))
    base = max(round(y), height + below + 2)
    cv2.rectangle(image, (left, base - height - below - 2), (left + width + 2, base), colour, cv2.FILLED)
    cv2.putText(image, text, (left + 1, base - below), _FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)
