"""Strong changes of light, so that a network does not learn one afternoon by heart. Hues hardly move."""

import cv2
import numpy as np

from tracklane.engines.detector import Pixels

_UNCHANGED, _SHADED, _BLURRED = 0.2, 0.5, 0.15
_LEVELS = np.linspace(0, 1, 256)[:, None, None]


def relight(picture: Pixels, random: np.random.Generator) -> Pixels:
    if random.random() < _UNCHANGED:
        return picture
    saturation = random.uniform(0.4, 1.4)
    lit = cv2.transform(picture, saturation * np.eye(3) + (1 - saturation) / 3)
    exposure = random.lognormal(-0.1, 0.3) * random.lognormal(0, 0.06, 3)
    haze = random.uniform(0, 0.4) ** 2
    curve = haze + (1 - haze) * exposure * _LEVELS ** random.lognormal(0, 0.3)
    lit = cv2.LUT(lit, (255 * curve).clip(0, 255).astype(np.uint8))
    if random.random() < _SHADED:
        patches = random.integers(70, 160, (*random.integers(2, 8, 2), 1), np.uint8).repeat(3, 2)
        lit = cv2.multiply(lit, cv2.resize(patches, picture.shape[1::-1]), scale=1 / 128)
    if random.random() < _BLURRED:
        lit = cv2.GaussianBlur(lit, (3, 3), 0)
    return np.asarray(lit, np.uint8)
