"""The kinds of array that the `motion` model works on, and typed wrappers of OpenCV's morphology."""

from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
"""A grey picture, (height, width), or the planes of an RGB one, (3, height, width)."""
Levels = NDArray[np.float32]
"""The same with fractions, or a difference of two. Either way the scale is 0 to 255."""
Mask = NDArray[np.bool_]
"""(height, width)."""

_Image = TypeVar("_Image", bound=NDArray[Any])


def brightness(planes: NDArray[Any]) -> Levels:
    """Returns the mean of a picture's three planes."""
    total: Levels = planes[0].astype(np.float32)
    total += planes[1]
    total += planes[2]
    total *= 1 / 3
    return total


def colour_edges(planes: Bytes) -> Bytes:
    """Returns the greatest `edge_strength` among a picture's planes."""
    red, green, blue = map(edge_strength, planes)
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def dilate(image: _Image, radius: int = 1) -> _Image:
    """Returns the maximum over a square around each pixel of a mask or a plane."""
    return _morph(image, cv2.MORPH_DILATE, radius)


def erode(image: _Image, radius: int = 1) -> _Image:
    """Returns the minimum over a square around each pixel of a mask or a plane."""
    return _morph(image, cv2.MORPH_ERODE, radius)


def close(mask: Mask, radius: int = 1) -> Mask:
    """Fills the gaps in a mask that are up to twice `radius` wide."""
    return _morph(mask, cv2.MORPH_CLOSE, radius)


def despeckle(mask: Mask) -> Mask:
    """Gives each pixel the value that most of its 3x3 neighbourhood has."""
    return cv2.medianBlur(mask.view(np.uint8), 3).view(bool)


def edge_strength(plane: _Image) -> _Image:
    """Returns the range of each pixel's 3x3 neighbourhood, which is the morphological gradient."""
    return _morph(plane, cv2.MORPH_GRADIENT, 1)


def _morph(image: _Image, operation: int, radius: int) -> _Image:
    square = np.ones((2 * radius + 1,) * 2, np.uint8)
    numbers = image.view(np.uint8) if image.dtype == bool else image
    result: _Image = cv2.morphologyEx(numbers, operation, square).view(image.dtype)  # type: ignore[assignment]
    return result


class Regions:
    """The connected regions of a mask. Arrays have a row for each, after row 0 for what lies outside."""

    def __init__(self, mask: Mask, connectivity: int = 8) -> None:
        self.count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
        self.labels = np.asarray(labels, np.int32)
        self._pixels = np.flatnonzero(mask)
        self._owners = self.labels.ravel()[self._pixels].astype(np.intp)
        self.areas = np.bincount(self._owners, minlength=self.count)

    def total(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the sum of (height, width) values over each region."""
        return np.asarray(np.bincount(self._owners, values.take(self._pixels), self.count), np.float64)

    def mean(self, values: NDArray[Any], where: Mask | None = None) -> NDArray[np.float64]:
        """Returns the mean of (height, width) values over each region, or over its part in `where`."""
        if where is None:
            return self.total(values) / np.maximum(self.areas, 1)
        chosen = where.take(self._pixels)
        pixels, owners = self._pixels[chosen], self._owners[chosen]
        totals = np.bincount(owners, values.take(pixels), self.count)
        return totals / np.maximum(np.bincount(owners, minlength=self.count), 1)

    def mask(self, chosen: NDArray[np.bool_]) -> Mask:
        """Returns the pixels of the chosen regions."""
        mask = np.zeros(self.labels.shape, bool)
        mask.ravel()[self._pixels] = chosen[self._owners]
        return mask
