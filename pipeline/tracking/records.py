"""What the tracker knows of a track, a detection and the camera, as records that compiled code can read.

Boxes are centred: x, y, width, height.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.pipeline.tracking.jit import array, inner

Pair = tuple[float, float]
Record = Any
Records = NDArray[Any]

CANDIDATE = 0
"""The ID of a confident detection that is not yet a track."""
CONFIDENT = 0.5
"""The trust in a detection whose score is the model's `confident` threshold."""

TRACK = np.dtype(
    [
        ("id", "<i8"),
        ("kind", "<i8"),  # numbers its label
        ("score", "<f8"),
        ("matches", "<i8"),
        ("unseen", "<f8"),  # seconds since a detection matched
        ("lost", "?"),  # the last detections did not include it
        ("missed", "<f8"),  # seconds since it was lost
        ("covered", "?"),  # it was lost behind another track
        ("settled", "<f8"),  # about how many seconds it has stood still
        ("colours", "u1", SIGNATURE_LENGTH),
        ("first_box", "<f4", 4),
        # A Kalman filter for each of the box's four numbers. Velocity is without the camera's own motion.
        ("box", "<f8", 4),
        ("velocity", "<f8", 4),
        ("variance", "<f8", 4),
        ("covariance", "<f8", 4),
        ("velocity_variance", "<f8", 4),
        ("fresh", "?"),  # nothing is known of its velocity
        ("swerve", "<f8", 2),  # how much its measured velocity has lately differed from that
        ("cut", "i1", 2),  # along x and y, -1 or 1 if the picture's edge on that side cuts it off
        # Where it would be, from its centre, had it gone with all the motion under it. See `following`.
        ("detour", "<f8", 2),
        ("detour_velocity", "<f8", 2),
    ],
    align=True,
)
SIGHTING = np.dtype(
    [
        ("kind", "<i8"),
        ("score", "<f8"),
        ("trust", "<f8"),  # the score from 0 to 1, on a scale that is alike for all models
        ("colours", "u1", SIGNATURE_LENGTH),
        ("box", "<f8", 4),
        ("variance", "<f8", 4),
    ],
    align=True,
)
CAMERA = np.dtype(
    [
        ("velocity", "<f8", 2),
        ("shake", "<f8", 2),  # the variance, per second, of its recent unforeseen shifts
        ("unmeasured", "<f8"),  # seconds since its motion was last known
    ]
)
TRACKS, SIGHTINGS, CAMERAS = (array(dtype, changed=True) for dtype in (TRACK, SIGHTING, CAMERA))


@inner
def shared_area(first: Floats, second: Floats) -> float:
    area = 1.0
    for axis in range(2):
        sides = first[2 + axis], second[2 + axis]
        reach = (sides[0] + sides[1]) / 2 - abs(first[axis] - second[axis])
        area *= max(0.0, min(reach, sides[0], sides[1]))
    return area


@inner
def overlap(first: Floats, second: Floats) -> float:
    """Intersection over union."""
    shared = shared_area(first, second)
    return float(shared / (first[2] * first[3] + second[2] * second[3] - shared))


@inner
def span(box: Floats, axis: int, aspect: float) -> float:
    """The unit in which a box's motion is judged: for its centre, the side of a square of its area.

    A unit of x is `aspect` times as long as a unit of y.
    """
    if axis >= 2:
        return float(box[axis])
    return math.sqrt(box[2] * box[3] * (aspect if axis else 1 / aspect))
