"""Video of a red patch that drives at a known speed along a road of known geometry, for the patch model."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tests.support.patches import HEIGHT, WIDTH, texture, write_clip

_FOCAL_PIXELS = 600
_PAINT = texture(60, 60, 1) + np.uint8((180, 0, 0))


class View(NamedTuple):
    """A pinhole camera over the origin of the ground, looking along its y axis and `tilt` degrees down."""

    height: float
    tilt: float
    marks: tuple
    """The points on the ground by which it is calibrated, in metres."""

    def pixel(self, x, y, z=0.0):
        sine, cosine = math.sin(math.radians(self.tilt)), math.cos(math.radians(self.tilt))
        depth = y * cosine + (self.height - z) * sine
        down = (self.height - z) * cosine - y * sine
        return WIDTH / 2 + _FOCAL_PIXELS * x / depth, HEIGHT / 2 + _FOCAL_PIXELS * down / depth

    def fractions(self, places):
        return [np.divide(self.pixel(*place), (WIDTH, HEIGHT)).tolist() for place in places]

    @property
    def settings(self):
        """The camera's `ground` and `anchor`."""
        ground = {"points": self.fractions(self.marks), "metres": [list(mark) for mark in self.marks]}
        return {"ground": ground, "anchor": "centre" if self.tilt == 90 else "bottom"}

    def box(self, x, y):
        """Returns the corners of a vehicle: its roof from above, and otherwise its upright end."""
        if self.tilt == 90:
            return *self.pixel(x - 2, y + 1), *self.pixel(x + 2, y - 1)
        (left, bottom), (right, _) = self.pixel(x - 1, y), self.pixel(x + 1, y)
        return left, self.pixel(x, y, 1.8)[1], right, bottom


PERSPECTIVE = View(8, 20, ((-5, 14), (5, 14), (5, 45), (-5, 45)))
OVERHEAD = View(45, 90, ((-15, -8), (15, -8), (15, 8), (-15, 8)))


def write_drive(path, view, start, end, speed, rate=25, **options):
    """Encodes a drive between two places at `speed` m/s, and returns the vehicle's place in each frame."""
    places = np.linspace(start, end, 2)
    step = (places[1] - places[0]) / math.dist(start, end) * speed / rate
    places = places[0] + step * np.arange(int(math.dist(start, end) / speed * rate))[:, None]
    road = texture(HEIGHT, WIDTH, 0) + np.full(3, 90, np.uint8)

    def draw(frame):
        left, top, right, bottom = view.box(*places[frame])
        scale_x, scale_y = (right - left) / _PAINT.shape[1], (bottom - top) / _PAINT.shape[0]
        placing = np.array([[scale_x, 0, left - 0.5], [0, scale_y, top - 0.5]])
        return cv2.warpAffine(
            _PAINT, placing, (WIDTH, HEIGHT), road.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )

    write_clip(path, len(places), draw=draw, rate=rate, **options)
    return places
