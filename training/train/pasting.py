"""Pastes a fixed camera's objects into its other pictures, so that they are seen in places and company that
the footage never shows. An object is cut out by its difference from the empty scene."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, area, shared_area
from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size

_SCENE_PICTURES, _SOURCE_PICTURES, _MAX_CUTOUTS = 21, 300, 2000
_DIFFERENCE = 24
"""In grey levels, of the colour that differs most."""
_MIN_SCENE, _MIN_FILLED, _MAX_SHARED, _MAX_HIDDEN = 0.5, 0.25, 0.1, 0.5
_MIN_SIDE = 4


class Cutout(NamedTuple):
    pixels: Pixels
    mask: NDArray[np.float32]
    kind: int
    bottom: float


class Paster:
    def __init__(self, count: int, read: Callable[[int], tuple[Pixels, Floats, Sequence[int]]]) -> None:
        """`read` gives each of `count` pictures with its boxes and their classes, negative if not objects.

        Pictures that show no one scene give nothing to paste.
        """
        self._cutouts: dict[int, list[Cutout]] = defaultdict(list)
        pictures = [read(number)[0] for number in range(min(count, _SCENE_PICTURES))]
        alike = [each for each in pictures if each.shape == pictures[0].shape]
        self._scene = np.median(alike, axis=0).astype(np.uint8)
        for number in range(min(count, _SOURCE_PICTURES)):
            if len(self) < _MAX_CUTOUTS:
                self._cut_from(*read(number))

    def __len__(self) -> int:
        return sum(map(len, self._cutouts.values()))

    def paste(
        self, picture: Pixels, boxes: Floats, most: int, random: np.random.Generator
    ) -> tuple[Pixels, Floats, list[int]]:
        """A copy with up to `most` more objects, all the boxes, and the classes of those that are new."""
        kinds: list[int] = []
        if picture.shape != self._scene.shape or not self._cutouts:
            return picture, boxes, kinds
        picture = picture.copy()
        height, width, _ = picture.shape
        for _ in range(random.integers(most + 1)):
            # Rare classes are pasted as often as common ones.
            choices = self._cutouts[random.choice(list(self._cutouts))]
            cutout, model = (choices[number] for number in random.integers(len(choices), size=2))
            # Another of its class shows how large it would be at that distance.
            factor = np.clip(len(model.mask) / len(cutout.mask), 0.5, 1.5) * random.lognormal(0, 0.1, 2)
            size = Size(*np.maximum(_MIN_SIDE, factor * cutout.mask.shape).astype(int).tolist())
            if size.height > height or size.width > width:
                continue
            left = int(random.integers(width - size.width + 1))
            top = int(np.clip(random.normal(model.bottom, height / 8), size.height, height)) - size.height
            box = np.array([left, top, left + size.width, top + size.height], float)
            if (shared_area(box, boxes) > _MAX_HIDDEN * area(boxes)).any():
                continue
            step = random.choice((-1, 1))
            pixels = scale(cutout.pixels, size)[:, ::step] * np.float32(random.lognormal(0, 0.25))
            mask = cv2.resize(cutout.mask, size[::-1])[:, ::step, None]
            place = picture[top : top + size.height, left : left + size.width]
            place[:] = place + mask * (pixels.clip(0, 255) - place)
            boxes, kinds = np.vstack([boxes, box]), [*kinds, cutout.kind]
        return picture, boxes, kinds

    def _cut_from(self, picture: Pixels, boxes: Floats, kinds: Sequence[int]) -> None:
        if picture.shape != self._scene.shape:
            return
        red, green, blue = cv2.split(cv2.absdiff(picture, self._scene))
        differs = (cv2.max(cv2.max(red, green), blue) > _DIFFERENCE).astype(np.uint8)
        if 1 - differs.mean() < _MIN_SCENE:
            return
        closed = cv2.morphologyEx(differs, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        for box, kind in zip(boxes, kinds, strict=True):
            left, top, right, bottom = box.round().astype(int)
            mask = closed[top:bottom, left:right].astype(np.float32)
            alone = shared_area(box, boxes).sum() <= (1 + _MAX_SHARED) * area(box)
            whole = min(left, top, picture.shape[1] - right, picture.shape[0] - bottom) > 1
            if kind >= 0 and alone and whole and min(mask.shape) >= _MIN_SIDE and mask.mean() > _MIN_FILLED:
                soft = np.asarray(cv2.blur(mask, (3, 3)), np.float32)
                self._cutouts[kind].append(Cutout(picture[top:bottom, left:right].copy(), soft, kind, bottom))
