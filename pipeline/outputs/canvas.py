"""The pictures that results are drawn on: packed RGB or BGR arrays, and the YUV planes of a video frame."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Size
from tracklane.pipeline.video.pixels import pixels_of

Colour = tuple[int, ...]
"""Blue, green and red, from 0 to 255."""
Point = tuple[int, int]
"""X and y, in pixels."""

_BLACK = 0, 0, 0
_DIAGONALS = np.array([[[-1, -1]], [[-1, 1]], [[1, -1]], [[1, 1]]], np.int32)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_BASELINE = 0.75
"""How far down a label its text stands."""
_LUMA_WEIGHTS = {Colorspace.ITU601: (0.114, 0.587, 0.299), Colorspace.ITU709: (0.0722, 0.7152, 0.2126)}
"""The shares of blue, green and red in brightness."""


class _Plane(NamedTuple):
    """One of the arrays that hold a picture."""

    pixels: Pixels
    shift: int = 0
    """1 if it has half the picture's width and height, and 0 if it has the whole."""


class Canvas:
    """A picture that is drawn on in place. Positions and thicknesses are in its pixels."""

    def __init__(self, planes: Sequence[_Plane]) -> None:
        self._planes = planes
        self.size = Size(*planes[0].pixels.shape[:2])
        self._font_scale = max(0.36, max(self.size) / 3000)
        self.fine = _text_thickness(self._font_scale)
        """The thickness of the strokes of text."""
        self.bold = self.fine + 1
        """The thickness of boxes, trails and shapes."""

    def _inks(self, colour: Colour) -> Sequence[Colour]:
        """Returns the values that give a colour, for each plane."""
        raise NotImplementedError

    def polyline(self, points: np.ndarray, colour: Colour, closed: bool) -> None:
        """Joins `points`, of shape (N, 2), with a smooth, bold line."""
        corners = points.round().astype(np.int32)
        for (pixels, shift), ink in zip(self._planes, self._inks(colour), strict=True):
            if shift:  # OpenCV has no line two pixels wide, and the eye does not miss smoothing in colours.
                strokes = list((corners + _DIAGONALS) >> shift)
                cv2.polylines(pixels, strokes, closed, ink, self.bold >> shift)
            else:
                cv2.polylines(pixels, [corners], closed, ink, self.bold, cv2.LINE_AA)

    def line(self, start: Point, end: Point, colour: Colour) -> None:
        """Draws a fine line."""
        for (pixels, shift), ink in zip(self._planes, self._inks(colour), strict=True):
            ends = [(x >> shift, y >> shift) for x, y in (start, end)]
            cv2.line(pixels, ends[0], ends[1], ink, _shrunk(self.fine, shift))

    def rectangle(self, box: Sequence[float], colour: Colour, thin: bool = False) -> None:
        """Draws the outline of a box, which is its left, top, right and bottom."""
        left, top, right, bottom = map(round, box)
        reach = 0 if thin else (self.bold + 1) // 2
        edges = [(left, y, right, y) for y in (top, bottom)] + [(x, top, x, bottom) for x in (left, right)]
        for (pixels, shift), ink in zip(self._planes, self._inks(colour), strict=True):
            for x, y, far_x, far_y in edges:
                near = (x - reach) >> shift, (y - reach) >> shift
                cv2.rectangle(
                    pixels, near, ((far_x + reach) >> shift, (far_y + reach) >> shift), ink, cv2.FILLED
                )

    def label_size(self, text: str) -> Size:
        """Returns the size of a label. All are equally high."""
        return _label_size(text, self._font_scale)

    def label(self, text: str, corner: Point, colour: Colour) -> None:
        """Writes black text on a coloured patch, whose top left is `corner`."""
        inks = zip(self._planes, self._inks(colour), self._inks(_BLACK), strict=True)
        for (pixels, shift), ink, text_ink in inks:
            patch = _patch(text, ink, text_ink, self._font_scale, shift)
            left, top = corner[0] >> shift, corner[1] >> shift
            target = pixels[top : top + patch.shape[0], left : left + patch.shape[1]]
            target[:] = patch[: target.shape[0], : target.shape[1]]


class BgrCanvas(Canvas):
    """An array of shape (height, width, 3), in OpenCV's order of colours."""

    def __init__(self, image: Pixels) -> None:
        super().__init__([_Plane(image)])

    def _inks(self, colour: Colour) -> Sequence[Colour]:
        return [colour]


class RgbCanvas(BgrCanvas):
    """An array of shape (height, width, 3), with red first."""

    def _inks(self, colour: Colour) -> Sequence[Colour]:
        return [colour[::-1]]


class YuvCanvas(Canvas):
    """A `yuv420p` frame of limited range. Drawing on it spares converting it to RGB and back."""

    def __init__(self, frame: av.VideoFrame) -> None:
        super().__init__([_Plane(pixels_of(frame, index), min(index, 1)) for index in range(3)])
        self._matrix = colour_matrix(frame)

    def _inks(self, colour: Colour) -> Sequence[Colour]:
        return _yuv_of(colour, self._matrix)


def colour_matrix(frame: av.VideoFrame) -> Colorspace:
    """Returns BT.709 for a frame that is tagged so, and otherwise BT.601, which FFmpeg assumes too."""
    return Colorspace.ITU709 if frame.colorspace == Colorspace.ITU709 else Colorspace.ITU601


@functools.lru_cache(maxsize=1024)
def _yuv_of(colour: Colour, matrix: Colorspace) -> list[Colour]:
    weights = _LUMA_WEIGHTS[matrix]
    luma = float(np.dot(weights, colour))
    u, v = (128 + 112 / 255 * (colour[index] - luma) / (1 - weights[index]) for index in (0, 2))
    return [(round(value),) for value in (16 + 219 / 255 * luma, u, v)]


def _shrunk(length: int, shift: int) -> int:
    """Returns a length in the pixels of a plane, rounded up."""
    return (length + shift) >> shift


def _text_thickness(scale: float) -> int:
    return max(1, round(scale * 1.5))


@functools.lru_cache(maxsize=2048)
def _label_size(text: str, scale: float) -> Size:
    (width, height), below = cv2.getTextSize(text, _FONT, scale, _text_thickness(scale))
    return Size(height + below, width + 2)


@functools.lru_cache(maxsize=2048)
def _patch(text: str, ink: Colour, text_ink: Colour, scale: float, shift: int) -> Pixels:
    """Returns a label's pixels in one plane. Most labels last many frames, and copying beats drawing."""
    height, width = _label_size(text, scale)
    patch = np.full((height, width, len(ink)), ink, np.uint8)
    baseline = round(height * _BASELINE)
    cv2.putText(patch, text, (1, baseline), _FONT, scale, text_ink, _text_thickness(scale), cv2.LINE_AA)
    size = _shrunk(width, shift), _shrunk(height, shift)
    return np.asarray(
        cv2.resize(patch, size, interpolation=cv2.INTER_AREA), np.uint8
    )  # One channel gives 2D.
