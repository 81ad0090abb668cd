"""The random changes that make a crop look as it might from another box, distance, moment or camera."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size
from tracklane.training.settings import Augmentation
from tracklane.training.train.batch_sequence import numpy_random
from tracklane.training.train.batches import colour_transform

_MAX_TURN = math.radians(12)
_MAX_SHEAR = 0.12
_MAX_SHIFT = 0.05
"""How far a box may move beyond what its change of size leaves room for, as a fraction of its side."""
_SHRINK_CHANCE, _MAX_SHRINK = 0.3, 4
_HIDE_CHANCE = 0.25
_HIDDEN_SIDES = (0.15, 0.4)


def crop_augmenter(settings: Augmentation) -> Callable[[Pixels, Size], Pixels]:
    """Returns a function that changes an RGB crop at random, and stretches it to a size."""
    recolour = colour_transform(settings)

    def augment(crop: Pixels, size: Size) -> Pixels:
        random = numpy_random()
        crop = _jitter_box(crop, size, settings, random)
        if random.random() < _SHRINK_CHANCE:  # A far object has few pixels.
            factor = random.uniform(1.5, _MAX_SHRINK)
            crop = scale(scale(crop, Size(*(round(side / factor) for side in size))), size)
        if random.random() < _HIDE_CHANCE:
            height, width = (random.uniform(*_HIDDEN_SIDES, 2) * size).astype(int)
            top, left = random.integers((size.height - height, size.width - width))
            crop[top : top + height, left : left + width] = random.integers(256)
        return recolour(torch.from_numpy(crop))

    return augment


def _jitter_box(crop: Pixels, size: Size, settings: Augmentation, random: np.random.Generator) -> Pixels:
    """Returns a new picture of `size`, which shows a box near the crop's own, a little turned and sheared."""
    low, high = math.log(settings.min_crop), math.log(settings.zoom_out)
    sides = np.exp((random.uniform(low, high) + random.uniform(low, high, 2) / 2) / 1.5)
    centre = 0.5 + random.uniform(-1, 1, 2) * (abs(1 - sides) / 2 + _MAX_SHIFT)
    if random.random() < settings.flip:
        sides[0] *= -1
    turn, shear = random.uniform(-1, 1, 2) * (_MAX_TURN, _MAX_SHEAR)
    turned = np.array([[math.cos(turn), shear - math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    # From the new picture's pixels to the crop's, by way of fractions of each.
    crop_sides, new_sides = np.array(crop.shape[1::-1]), np.array(size[::-1])
    linear = crop_sides[:, None] * turned * sides / new_sides
    offset = crop_sides * centre - 0.5 - linear @ (new_sides - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    matrix = np.column_stack([linear, offset])
    return np.asarray(cv2.warpAffine(crop, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))
