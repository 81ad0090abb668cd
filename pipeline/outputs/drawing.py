"""Draws results on images, in place. An image is uint8 BGR, of shape (height, width, 3)."""

import functools
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Anchor
from tracklane.pipeline.domain.ground import KM_H_PER_M_S
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.track_ids import short_id
from tracklane.pipeline.outputs.label_layout import Corners, LabelLayout, Place

Colour = tuple[int, ...]
"""Blue, green and red, from 0 to 255."""
Captions = Mapping[tuple[str, str], str]
"""The text that follows a shape's name, by `("line", name)` or `("zone", name)`."""

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LINE_COLOUR = 60, 200, 255
_ZONE_COLOUR = 255, 200, 90
_IGNORED_COLOUR = 150, 150, 150
_REJECTED_COLOUR = 190, 190, 190
_TRAIL_SECONDS = 2.0
_TRAIL_STEP_SECONDS = 0.1
"""The least time between a trail's corners. Each costs as much to draw as a box."""
_BASELINE = 0.75
"""How far down a label its text stands."""


class DrawnDetection(NamedTuple):
    """A detection to draw on a still image."""

    label: str
    score: float
    box: Corners
    """In the image's pixels."""
    rejected: str = ""
    """Why it was rejected, if it was."""


class _Label(NamedTuple):
    """The text that goes with a box, or with a point of a shape."""

    key: Hashable
    """What it belongs to, from frame to frame."""
    wordings: Sequence[str]
    """Longest first. A shorter one is used where space is tight."""
    box: Corners
    colour: Colour


def draw_detections(image: Pixels, detections: Sequence[DrawnDetection], shapes: Shapes) -> None:
    """Draws shapes and detections, with rejected ones thin and grey. Earlier labels are placed first."""
    shape_labels, labels = _draw_shapes(image, shapes, {}), []
    for number, (label, score, box, rejected) in reversed(list(enumerate(detections))):
        colour = _REJECTED_COLOUR if rejected else _colour_of(label)
        _rectangle(image, box, colour, thin=bool(rejected))
        wordings = [f"{label} {score:.2f} {rejected}".strip(), rejected or label]
        labels.append(_Label(number, wordings, box, colour))
    accepted = [each.box for each in detections if not each.rejected]
    _draw_labels(image, [*reversed(labels), *shape_labels], accepted, {})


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


class _Trail(NamedTuple):
    """Where an object has stood lately, oldest first."""

    times: deque[float]
    points: deque[tuple[int, int]]
    """In the image's pixels."""


class Annotator:
    """Draws one camera's boxes, trails and shapes. Give it the frames in order, since it keeps the trails."""

    def __init__(self, shapes: Shapes, anchor: Anchor | None = None) -> None:
        self._shapes, self._anchor = shapes, anchor
        self._trails: dict[int, _Trail] = {}
        self._label_sides: dict[Hashable, int] = {}

    def paint(self, image: Pixels, message: FrameMessage, captions: Captions | None = None) -> None:
        """Draws a frame's results on its image, which may be scaled or stretched."""
        scale_x, scale_y = image.shape[1] / message.width, image.shape[0] / message.height
        trails, labels = {}, []
        for item in message.objects:
            left, top, right, bottom = item.box
            box = left * scale_x, top * scale_y, right * scale_x, bottom * scale_y
            colour = _colour_of(item.label if item.id is None else str(short_id(item.id)))
            if item.id is not None:
                trails[item.id] = self._extend_trail(item.id, box, message.pts)
                _outline(image, np.array(trails[item.id].points), colour, closed=False)
            _rectangle(image, box, colour)
            labels.append(_Label(item.id, _wordings(item), box, colour))
        self._trails = trails
        boxes = [label.box for label in labels]
        labels.sort(key=lambda label: label.key is None)  # Tracks come before mere detections.
        shape_labels = _draw_shapes(image, self._shapes, captions or {})
        self._label_sides = _draw_labels(image, shape_labels + labels, boxes, self._label_sides)

    def _extend_trail(self, track_id: int, box: Corners, pts: float) -> _Trail:
        left, top, right, bottom = box
        trail = self._trails.get(track_id) or _Trail(deque(), deque())
        y = (top + bottom) / 2 if self._anchor == "centre" else bottom
        if len(trail.times) > 1 and trail.times[-1] - trail.times[-2] < _TRAIL_STEP_SECONDS:
            trail.times.pop()
            trail.points.pop()
        trail.times.append(pts)
        trail.points.append((round((left + right) / 2), round(y)))
        while pts - trail.times[0] > _TRAIL_SECONDS:
            trail.times.popleft()
            trail.points.popleft()
        return trail


def _wordings(item: TrackedObject) -> list[str]:
    """Returns an object's label in full, and then ever shorter."""
    if item.id is None:
        return [item.label]
    number = str(short_id(item.id))
    if item.speed is None:
        return [f"{item.label} {number}", number]
    with_speed = f"{number}, {item.speed * KM_H_PER_M_S:.0f} km/h"
    return [f"{item.label} {with_speed}", with_speed, number]


