"""A second scene for the patches, and a stand-in for a student that finds nothing in it."""

import shutil
from pathlib import Path

import numpy as np

from tests.support.patches import HEIGHT, WIDTH, picture, red_box, texture, write_clip
from tests.support.variants import write_variant
from tracklane.engines.bundle import TEACHER_FOLDER
from tracklane.engines.manifest import InputSpec, Size, Teacher

RATE = 5
"""Frames a second of the moved clip."""


def far_picture(frame):
    """Draws a frame of the far scene: a darker ground, on which the patches are small."""
    pixels = texture(HEIGHT, WIDTH, 5) + np.full(3, 20, np.uint8)
    left = red_box(frame)[0]
    pixels[150:160, left : left + 10] = (250, 0, 0)
    pixels[30:40, 560:570] = (0, 0, 250)
    return pixels


def write_moved_clip(path, *seconds):
    """Writes a video that shows the usual scene and the far one in turn, each for the given seconds."""
    is_far = np.repeat(np.arange(len(seconds)) % 2, np.multiply(seconds, RATE))

    def draw(frame):
        return far_picture(frame) if is_far[frame] else picture(frame)

    return write_clip(path, len(is_far), draw=draw, rate=RATE, g="5")


def write_short_sighted(teacher, name):
    """Writes a student that is the teacher's own graph, on an input too coarse for the far scene."""
    shutil.copytree(teacher.folder, Path(name, TEACHER_FOLDER))
    coarse = InputSpec("letterbox", (Size(18, 32),))
    return write_variant(teacher, name, input=coarse, teacher=Teacher(teacher.digest, 0.8))
