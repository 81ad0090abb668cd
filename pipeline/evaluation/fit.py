"""Checks that labels are of a video, and finds which of its frames they cover."""

import logging
from dataclasses import replace

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.evaluation.ground_truth import GroundTruth
from tracklane.pipeline.evaluation.metrics import corners_of

log = logging.getLogger(__name__)

_MAX_SHARE_OUTSIDE = 0.05
"""The share of boxes that may lie wholly outside the picture. Some labels follow an object out of it."""
_MAX_FRACTION = 1.5
"""If no box is wider or higher than this, they are in fractions of the picture, and not in pixels."""
_EXTRA_FRAMES = 2
"""How far labels may run past the last frame, since programs disagree a little on a video's length."""
_MAX_UNLABELLED_SHARE = 0.1
"""A longer stretch without labels at either end of a video is taken as not labelled, and not as empty."""
_MIN_SPARSE_FRAMES = 5
"""It takes this many labelled frames to tell that only every Nth frame is labelled."""


def in_source_pixels(truth: GroundTruth, size: Size, display_size: Size) -> GroundTruth:
    """Returns labels in the pixels of a picture of `size`. Raises `UserError` if they are of another picture.

    Some labelling tools show a squeezed video at its `display_size`, and save boxes in those pixels.
    """
    boxes = truth.rows[truth.scored]
    if boxes[:, 4:].max() <= _MAX_FRACTION:
        raise UserError("their boxes are fractions of the picture, and must be pixels")
    corners = corners_of(boxes)
    if _share_outside(corners, size) <= _MAX_SHARE_OUTSIDE:
        return truth
    if _share_outside(corners, display_size) > _MAX_SHARE_OUTSIDE:
        right, bottom = corners[:, 2:].max(axis=0)
        raise UserError(
            f"their boxes reach to {right:.0f} across and {bottom:.0f} down, "
            f"but the picture is {size.width} wide and {size.height} high"
        )
    log.info("The labels are taken to be of the picture as it is displayed, in square pixels.")
    scale = size.width / display_size.width, size.height / display_size.height
    return replace(truth, rows=truth.rows * (1, 1, *scale, *scale))


def frames_to_read(truth: GroundTruth) -> int:
    """Returns how many of a video's frames must be read to tell whether the labels cover it."""
    return int(truth.rows[:, 0].max() / (1 - _MAX_UNLABELLED_SHARE)) + 2


def reach_end(truth: GroundTruth, frames: int) -> bool:
    """Returns whether the labels end about where a video of so many `frames` does."""
    return bool(-_EXTRA_FRAMES <= frames - truth.rows[:, 0].max() <= _MAX_UNLABELLED_SHARE * frames)


def check_length(truth: GroundTruth, frames: int) -> None:
    """Raises `UserError` if the labels go on after a video of so many `frames` has ended."""
    last = truth.rows[:, 0].max()
    if last > frames + _EXTRA_FRAMES:
        raise UserError(f"they go on to frame {last:.0f}, but the video has {frames}")


def labelled_frames(truth: GroundTruth, frames: int) -> range:
    """Returns the labelled ones among a video's frames 1 to `frames`. Warns unless all are."""
    numbers = np.unique(truth.rows[:, 0]).astype(int)
    first, last = int(numbers[0]), min(int(numbers[-1]), frames)
    step = int(np.gcd.reduce(np.diff(numbers))) if len(numbers) >= _MIN_SPARSE_FRAMES else 1
    if step == 1 and first - 1 <= _MAX_UNLABELLED_SHARE * frames:
        first = 1
    if step == 1 and frames - last <= _MAX_UNLABELLED_SHARE * frames:
        last = frames
    labelled = range(first, last + 1, step)
    if len(labelled) < frames:
        log.warning(
            "The labels cover only %sframes %d to %d of the video, so only those are scored. "
            "If they should cover all, they were made at another frame rate or for another video.",
            f"one in {step} of " if step > 1 else "",
            first,
            last,
        )
    return labelled


def _share_outside(corners: Floats, size: Size) -> float:
    beyond = (corners[:, :2] >= (size.width, size.height)) | (corners[:, 2:] <= 0)
    return float(beyond.any(axis=1).mean())
