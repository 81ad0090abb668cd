"""Rendered views from above of a road, whose things and light are known exactly at every moment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from tests.support.patches import write_clip

WIDTH, HEIGHT = 384, 216
WHITE, RED, BLACK, GREY = (225, 225, 220), (170, 35, 40), (25, 25, 28), (72, 72, 74)
_MARGIN = 32
"""How far the ground reaches beyond the picture, for a camera that moves."""


@dataclass(frozen=True)
class Thing:
    """A rectangle that drives to the right, or to the left if its speed is negative. Units are pixels."""

    top: float
    start: float = 0.0
    """When its front reaches the picture, in seconds."""
    speed: float = 120.0
    size: tuple[float, float] = (80, 36)
    colour: tuple[int, int, int] = WHITE
    glass: tuple[int, int, int] | str | None = (40, 45, 50)
    """The colour of its windscreen. With "road", a band right across it shows the road."""
    stop: tuple[float, float] = (0.0, 0.0)
    """When it stops, and for how many seconds."""

    def box(self, seconds):
        stopped = np.clip(seconds - self.stop[0], 0, self.stop[1])
        front = (seconds - self.start - stopped) * abs(self.speed)
        left = front - self.size[0] if self.speed > 0 else WIDTH - front
        return np.array([left, self.top, left + self.size[0], self.top + self.size[1]])


@dataclass(frozen=True)
class Road:
    things: Sequence[Thing] = ()
    seconds: float = 6.0
    light: Callable = lambda seconds: 1.0
    """Gives the gain: a number, one for each channel, or (HEIGHT, WIDTH, 1)."""
    shadow: tuple[int, int] | None = None
    """Where each thing's shadow falls, relative to it."""
    noise: float = 1.5
    camera: Callable = lambda seconds: (0, 0, 0)
    """Gives the camera's shift in x and y, and its turn in degrees."""
    texture: float = 5.0
    belt_speed: float = 0.0
    """How fast the ground itself moves to the right, in pixels a second."""

    def boxes(self, seconds):
        """Returns the visible part of each thing that is in the picture, (N, 4)."""
        boxes = np.array([thing.box(seconds) for thing in self.things]).reshape(-1, 4)
        boxes = np.clip(boxes, 0, (WIDTH, HEIGHT) * 2)
        return boxes[boxes[:, 2] > boxes[:, 0]]

    def picture(self, seconds):
        ground = np.roll(_ground(self.texture), round(self.belt_speed * seconds), axis=1)
        scene = ground.copy()
        for thing in self.things if self.shadow else ():
            area = _area(thing.box(seconds) + self.shadow * 2)
            scene[area] = ground[area] * (0.54, 0.55, 0.58)
        for thing in self.things:
            left, top, right, bottom = box = thing.box(seconds)
            scene[_area(box)] = thing.colour
            near, far = np.array((0.62, 0.78) if thing.speed > 0 else (0.22, 0.38)) * (right - left) + left
            if thing.glass == "road":
                scene[_area((near, top, far, bottom))] = ground[_area((near, top, far, bottom))]
            elif thing.glass:
                scene[_area((near, top + 3, far, bottom - 3))] = thing.glass
        x, y, degrees = self.camera(seconds)
        view = cv2.getRotationMatrix2D((_MARGIN + WIDTH / 2, _MARGIN + HEIGHT / 2), degrees, 1)
        view[:, 2] += x - _MARGIN, y - _MARGIN
        pixels = cv2.warpAffine(scene, view, (WIDTH, HEIGHT)) * np.float32(self.light(seconds))
        pixels += self.noise * np.random.default_rng(round(seconds * 1000)).standard_normal(pixels.shape, "f")
        return pixels.clip(0, 255).astype(np.uint8)

    def write(self, path, rate=15, **options):
        def draw(frame):
            return self.picture(frame / rate)

        write_clip(path, round(self.seconds * rate), size=(HEIGHT, WIDTH), draw=draw, rate=rate, **options)
        return path


def _area(box):
    left, top, right, bottom = np.maximum(np.round(box).astype(int) + _MARGIN, 0)
    return np.s_[top:bottom, left:right]


@cache
def _ground(texture):
    """Returns asphalt with grain, patches and dashed white lines, as float RGB."""
    size = WIDTH + 2 * _MARGIN, HEIGHT + 2 * _MARGIN
    random = np.random.default_rng(0)
    grain, patches = (
        cv2.resize(random.standard_normal((size[1] // cell, size[0] // cell), "f"), size) for cell in (2, 30)
    )
    ground = (115 + texture * grain + 8 * patches)[..., None] * np.float32([1, 1, 1.03])
    for top in (70, 144):
        for left in range(-20, WIDTH, 60):
            ground[_area((left, top, left + 30, top + 3))] = 215
    return ground
