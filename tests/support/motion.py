"""Reads a motion field of the test video in the way that the tracker does."""

import numpy as np

from tests.support.patches import HEIGHT, WIDTH
from tracklane.engines.boxes import to_centred
from tracklane.pipeline.tracking.following import carry

PIXELS = np.array([WIDTH, HEIGHT])


def shifts_under(field, *boxes):
    """Returns (N, 2): the x and y shift under each (left, top, right, bottom) box. All are in pixels."""
    shifts = np.zeros((len(boxes), 2))
    carry(to_centred(np.array(boxes) / np.tile(PIXELS, 2)), shifts, field.cells)
    return shifts * PIXELS
