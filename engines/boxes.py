"""Box arithmetic on (N, 4) arrays, in any one coordinate space.

Corner boxes are left, top, right, bottom. Centred boxes are centre x, centre y, width, height.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_TO_CENTRED: Floats = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
_TO_CORNERS: Floats = np.linalg.inv(_TO_CENTRED).astype(np.float64)


def to_centred(corners: Floats) -> Floats:
    """Converts corner boxes to centred boxes."""
    return corners @ _TO_CENTRED


def to_corners(centred: Floats) -> Floats:
    """Converts centred boxes to corner boxes. It is the inverse of `to_centred`."""
    return centred @ _TO_CORNERS


def area(corners: Floats) -> Floats:
    """Returns the area of each corner box, which is 0 for one that is inside out."""
    sides = np.maximum(corners[..., 2:] - corners[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def shared_area(first: Floats, second: Floats) -> Floats:
    """Returns the area of the intersection of two arrays of corner boxes that broadcast together."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return area(np.concatenate([top_left, bottom_right], axis=-1))


def iou(first: Floats, second: Floats) -> Floats:
    """Returns the intersection over union of every pair of corner boxes, (N, M).

    Boxes without area overlap nothing.
    """
    shared = shared_area(first[:, None], second)
    return shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-12)
