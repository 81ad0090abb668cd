"""Tells a blob of change that travels from one that does not, such as a clock, rain or leaves.

A few patches of the blob are traced back through earlier thumbnails. An object's have come at a steady
velocity, and a long way.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np

from tracklane.engines.motion.images import edge_strength
from tracklane.pipeline.video.far.blobs import Blob, Change, Grey

Point = tuple[int, int]
"""x and y, in a thumbnail's pixels."""

_PATCHES = 5
"""How many patches of a blob are traced. One that is wider than high, such as a crowd, gets twice as many."""
_MAX_SPEED = 6.0
"""The fastest that an object is expected to go, in its own heights a second."""
_MAX_REACH_PIXELS = 40
"""The furthest that it is looked for between two thumbnails. The cost grows with the square of this."""
_STEP_TOLERANCE = 0.35
"""By what share a step may differ from the one after it."""
_MATCH_RATIO = 0.4
"""A patch has moved if it fits another place with less than this share of the error at its own."""
_RETURN_RATIO = 0.15
"""It has returned if it fitted its place earlier with less than this share of the latest error there."""
_SWAYING_SHARE = 0.6
"""A blob sways if this share of its moving patches have returned."""
_MIN_STEPS = 3
_MIN_TRAVEL = 0.6
"""How far a traveller has come, in its own heights."""
_MIN_TRAVEL_PIXELS = 12


class Thumbnail(NamedTuple):
    """A small grey copy of a frame."""

    pts: float
    grey: Grey


class Travel(Enum):
    """How sure it is that a blob travels."""

    SWAYS = auto()
    """It has come back to where it lately was."""
    NONE = auto()
    POSSIBLE = auto()
    """It has moved steadily, but not yet far."""
    CERTAIN = auto()


def judge_travel(
    blob: Blob, change: Change, history: Sequence[Thumbnail], demand: float, quorum: int
) -> Travel:
    """Judges a blob of the `change` between the last two thumbnails of `history`.

    `demand` multiplies the way that it must have come. Above 1, nothing gets the benefit of the doubt.
    `quorum` is how many of its patches must have come that far.
    """
    verdict = Travel.NONE
    far_enough = demand * max(_MIN_TRAVEL * blob.object_height, _MIN_TRAVEL_PIXELS)
    steady_steps = 1 if _is_new(blob, change, history) else 2
    moved = returned = travelled = 0
    for point in _patch_centres(blob, change, history[-1].grey):
        steps = 0
        for steps, origin in enumerate(_trace(point, blob.object_height, history), 1):
            distance = math.dist(point, origin)
            # Long steps leave room for chance matches, as of one raindrop with another.
            enough_steps = _MIN_STEPS + 1 if distance > steps * blob.object_height else _MIN_STEPS
            if steps >= enough_steps and distance >= far_enough:
                travelled += 1
                break
            if steps >= steady_steps and demand <= 1:
                verdict = Travel.POSSIBLE
        if travelled >= quorum:
            return Travel.CERTAIN
        if steps:
            moved += 1
            returned += _has_returned(point, blob.object_height, history, steps)
    return Travel.SWAYS if returned >= max(2, _SWAYING_SHARE * moved) else verdict


def _has_returned(point: Point, object_height: int, history: Sequence[Thumbnail], steps: int) -> bool:
    """Returns whether a patch, which has moved for the last `steps`, was in the same place before them."""
    *older, earlier, later = history
    radius = _patch_radius(object_height)
    patch = _patch_at(later.grey, point, radius)
    limit = _RETURN_RATIO * cv2.norm(patch, _patch_at(earlier.grey, point, radius), cv2.NORM_L2SQR)
    return any(_best_fit(patch, each.grey, point, 1)[0] < limit for each in older[: len(history) - 1 - steps])


