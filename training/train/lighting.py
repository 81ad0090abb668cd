"""An augmentation with strong changes of light, so that a network does not learn one afternoon by heart."""

import cv2
import numpy as np

from tracklane.engines.detector import Pixels

_UNCHANGED_CHANCE = 0.2
_SHADOW_CHANCE = 0.5
_BLUR_CHANCE = 0.15
_LEVELS = np.linspace(0, 1, 256)[:, None, None]


def relight(picture: Pixels, random: np.random.Generator) -> Pixels:
    """Randomly changes the saturation, exposure, haze, gamma, shadows and sharpness. Hues hardly move.

    `picture` is (height, width, 3) uint8, and is left as it is.
    """
    if random.random() < _UNCHANGED_CHANCE:
        return picture
    saturation = random.uniform(0.4, 1.4)
    lit = cv2.transform(picture, saturation * np.eye(3) + (1 - saturation) / 3)
    exposure = random.lognormal(-0.1, 0.3) * random.lognormal(0, 0.06, 3)  # Overall, and by channel.
    haze = random.uniform(0, 0.4) ** 2
    gamma = random.lognormal(0, 0.3)
    curve = haze + (1 - haze) * exposure * _LEVELS**gamma
    lit = cv2.LUT(lit, (255 * curve).clip(0, 255).astype(np.uint8))
    if random.random() < _SHADOW_CHANCE:
        rows, columns = random.integers(2, 8, 2)
        gains = random.integers(70, 160, (rows, columns, 1), np.uint8).repeat(3, 2)  # 128 changes nothing.
        lit = cv2.multiply(lit, cv2.resize(gains, picture.shape[1::-1]), scale=1 / 128)
    if random.random() < _BLUR_CHANCE:
        lit = cv2.GaussianBlur(lit, (3, 3), 0)
    return np.asarray(lit, np.uint8)
