"""A cheap signature of an object's colours, which tells objects apart when their boxes cross."""

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats

_STRIPES = 4
_LEVELS = 8
"""The bins of each channel's histogram."""
SIGNATURE_LENGTH = _STRIPES * 3 * _LEVELS

# Where a box is sampled, as fractions of its height and width. Its sides are mostly background.
_ROWS = np.linspace(0.05, 0.95, 6 * _STRIPES)
_COLUMNS = np.linspace(0.2, 0.8, 8)
# Dark shades get finer steps, since so much of what people wear is dark.
_LEVEL_OF = (np.sqrt(np.arange(256) / 256) * _LEVELS).astype(np.intp)


def colour_signatures(picture: NDArray[np.uint8], boxes: Floats) -> NDArray[np.uint8]:
    """Returns a signature for each box, (N, SIGNATURE_LENGTH).

    A signature holds the square root of each channel's histogram in each horizontal stripe of the box, scaled
    to 0-255. `boxes` are (N, 4) corners, as fractions of the (height, width, 3) picture.
    """
    height, width, _ = picture.shape
    left, top, right, bottom = boxes.T[:, :, None]
    x = ((left + (right - left) * _COLUMNS) * width).astype(np.intp).clip(0, width - 1)
    y = ((top + (bottom - top) * _ROWS) * height).astype(np.intp).clip(0, height - 1)
    samples = len(_ROWS) * len(_COLUMNS) // _STRIPES
    levels = _LEVEL_OF[picture[y[:, :, None], x[:, None, :]]].reshape(-1, samples, 3)
    # Each histogram gets its own range of bins, so that one call counts them all.
    bins = levels + _LEVELS * np.arange(len(levels) * 3).reshape(-1, 1, 3)
    counts = np.bincount(bins.ravel(), minlength=len(boxes) * SIGNATURE_LENGTH)
    return (255 * np.sqrt(counts / samples)).astype(np.uint8).reshape(-1, SIGNATURE_LENGTH)
