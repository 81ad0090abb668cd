"""Compares small grey copies of frames, and finds the blobs of change that are too small for a model."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.manifest import Box, Size
from tracklane.engines.motion.images import edge_strength

Grey = NDArray[np.uint8]
"""A (height, width) picture or mask."""

# A pixel has changed when it differs by _MIN_LEVELS plus a multiple of the difference in calm parts.
_MIN_LEVELS = 14
_NOISE_MULTIPLE = 5
_MAX_LEVELS = 32
"""More than this is never noise. Without the limit, a moving camera would pass for a noisy one."""
_TILE_PIXELS = 48
_MAX_CHANGED_TILES = 0.7
"""With change in more than this share of the tiles that show anything, the camera moves or it pours."""
_MIN_CHANGED_TILES = 0.3
"""Change in a smaller share of all tiles is local, however blank the others are."""
_GAP_PIXELS = 3
"""Changed pixels are spread this far, which joins the parts of one object into one blob."""
_MIN_CONTRAST = 2.5
"""An object differs somewhere by this many times the threshold. Shadows and reflections mostly do not."""
_MAX_CROWD_DEPTH = 2.5
"""How many times as high as the limit for far objects a blob of several may be."""
_MIN_CROWD_ASPECT = 1.2
_MAX_CROWD_ROWS = 4
"""Its objects are taken to be at least its height over this. Leaves break up into far smaller pieces."""
_CROWD_HEIGHT = 0.8
"""A crowd's objects must seem this much lower than the limit, since gaps make a near one seem low too."""
_MAX_BLOBS = 16


class Change(NamedTuple):
    """How a thumbnail differs from an earlier one."""

    levels: Grey
    """The absolute difference, less any drift of exposure."""
    threshold: float
    """The most that noise explains."""
    mask: Grey
    """1 where `levels` exceeds `threshold`, else 0."""


class Blob(NamedTuple):
    """A connected patch of change, in a thumbnail's pixels."""

    left: int
    top: int
    right: int
    bottom: int
    object_height: int
    """How high its objects are. That is its own height, unless it is a crowd."""

    @property
    def area(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


def area_of(box: Box, grid: Size) -> tuple[slice, slice]:
    """Returns the rows and columns of a grid that a box, in fractions of it, touches."""
    left, top, right, bottom = box
    rows = slice(int(top * grid.height), math.ceil(bottom * grid.height))
    return rows, slice(int(left * grid.width), math.ceil(right * grid.width))


def compare(grey: Grey, earlier: Grey) -> Change:
    """Returns where two thumbnails differ by more than noise and drift of exposure."""
    sample = np.sort(grey[::16, ::16].astype(np.int16) - earlier[::16, ::16], axis=None)
    lower, drift, upper = sample[[len(sample) * tenths // 10 for tenths in (3, 5, 7)]].tolist()
    expected = cv2.add(earlier, np.array([float(drift)])) if drift else earlier
    levels = np.asarray(cv2.absdiff(grey, expected), np.uint8)
    threshold = min(_MIN_LEVELS + _NOISE_MULTIPLE * (upper - lower) / 2, _MAX_LEVELS)
    return Change(levels, threshold, np.asarray(cv2.threshold(levels, threshold, 1, cv2.THRESH_BINARY)[1]))


def is_everywhere(change: Change, grey: Grey) -> bool:
    """Returns whether nearly all of the picture has changed, leaving aside blank parts such as the sky."""
    if not cv2.countNonZero(change.mask):
        return False
    changed = _tile_peaks(change.mask) > 0
    if changed.mean() < _MIN_CHANGED_TILES:
        return False
    showing = changed | (_tile_peaks(edge_strength(grey)) > 2 * change.threshold)
    return bool(changed.sum() > _MAX_CHANGED_TILES * showing.sum())


def find_blobs(change: Change, min_height: float, max_height: float) -> tuple[list[Blob], list[Blob]]:
    """Returns the blobs of far objects, largest first, and those of near ones, which exceed `max_height`."""
    if not cv2.countNonZero(change.mask):
        return [], []
    spread = np.asarray(cv2.dilate(change.mask, np.ones((2 * _GAP_PIXELS + 1,) * 2, np.uint8)), np.uint8)
    far, near = [], []
    for contour in cv2.findContours(spread, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        x, y, width, height = (
            x + _GAP_PIXELS,
            y + _GAP_PIXELS,
            width - 2 * _GAP_PIXELS,
            height - 2 * _GAP_PIXELS,
        )
        if height < min_height or width < 2:
            continue
        blob = Blob(x, y, x + width, y + height, height)
        if max_height < height < min(width / _MIN_CROWD_ASPECT, _MAX_CROWD_DEPTH * max_height):
            run = _typical_run(spread[blob.area]) - 2 * _GAP_PIXELS
            if run < _CROWD_HEIGHT * max_height:
                blob = blob._replace(object_height=max(run, height // _MAX_CROWD_ROWS))
        if blob.object_height > max_height:
            near.append(blob)
        elif change.levels[blob.area].max() > _MIN_CONTRAST * change.threshold:
            far.append(blob)
    far.sort(key=lambda blob: -change.mask[blob.area].size)
    return far[:_MAX_BLOBS], near


def _typical_run(mask: Grey) -> int:
    """Returns a typical height of the unbroken columns of ones in a mask."""
    steps = np.flatnonzero(np.diff(np.pad(mask.T, ((0, 0), (1, 1))).ravel()))
    runs = np.sort(steps[1::2] - steps[::2])
    return int(runs[int(0.6 * (len(runs) - 1))])


def _tile_peaks(picture: Grey) -> Grey:
    """Returns the highest value in each square tile of a picture."""
    side = min(_TILE_PIXELS, *picture.shape)
    rows, columns = (length // side for length in picture.shape)
    bands = picture[: rows * side, : columns * side].reshape(rows, side, -1).max(axis=1)
    return np.asarray(bands.reshape(rows, columns, side).max(axis=2))