def _draw_shapes(image: Pixels, shapes: Shapes, captions: Captions) -> list[_Label]:
    """Draws the regions, zones and lines, and returns their labels. A line's arrow points the way "in"."""
    size = np.array(image.shape[1::-1], float)
    labels = []

    def add_label(kind: str, name: str, point: np.ndarray, colour: Colour) -> None:
        x, y = point
        labels.append(_Label((kind, name), [name + captions.get((kind, name), "")], (x, y, x, y), colour))

    for points in shapes.ignore.values():
        _outline(image, size * points, _IGNORED_COLOUR)
    for name, zone in shapes.zones.items():
        _outline(image, size * zone.points, _ZONE_COLOUR)
        add_label("zone", name, size * min(zone.points), _ZONE_COLOUR)
    for name, line in shapes.full_lines.items():
        start, end = size * line.points
        middle = (start + end) / 2
        along = (end - start) / np.linalg.norm(end - start) * max(size) / 100
        inward = np.array([-along[1], along[0]])
        tip = middle + 3 * inward
        for stroke in ([start, end], [middle, tip], [tip - inward + along, tip, tip - inward - along]):
            _outline(image, np.array(stroke), _LINE_COLOUR, closed=False)
        # Objects pass through a line's middle, so its label goes at the end that is nearer an edge.
        outer_end = max(start, end, key=lambda point: np.abs(point / size - 0.5).max())
        add_label("line", name, outer_end, _LINE_COLOUR)
    return labels


def _draw_labels(
    image: Pixels, labels: Sequence[_Label], boxes: Sequence[Corners], last_sides: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """Draws labels clear of `boxes` and of each other, and leaves out any for which there is no room.

    Returns each one's `Place.side` by its key, which is the next frame's `last_sides`.
    """
    scale = _font_scale(image)
    layout = LabelLayout(Size(*image.shape[:2]), _patch_size("", scale).height, boxes)
    placed: list[tuple[_Label, Place, Pixels]] = []
    for label in labels:
        widths = [_patch_size(text, scale).width for text in label.wordings]
        if place := layout.place(label.box, widths, last_sides.get(label.key, 0)):
            placed.append((label, place, _patch(label.wordings[place.wording], label.colour, scale)))
    for label, place, patch in placed:
        if place.detached:
            left, top, right, bottom = label.box
            x, y = place.left + patch.shape[1] // 2, place.top + patch.shape[0] // 2
            nearest = round(min(max(x, left), right)), round(min(max(y, top), bottom))
            cv2.line(image, (x, y), nearest, label.colour, _text_thickness(scale))
    for _, place, patch in placed:
        target = image[place.top : place.top + patch.shape[0], place.left : place.left + patch.shape[1]]
        target[:] = patch[: target.shape[0], : target.shape[1]]
    return {label.key: place.side for label, place, _ in placed if label.key is not None}


@functools.lru_cache(maxsize=1024)
def _colour_of(text: str) -> Colour:
    """A colour that is always the same for the same text, and light enough to write on in black."""
    hue = np.array([[[zlib.crc32(text.encode()) % 180, 145, 255]]], np.uint8)
    return tuple(map(int, cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0]))


def _font_scale(image: Pixels) -> float:
    return max(0.36, max(image.shape) / 3000)


def _text_thickness(scale: float) -> int:
    return max(1, round(scale * 1.5))


@functools.lru_cache(maxsize=2048)
def _patch_size(text: str, scale: float) -> Size:
    """Returns the size of a label. All are equally high."""
    (width, height), below = cv2.getTextSize(text, _FONT, scale, _text_thickness(scale))
    return Size(height + below, width + 2)


@functools.lru_cache(maxsize=512)
def _patch(text: str, colour: Colour, scale: float) -> Pixels:
    """Returns black text on a coloured patch. Most labels last many frames, and copying beats drawing."""
    height, width = _patch_size(text, scale)
    patch = np.full((height, width, 3), colour, np.uint8)
    baseline = round(height * _BASELINE)
    cv2.putText(patch, text, (1, baseline), _FONT, scale, (0, 0, 0), _text_thickness(scale), cv2.LINE_AA)
    return patch


def _stroke_thickness(image: Pixels) -> int:
    return _text_thickness(_font_scale(image)) + 1


def _outline(image: Pixels, points: np.ndarray, colour: Colour, closed: bool = True) -> None:
    """Joins `points`, of shape (N, 2), which are x and y in pixels."""
    corners = points.round().astype(np.int32)
    cv2.polylines(image, [corners], closed, colour, _stroke_thickness(image), cv2.LINE_AA)


def _rectangle(image: Pixels, box: Corners, colour: Colour, thin: bool = False) -> None:
    left, top, right, bottom = map(round, box)
    cv2.rectangle(image, (left, top), (right, bottom), colour, 1 if thin else _stroke_thickness(image))
