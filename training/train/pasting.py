"""Copy-paste augmentation for a fixed camera.

Objects are cut out by their difference from the empty scene, and pasted into the camera's other pictures. A
network then sees them in places and company that the footage never shows.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, area, shared_area
from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size

_BACKGROUND_PICTURES = 21
"""The empty scene is the median of this many pictures."""
_MAX_SOURCE_PICTURES = 300
_MAX_CUTOUTS = 2000
_FOREGROUND_DIFFERENCE = 24
"""A pixel is foreground if some colour differs from the background's by more grey levels than this."""
_MIN_BACKGROUND = 0.5
"""A picture with a smaller fraction of background shows another scene."""
_MIN_FOREGROUND = 0.25
"""A box with a smaller fraction of foreground holds something that does not move."""
_MAX_OVERLAP = 0.1
"""The fraction of a box that other boxes may cover, if its object is to be cut out."""
_MAX_OCCLUSION = 0.5
"""The fraction of a box that a pasted object may hide."""
_MIN_SIDE = 4
"""The shortest side of a cutout, in pixels."""


class LabelledPicture(NamedTuple):
    """A decoded picture with its boxes."""

    pixels: Pixels
    """(height, width, 3) RGB."""
    boxes: Floats
    """(N, 4) corners in pixels."""
    class_ids: list[int]
    """One for each box. It is negative where the box is not an object to learn."""


class Cutout(NamedTuple):
    """One object, cut from a picture."""

    pixels: Pixels
    """(height, width, 3) RGB: all of its box."""
    mask: NDArray[np.float32]
    """(height, width) opacity, from 0 to 1."""
    class_id: int
    bottom: float
    """The y coordinate of its box's bottom edge in the source picture, in pixels."""


class Paster:
    """Collects cutouts from a data set, and pastes them into its pictures. Its length counts the cutouts."""

    def __init__(self, count: int, read: Callable[[int], LabelledPicture]) -> None:
        """Estimates the static background as a median of pictures, and cuts out objects that differ from it.

        `read` returns each of `count` pictures by index. Pictures of another scene give no cutouts.
        """
        self._cutouts: dict[int, list[Cutout]] = defaultdict(list)
        pictures = [read(index).pixels for index in range(min(count, _BACKGROUND_PICTURES))]
        same_size = [picture for picture in pictures if picture.shape == pictures[0].shape]
        self._background = np.median(same_size, axis=0).astype(np.uint8)
        for index in range(min(count, _MAX_SOURCE_PICTURES)):
            if len(self) >= _MAX_CUTOUTS:
                break
            self._cut_from(read(index))

    def __len__(self) -> int:
        return sum(map(len, self._cutouts.values()))

    def paste(
        self, target: LabelledPicture, max_objects: int, random: np.random.Generator
    ) -> LabelledPicture:
        """Returns the picture with up to `max_objects` more objects, whose boxes follow the others."""
        if target.pixels.shape != self._background.shape or not self._cutouts:
            return target
        pixels, boxes, class_ids = target.pixels.copy(), target.boxes, list(target.class_ids)
        height, width, _ = pixels.shape
        for _ in range(random.integers(max_objects + 1)):
            # Rare classes are pasted as often as frequent ones.
            choices = self._cutouts[random.choice(list(self._cutouts))]
            # A second object of the class gives the row to stand on, and the size that suits that distance.
            cutout, reference = (choices[index] for index in random.integers(len(choices), size=2))
            factor = np.clip(len(reference.mask) / len(cutout.mask), 0.5, 1.5) * random.lognormal(0, 0.1, 2)
            size = Size(*np.maximum(_MIN_SIDE, factor * cutout.mask.shape).astype(int).tolist())
            if size.height > height or size.width > width:
                continue
            left = int(random.integers(width - size.width + 1))
            bottom = int(np.clip(random.normal(reference.bottom, height / 8), size.height, height))
            top, right = bottom - size.height, left + size.width
            box = np.array([left, top, right, bottom], float)
            if (shared_area(box, boxes) > _MAX_OCCLUSION * area(boxes)).any():
                continue
            _blend(cutout, pixels[top:bottom, left:right], random)
            boxes = np.vstack([boxes, box])
            class_ids.append(cutout.class_id)
        return LabelledPicture(pixels, boxes, class_ids)

    def _cut_from(self, source: LabelledPicture) -> None:
        """Cuts out the objects that overlap little, touch no border, and differ from the background."""
        if source.pixels.shape != self._background.shape:
            return
        red, green, blue = cv2.split(cv2.absdiff(source.pixels, self._background))
        foreground = (cv2.max(cv2.max(red, green), blue) > _FOREGROUND_DIFFERENCE).astype(np.uint8)
        if 1 - foreground.mean() < _MIN_BACKGROUND:
            return
        closed = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        height, width, _ = source.pixels.shape
        for box, class_id in zip(source.boxes, source.class_ids, strict=True):
            left, top, right, bottom = box.round().astype(int)
            mask = closed[top:bottom, left:right].astype(np.float32)
            # The sum includes the box's own area.
            is_alone = shared_area(box, source.boxes).sum() <= (1 + _MAX_OVERLAP) * area(box)
            is_inside = min(left, top, width - right, height - bottom) > 1
            has_moved = min(mask.shape) >= _MIN_SIDE and mask.mean() > _MIN_FOREGROUND
            if class_id >= 0 and is_alone and is_inside and has_moved:
                soft_mask = np.asarray(cv2.blur(mask, (3, 3)), np.float32)
                pixels = source.pixels[top:bottom, left:right].copy()
                self._cutouts[class_id].append(Cutout(pixels, soft_mask, class_id, bottom))


def _blend(cutout: Cutout, region: Pixels, random: np.random.Generator) -> None:
    """Draws a cutout over all of `region`, in place, with a random flip and brightness."""
    size = Size(*region.shape[:2])
    direction = random.choice((-1, 1))
    pixels = scale(cutout.pixels, size)[:, ::direction] * np.float32(random.lognormal(0, 0.25))
    mask = cv2.resize(cutout.mask, (size.width, size.height))[:, ::direction, None]
    region[:] = region + mask * (pixels.clip(0, 255) - region)
