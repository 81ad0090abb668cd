"""Draws results on a picture: boxes with their labels and trails, lines and zones."""

import functools
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tracklane.pipeline.domain.cameras import Anchor
from tracklane.pipeline.domain.ground import KM_H_PER_M_S
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage, TrackedObject
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.track_ids import short_id
from tracklane.pipeline.outputs.attribute_text import attributes_text
from tracklane.pipeline.outputs.canvas import Canvas, Colour
from tracklane.pipeline.outputs.label_layout import Corners, LabelLayout, Place

Captions = Mapping[tuple[str, str], str]
"""The text that follows a shape's name, by `("line", name)` or `("zone", name)`."""

_LINE_COLOUR = 60, 200, 255
_ZONE_COLOUR = 255, 200, 90
_IGNORED_COLOUR = 150, 150, 150
_REJECTED_COLOUR = 190, 190, 190
_MAX_VALUE_LENGTH = 24
_TRAIL_SECONDS = 2.0
_TRAIL_STEP_SECONDS = 0.1
"""The least time between a trail's corners. Each costs as much to draw as a box."""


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


def draw_detections(canvas: Canvas, detections: Sequence[DrawnDetection], shapes: Shapes) -> None:
    """Draws shapes and detections, with rejected ones thin and grey. Earlier labels are placed first."""
    shape_labels, labels = _draw_shapes(canvas, shapes, {}), []
    for number, (label, score, box, rejected) in reversed(list(enumerate(detections))):
        colour = _REJECTED_COLOUR if rejected else _colour_of(label)
        canvas.rectangle(box, colour, thin=bool(rejected))
        wordings = [f"{label} {score:.2f} {rejected}".strip(), rejected or label]
        labels.append(_Label(number, wordings, box, colour))
    accepted = [each.box for each in detections if not each.rejected]
    _draw_labels(canvas, [*reversed(labels), *shape_labels], accepted, {})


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

    def paint(self, canvas: Canvas, message: FrameMessage, captions: Captions | None = None) -> None:
        """Draws a frame's results on its picture, which may be scaled or stretched."""
        scale_x, scale_y = canvas.size.width / message.width, canvas.size.height / message.height
        trails, labels = {}, []
        for item in message.objects:
            left, top, right, bottom = item.box
            box = left * scale_x, top * scale_y, right * scale_x, bottom * scale_y
            colour = _colour_of(item.label if item.id is None else str(short_id(item.id)))
            if item.id is not None:
                trails[item.id] = self._extend_trail(item.id, box, message.pts)
                canvas.polyline(np.array(trails[item.id].points), colour, closed=False)
            canvas.rectangle(box, colour)
            labels.append(_Label(item.id, _wordings(item), box, colour))
        self._trails = trails
        boxes = [label.box for label in labels]
        labels.sort(key=lambda label: label.key is None)  # Tracks come before mere detections.
        shape_labels = _draw_shapes(canvas, self._shapes, captions or {})
        self._label_sides = _draw_labels(canvas, shape_labels + labels, boxes, self._label_sides)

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
    wordings = [number]
    if item.speed is not None:
        wordings.append(f"{number}, {item.speed * KM_H_PER_M_S:.0f} km/h")
    wordings.append(f"{item.label} {wordings[-1]}")
    if attributes := attributes_text(item.attributes, _MAX_VALUE_LENGTH):
        wordings += [f"{each}, {attributes}" for each in wordings[-2:]]
    return wordings[::-1]


def _draw_shapes(canvas: Canvas, shapes: Shapes, captions: Captions) -> list[_Label]:
    """Draws the regions, zones and lines, and returns their labels. A line's arrow points the way "in"."""
    size = np.array(canvas.size[::-1], float)
    labels = []

    def add_label(kind: str, name: str, point: np.ndarray, colour: Colour) -> None:
        x, y = point
        labels.append(_Label((kind, name), [name + captions.get((kind, name), "")], (x, y, x, y), colour))

    for points in shapes.ignore.values():
        canvas.polyline(size * points, _IGNORED_COLOUR, closed=True)
    for name, zone in shapes.zones.items():
        canvas.polyline(size * zone.points, _ZONE_COLOUR, closed=True)
        add_label("zone", name, size * min(zone.points), _ZONE_COLOUR)
    for name, line in shapes.full_lines.items():
        start, end = size * line.points
        middle = (start + end) / 2
        along = (end - start) / np.linalg.norm(end - start) * max(size) / 100
        inward = np.array([-along[1], along[0]])
        tip = middle + 3 * inward
        for stroke in ([start, end], [middle, tip], [tip - inward + along, tip, tip - inward - along]):
            canvas.polyline(np.array(stroke), _LINE_COLOUR, closed=False)
        # Objects pass through a line's middle, so its label goes at the end that is nearer an edge.
        outer_end = max(start, end, key=lambda point: np.abs(point / size - 0.5).max())
        add_label("line", name, outer_end, _LINE_COLOUR)
    return labels


def _draw_labels(
    canvas: Canvas, labels: Sequence[_Label], boxes: Sequence[Corners], last_sides: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """Draws labels clear of `boxes` and of each other, and leaves out any for which there is no room.

    Returns each one's `Place.side` by its key, which is the next frame's `last_sides`.
    """
    layout = LabelLayout(canvas.size, canvas.label_size("").height, boxes)
    placed: list[tuple[_Label, Place]] = []
    for label in labels:
        widths = [canvas.label_size(text).width for text in label.wordings]
        if place := layout.place(label.box, widths, last_sides.get(label.key, 0)):
            placed.append((label, place))
    for label, place in placed:
        if place.detached:
            left, top, right, bottom = label.box
            height, width = canvas.label_size(label.wordings[place.wording])
            x, y = place.left + width // 2, place.top + height // 2
            nearest = round(min(max(x, left), right)), round(min(max(y, top), bottom))
            canvas.line((x, y), nearest, label.colour)
    for label, place in placed:
        canvas.label(label.wordings[place.wording], (place.left, place.top), label.colour)
    return {label.key: place.side for label, place in placed if label.key is not None}


@functools.lru_cache(maxsize=1024)
def _colour_of(text: str) -> Colour:
    """A colour that is always the same for the same text, and light enough to write on in black."""
    hue = np.array([[[zlib.crc32(text.encode()) % 180, 145, 255]]], np.uint8)
    return tuple(map(int, cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0]))
