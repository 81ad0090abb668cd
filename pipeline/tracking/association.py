"""Data association: decides which detection belongs to which track.

Each pair of a track and a detection gets an *affinity*, roughly the log-likelihood ratio of their being one
object. The assignment with the highest total wins.
"""

import math

import lap
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.box_math import iou
from tracklane.pipeline.tracking.following import STATIONARY_SECONDS, supports_alternative
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import CONFIDENT, TENTATIVE_ID, Record, Records

_GATE_SIGMAS = 2.9
"""The widest gap between the boxes of a pair that is scored, in the track's standard deviations."""

# The terms of the affinity.
_BASE_AFFINITY = 2.2
_CONFIDENCE_WEIGHT = 13.0
_IOU_WEIGHT = 6.5
_RESIDUAL_WEIGHTS = (0.43, 0.43, 0.7, 1.1)
"""The cost of each squared standard deviation of x, y, width and height. Detectors are surest of height."""
_DEGREES_OF_FREEDOM = 4.0
"""Residuals are costed as under Student's t, whose heavy tails forgive an outlier."""
_UNCERTAINTY_WEIGHT = 0.42
"""The cost of an uncertain position. A track that could be anywhere must not outbid a well-located one."""
_REFERENCE_SIGMA = 0.05
"""The standard deviation of position, in box sizes, at which uncertainty costs nothing."""
_TENTATIVE_COST = 5.5
_ALTERNATIVE_COST = 5.5
"""The cost of matching at a track's alternative position (see `following`) instead of its predicted box."""
_COST_PER_SECOND_LOST = 0.6
_SAME_COLOURS_BONUS = 10.0
_COLOUR_DISTANCE_WEIGHT = 60.0
_MAX_COLOUR_COST = 12.0
"""The cap on the cost of a colour mismatch for a track in view, whose lighting may have changed.

A lost track has no cap, since another object may well have taken its place.
"""


def assign(affinity: Floats) -> NDArray[np.int32]:
    """Returns the column for each row of a square matrix, such that their total affinity is highest."""
    if len(affinity) == 0:
        return np.zeros(0, np.int32)
    columns: NDArray[np.int32]
    columns, _ = lap.lapjv(-affinity, return_cost=False)
    return columns


@inlined
def affinity_matrix(tracks: Records, detections: Records) -> Floats:
    """Returns the affinity of each track (row) to each detection (column), padded with zeros to a square.

    It is 0 for a pair that cannot be one object.
    """
    size = max(len(tracks), len(detections))
    affinity = np.zeros((size, size))
    scratch_box = np.empty(4)
    gated = np.empty(size, np.int64)
    for row, track in enumerate(tracks):
        x, y = track.box[0], track.box[1]
        x_gate, y_gate = _gate_radius(track, 0), _gate_radius(track, 1)
        count = 0
        for column in range(len(detections)):
            box = detections[column].box
            near_in_x = abs(box[0] - x) < x_gate + box[2] / 2
            near_in_y = abs(box[1] - y) < y_gate + box[3] / 2
            # Counting without a branch, which a crowd mispredicts, makes this function a tenth faster.
            gated[count] = column
            count += near_in_x & near_in_y
        for column in gated[:count]:
            detection = detections[column]
            if detection.class_index == track.class_index:
                affinity[row, column] = max(0.0, _affinity(track, detection, scratch_box))
    return affinity


@inlined
def _gate_radius(track: Record, axis: int) -> float:
    """Returns how far from a track's centre, along x or y, the near side of a matching box may be."""
    side = track.box[2 + axis]
    uncertainty = min(_GATE_SIGMAS * math.sqrt(track.variance[axis]), 2 * side)
    return float(side / 2 + uncertainty + abs(track.alt_offset[axis]))


@inlined
def _affinity(track: Record, detection: Record, box: Floats) -> float:
    """Returns the affinity of one pair. `box` is (4,) scratch space, which saves an allocation."""
    affinity = _BASE_AFFINITY
    for axis in range(4):
        box[axis] = detection.box[axis]
    if supports_alternative(track, detection.box):
        affinity -= _ALTERNATIVE_COST
        for axis in range(2):
            box[axis] -= track.alt_offset[axis]
    affinity += _CONFIDENCE_WEIGHT * (detection.confidence - CONFIDENT)
    affinity += _IOU_WEIGHT * iou(track.box, box)
    if track.id == TENTATIVE_ID:
        affinity -= _TENTATIVE_COST
    if track.time_stationary < STATIONARY_SECONDS:
        affinity -= _COST_PER_SECOND_LOST * track.time_lost
    uncertainty = 1.0
    for axis in range(4):
        variance = track.variance[axis] + detection.variance[axis]
        squared_sigmas = (box[axis] - track.box[axis]) ** 2 / variance
        weight = _RESIDUAL_WEIGHTS[axis] * _DEGREES_OF_FREEDOM
        affinity -= weight * math.log(1 + squared_sigmas / _DEGREES_OF_FREEDOM)
        if axis < 2:
            uncertainty *= variance / (_REFERENCE_SIGMA * box[2 + axis]) ** 2
    affinity -= _UNCERTAINTY_WEIGHT * math.log(uncertainty)
    return float(affinity + _colour_affinity(track, detection))


@inlined
def _colour_affinity(track: Record, detection: Record) -> float:
    """Returns the appearance term of a pair's affinity, from the cosine distance of its colour signatures."""
    dot_product = track_norm = detection_norm = np.int64(0)
    for index in range(len(track.colours)):
        track_bin, detection_bin = np.int64(track.colours[index]), np.int64(detection.colours[index])
        dot_product += track_bin * detection_bin
        track_norm += track_bin**2
        detection_norm += detection_bin**2
    if track_norm == 0 or detection_norm == 0:  # A signature of zeros stands for unknown colours.
        return 0.0
    cosine = float(dot_product / math.sqrt(track_norm * detection_norm))
    cost = _COLOUR_DISTANCE_WEIGHT * (1 - cosine)
    if not track.lost:
        cost = min(cost, _MAX_COLOUR_COST)
    return _SAME_COLOURS_BONUS - cost
