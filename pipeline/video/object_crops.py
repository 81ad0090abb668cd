"""Holds a camera's detected frames for a while, and cuts objects' crops out of them at full size."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Box, Size
from tracklane.pipeline.domain.crops import MAX_CROP_SIDE, CropId, CropNote, CropOrder
from tracklane.pipeline.video.far.cutting import part_of
from tracklane.pipeline.video.frames import Frame

_MAX_PIXELS = 130_000_000
"""The most that is held of one camera, about 200 MB. `_MIN_FRAMES` are held whatever their size."""
_MIN_FRAMES = 4
_MAX_FRAMES = 256
_LIVE_SECONDS = 1.5
"""A live camera's frames are held for this long, which is ample for an order to come."""
_SHARPNESS_SIDE = 96
_LEAST_SHARPNESS = 0.05


class Cut(NamedTuple):
    """An object's crop, and where it is from."""

    frame: int
    time: float
    box: Box
    quality: float
    pixels: Pixels
    """RGB in square pixels."""

    def note(self, order: CropOrder, crop: CropId, live: bool, keeps_picture: bool) -> CropNote:
        """Returns what travels with these pixels, for one of an order's `ids`."""
        model = order.models[crop.purpose]
        return CropNote(crop, order.label, model, self.frame, self.time, self.quality, live, keeps_picture)


class HeldFrames:
    """The detected frames from which a camera's tracker may still order crops."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._frames: dict[int, tuple[Frame, float]] = {}
        self._limit = _MIN_FRAMES

    @property
    def is_full(self) -> bool:
        """Whether a recording must wait for `release`. A live camera's oldest frames go by themselves."""
        return len(self._frames) >= self._limit

    @property
    def oldest(self) -> int:
        """The number of the oldest frame."""
        return next(iter(self._frames), 0)

    def add(self, number: int, frame: Frame, time: float) -> None:
        """Holds a frame that was taken at a Unix time."""
        self._frames[number] = frame, time
        self._limit = min(max(_MAX_PIXELS // math.prod(frame.size), _MIN_FRAMES), _MAX_FRAMES)
        while self._live and len(self._frames) > _MIN_FRAMES:
            if not self.is_full and time - self._frames[self.oldest][1] < _LIVE_SECONDS:
                break
            del self._frames[self.oldest]

    def release(self, published: int) -> None:
        """Lets go of the frames that no order can name once the frame `published` has been committed."""
        for number in [each for each in self._frames if each <= published][:-1]:
            del self._frames[number]

    def cut(self, order: CropOrder) -> Cut | None:
        """Cuts an order's best candidate, allowing for sharpness. Returns None if none of them is held."""
        parts = []
        for number, box, quality in order.candidates:
            if held := self._frames.get(number):
                box = _on_even_pixels(box, held[0].size)
                part = part_of(held[0], box)
                parts.append((round(quality * sharpness(part), 4), number, held[1], box, part))
        if not parts:
            return None
        quality, number, time, box, part = max(parts, key=lambda each: each[:2])
        return Cut(number, time, box, quality, crop_pixels(part))


def _on_even_pixels(box: Box, size: Size) -> Box:
    """Moves a box's sides to even pixels, at least two apart. Colours convert far faster there."""

    def span(start: float, end: float, length: int) -> tuple[float, float]:
        pairs = max(length // 2, 1)
        first = min(round(start * length / 2), pairs - 1)
        last = min(max(round(end * length / 2), first + 1), pairs)
        return 2 * first / length, min(2 * last / length, 1.0)

    (left, right), (top, bottom) = span(box[0], box[2], size.width), span(box[1], box[3], size.height)
    return left, top, right, bottom


def crop_pixels(part: Frame) -> Pixels:
    """Returns a part of a frame as upright RGB, scaled down if it is larger than any model needs."""
    size = part.display_size_within(MAX_CROP_SIDE)
    # Converting without scaling is fastest, and up to a half, OpenCV's bilinear scaling loses no detail.
    pixels = part.scaled(
        VideoReformatter(), size if max(part.size) > 2 * MAX_CROP_SIDE else part.size, "rgb24"
    )
    return pixels if pixels.shape[:2] == size else np.asarray(cv2.resize(pixels, size[::-1]), np.uint8)


def sharpness(part: Frame) -> float:
    """Returns the share of a picture's contrast that blurring it would take away, from 0.05 to 1.

    A picture that is already blurred has little to lose (Crete et al. 2007). Movement blurs along one axis,
    so the worse axis counts.
    """
    size = part.display_size_within(_SHARPNESS_SIDE, min_side=2)
    grey = part.scaled(VideoReformatter(), size, "gray").astype(np.float32)
    shares = []
    for axis, kernel in enumerate([(1, 5), (5, 1)]):
        steps, blurred = (np.abs(np.diff(each, axis=axis)) for each in (grey, cv2.blur(grey, kernel)))
        shares.append(float(np.maximum(steps - blurred, 0).sum()) / max(float(steps.sum()), 1.0))
    return max(min(shares), _LEAST_SHARPNESS)
