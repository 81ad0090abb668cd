"""Another scene than the patches' own, and a student that is lost in it."""

import shutil
from pathlib import Path

import numpy as np

from tests.support.patches import HEIGHT, WIDTH, picture, red_box, texture, write_clip
from tests.support.variants import write_variant
from tracklane.engines.bundle import TEACHER_FOLDER
from tracklane.engines.manifest import InputSpec, Size, Teacher

RATE = 5


def far_picture(frame):
    """The camera was moved: a darker ground, on which the patches are small."""
    pixels = texture(HEIGHT, WIDTH, 5) + np.full(3, 20, np.uint8)
    left = red_box(frame)[0]
    pixels[150:160, left : left + 10], pixels[30:40, 560:570] = (250, 0, 0), (0, 0, 250)
    return pixels


def write_moved_clip(path, *seconds):
    """The usual scene and the far one in turn, each for so long."""
    far = np.repeat(np.arange(len(seconds)) % 2, np.multiply(seconds, RATE))
    return write_clip(
        path, len(far), draw=lambda n: (far_picture if far[n] else picture)(n), rate=RATE, g="5"
    )


def write_short_sighted(teacher, name):
    """The teacher's own graph, on an input too coarse for the far scene."""
    shutil.copytree(teacher.folder, Path(name, TEACHER_FOLDER))
    coarse = InputSpec("letterbox", (Size(18, 32),))
    return write_variant(teacher, name, input=coarse, teacher=Teacher(teacher.digest, 0.8))
