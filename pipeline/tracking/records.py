"""The tracker's data, as NumPy records that compiled code can read: tracks, detections, classes, ego-motion.

Boxes are centred (x, y, width, height), in fractions of the picture. Times are in seconds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.pipeline.tracking.jit import array_type

Pair = tuple[float, float]
"""An x and a y."""
Record = Any
"""One element of a structured array. Compiled code reads and writes its fields as attributes."""
Records = NDArray[Any]

TENTATIVE_ID = 0
"""The ID of every tentative track."""
UNREPORTED_ID = -1
"""The ID of a confirmed track until it is reported. A hidden one keeps it."""
WALKER, VEHICLE = range(2)
"""The two motion models. Constants that differ between them are pairs, in this order.

A walker is slow, and its width changes with each step. A vehicle is rigid and fast, and swells as it nears.
"""
BALLOT_SIZE = 4
"""How many classes a track keeps votes for."""
CONFIDENT = 0.5
"""The `confidence` of a detection whose score equals the model's `confident` threshold."""

# Checkpoints store these fields by name. When you rename one, list its old name in `state`.
TRACK = np.dtype(
    [
        ("id", "<i8"),
        ("class_index", "<i8"),  # its label's index in the tracker's own list
        ("score", "<f8"),  # the score of the last detection that matched it
        ("hits", "<i8"),  # how many detections have matched it. One after a long gap counts twice
        ("time_since_hit", "<f8"),
        ("lost", "?"),  # none of the latest detections matched it
        ("time_lost", "<f8"),
        ("occluded", "?"),  # it is lost behind another track
        ("time_stationary", "<f8"),  # roughly how long it has stood still
        ("colours", "u1", SIGNATURE_LENGTH),  # a running average of its detections' colour signatures
        ("first_box", "<f4", 4),  # the box of its first detection, or where it came into the picture
        ("was_present", "?"),  # it was there when the camera started
        # A Kalman filter for each of the box's four numbers. Velocity is per second, less the ego-motion.
        ("box", "<f8", 4),
        ("velocity", "<f8", 4),
        ("variance", "<f8", 4),
        ("covariance", "<f8", 4),  # between each number and its velocity
        ("velocity_variance", "<f8", 4),
        ("velocity_unknown", "?"),  # neither image motion nor a second detection has measured it yet
        ("velocity_residual", "<f8", 2),  # a short running average of measured less estimated velocity
        ("steady_velocity", "<f4", 2),  # a longer running average of its velocity
        ("truncation", "i1", 2),  # along x and y: -1 or 1 if the picture's edge on that side cuts it off
        # The alternative hypothesis, that it went with all the motion under it. See `following`.
        ("alt_offset", "<f8", 2),  # from the box's centre; zeros while there is no alternative
        ("alt_velocity", "<f8", 2),
        # The vote on its label. See `voting`.
        ("candidates", "<i4", BALLOT_SIZE),  # class indices
        ("votes", "<f4", BALLOT_SIZE),  # zero for a slot that is not in use
        ("riding", "<f4"),  # the evidence that it is a rider, if positive, or a pedestrian
        ("hidden", "?"),  # it is a rider, or its class was not asked for
        ("model", "u1"),  # WALKER or VEHICLE
    ],
    align=True,
)
DETECTION = np.dtype(
    [
        ("class_index", "<i8"),
        ("leader", "<i8"),  # the row of the detection that stands for its object, which may be its own
        ("score", "<f8"),
        # The score on a scale that all models share: 0 at `weak`, CONFIDENT at `confident`, and 1 at 1.
        ("confidence", "<f8"),
        ("colours", "u1", SIGNATURE_LENGTH),
        ("box", "<f8", 4),
        ("variance", "<f8", 4),  # the measurement noise of each of the box's numbers
        ("velocity", "<f8", 2),  # of the image under it, per second, less the ego-motion
        ("velocity_known", "?"),
        ("model", "u1"),
    ],
    align=True,
)
CLASS = np.dtype(
    [
        ("family", "<i8"),  # a `classes.Family`
        ("vote_weight", "<f8"),
        ("proven", "?"),  # the user named it, or one of its tracks has been detected several times
    ],
    align=True,
)
# The camera's own motion, as estimated for frames that have no motion field. Checkpoints store its bytes.
EGO_MOTION = np.dtype(
    [
        ("velocity", "<f8", 2),
        ("shake", "<f8", 2),  # the variance, per second, of its recent unpredicted shifts
        ("time_unmeasured", "<f8"),  # since a motion field or detections last measured it
    ]
)

# The types of arrays of these records, for the signatures of kernels.
TRACK_ARRAY = array_type(TRACK, writable=True)
DETECTION_ARRAY = array_type(DETECTION, writable=True)
CLASS_ARRAY = array_type(CLASS, writable=True)
EGO_MOTION_ARRAY = array_type(EGO_MOTION, writable=True)