def _is_new(blob: Blob, change: Change, history: Sequence[Thumbnail]) -> bool:
    """Returns whether a blob's place was calm until just now, so that it has had time for one step only.

    An object that comes into sight takes one thumbnail to appear, and shows its first step in the next.
    """
    before = [each.grey[blob.area] for each in history][-4:-1]
    calm = (cv2.absdiff(*pair).max() < change.threshold for pair in itertools.pairwise(before))
    return len(history) < 3 or any(calm)


def _patch_radius(object_height: int) -> int:
    return max(3, object_height // 8)


def _patch_centres(blob: Blob, change: Change, grey: Grey) -> Iterator[Point]:
    """Yields the points of a blob around which the picture has both changed and has detail, best first."""
    radius = _patch_radius(blob.object_height)
    detail = np.minimum(change.levels[blob.area], edge_strength(grey[blob.area])).astype(np.float32)
    strength = cv2.blur(detail, (radius + 1, 2 * radius + 1), borderType=cv2.BORDER_CONSTANT)
    for _ in range(_PATCHES * (2 if blob.right - blob.left > blob.object_height else 1)):
        _, peak, _, (x, y) = cv2.minMaxLoc(strength)
        if peak < change.threshold / 2:
            return
        yield blob.left + x, blob.top + y
        cv2.circle(strength, (x, y), radius, 0, cv2.FILLED)


def _trace(point: Point, object_height: int, history: Sequence[Thumbnail]) -> Iterator[Point]:
    """Yields where the patch at `point` was in each earlier thumbnail, for as long as it moved steadily."""
    step, step_seconds = None, 0.0
    for index in range(len(history) - 1, 0, -1):
        later, earlier = history[index], history[index - 1]
        seconds = later.pts - earlier.pts
        if step is None:
            expected, reach = point, min(object_height * _MAX_SPEED * seconds, _MAX_REACH_PIXELS)
        else:
            x, y = (each * seconds / step_seconds for each in step)
            expected = round(point[0] + x), round(point[1] + y)
            reach = max(1, seconds / step_seconds) + _STEP_TOLERANCE * math.hypot(x, y)
            if reach > _MAX_REACH_PIXELS:  # The video has a gap.
                return
        origin = _match(later.grey, earlier.grey, point, _patch_radius(object_height), expected, round(reach))
        if origin is None:
            return
        yield origin
        step, step_seconds, point = (origin[0] - point[0], origin[1] - point[1]), seconds, origin


def _match(
    later: Grey, earlier: Grey, point: Point, radius: int, expected: Point, reach: int
) -> Point | None:
    """Returns where, within `reach` of `expected`, a patch came from. None if it did not move there."""
    patch = _patch_at(later, point, radius)
    error_in_place = cv2.norm(patch, _patch_at(earlier, point, radius), cv2.NORM_L2SQR)
    error, origin = _best_fit(patch, earlier, expected, reach)
    # A blank patch, or the background that an object has left, fits anywhere as well as a plain grey does.
    error_of_plain_grey = cv2.meanStdDev(patch)[1].item() ** 2 * patch.size
    if error >= min(_MATCH_RATIO * error_in_place, error_of_plain_grey):
        return None
    return origin


def _patch_at(grey: Grey, centre: Point, radius: int) -> Grey:
    """Returns an upright patch. What lies beyond the picture repeats its edge."""
    size = 2 * max(2, radius * 2 // 3) + 1, 2 * radius + 1
    return np.asarray(cv2.getRectSubPix(grey, size, centre), np.uint8)


def _best_fit(patch: Grey, grey: Grey, around: Point, reach: int) -> tuple[float, Point]:
    """Returns a patch's least squared error in a picture, within `reach` of a point, and where that is."""
    height, width = patch.shape
    window = cv2.getRectSubPix(grey, (width + 2 * reach, height + 2 * reach), around)
    error, _, (x, y), _ = cv2.minMaxLoc(cv2.matchTemplate(window, patch, cv2.TM_SQDIFF))
    return error, (around[0] + x - reach, around[1] + y - reach)
