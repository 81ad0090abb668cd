"""Data association: decides which detection belongs to which track.

Each pair of a track and a detection gets an *affinity*, roughly the log-likelihood ratio of their being one
object. The assignment with the highest total wins.
"""

import math

import lap
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.box_math import box_scale, containment, iou
from tracklane.pipeline.tracking.classes import UNRELATED, Family
from tracklane.pipeline.tracking.edges import is_entering
from tracklane.pipeline.tracking.following import STATIONARY_SECONDS, is_moving, supports_alternative
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import CONFIDENT, TENTATIVE_ID, VEHICLE, Record, Records
from tracklane.pipeline.tracking.voting import has_votes_for

_GATE_SIGMAS = 2.9
"""The widest gap between the boxes of a pair that is scored, in the track's standard deviations."""

# The terms of the affinity. A pair has one for each motion model: see `records.WALKER`.
_BASE_AFFINITY = 2.6
_CONFIDENCE_WEIGHT = (13.0, 7.9)
_IOU_WEIGHT = 5.5
_RESIDUAL_WEIGHTS = (0.43, 0.4, 0.66, 0.73)
"""The cost of each squared standard deviation of x, y, width and height. Detectors are surest of height."""
_DEGREES_OF_FREEDOM = 4.0
"""Residuals are costed as under Student's t, whose heavy tails forgive an outlier."""
_UNCERTAINTY_WEIGHT = 0.42
"""The cost of an uncertain position. A track that could be anywhere must not outbid a well-located one."""
_REFERENCE_SIGMA = 0.05
"""The standard deviation of position, in box sizes, at which uncertainty costs nothing."""
_TENTATIVE_COST = (6.3, 1.3)
_ALTERNATIVE_COST = 5.4
"""The cost of matching at a track's alternative position (see `following`) instead of its predicted box."""
_COST_PER_SECOND_LOST = (0.47, 4.0)
_UNKNOWN_COLOURS_BONUS = (0.64, 3.5)
"""What stands in for the colours' term where they are unknown, as in stored detections."""
_SAME_COLOURS_BONUS = 12.0
_COLOUR_DISTANCE_WEIGHT = 64.0
_MAX_COLOUR_COST = 22.0
"""The cap on the cost of a colour mismatch for a track in view, whose lighting may have changed.

A lost track has no cap, since another object may well have taken its place.
"""
_TRUNCATED_COLOUR_WEIGHT = 0.49
"""The weight of a colour mismatch for an entering track, of which another part comes into view."""
_GIVE_WAY_SECONDS = 1.0
"""A track that has been lost for longer than this never outbids a vehicle that is in view."""
_VELOCITY_WEIGHT = (0.29, 0.6)
"""The cost of each squared standard deviation between a track's velocity and the motion under a detection."""
_VELOCITY_JITTER = 0.24
"""The standard deviation of that motion, in units of `box_scale` a second."""

_RELATED_CLASS_COST = 0.76
"""The cost of another class of the track's family, or of one that the track has been taken for before."""
_UNRELATED_CLASS_COST = 4.0
_UNRELATED_CLASS_IOU = 0.45
"""A detection of any other class must overlap it by more than this."""
_PERSON_CLASS_IOU = 0.8
"""The same, if one of the two is a person. People overlap what they carry and sit on."""

# A track in view takes a confident detection that nothing else wants, if one box is mostly inside the other.
# A box that suddenly grows or shrinks is far more often a better view of an object than a new object. An
# entering track needs no IoU, since a head becomes a body, and it may have been lost for a moment.
_LAST_RESORT_AFFINITY = 0.74
_LAST_RESORT_CONTAINMENT = 0.51
_LAST_RESORT_IOU = (0.44, 0.25)
_ENTERING_LOST_SECONDS = 0.63


def assign(affinity: Floats) -> NDArray[np.int32]:
    """Returns the column for each row of a square matrix, such that their total affinity is highest."""
    if len(affinity) == 0:
        return np.zeros(0, np.int32)
    columns: NDArray[np.int32]
    columns, _ = lap.lapjv(-affinity, return_cost=False)
    return columns


@inlined
def affinity_matrix(tracks: Records, detections: Records, classes: Records, aspect: float) -> Floats:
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
            class_cost = _class_cost(track, detection, classes, aspect)
            if class_cost < math.inf:
                pair_affinity = _affinity(track, detection, scratch_box, aspect) - class_cost
                affinity[row, column] = max(pair_affinity, _min_affinity(track, detection))
    _give_way_to_vehicles_in_view(affinity, tracks)
    return affinity


@inlined
def _give_way_to_vehicles_in_view(affinity: Floats, tracks: Records) -> None:
    """Keeps long-lost tracks from the detection that suits a confirmed vehicle in view best.

    Vehicles look alike and stop in the same places, so a lost one often fits the next one better than that
    one's own track does.
    """
    for row, track in enumerate(tracks):
        if track.model != VEHICLE or track.lost or track.id == TENTATIVE_ID:
            continue
        best = np.argmax(affinity[row])
        if affinity[row, best] > 0:
            for other_row, other in enumerate(tracks):
                if other.time_lost > _GIVE_WAY_SECONDS:
                    affinity[other_row, best] = min(affinity[other_row, best], affinity[row, best] / 2)


@inlined
def _class_cost(track: Record, detection: Record, classes: Records, aspect: float) -> float:
    """Returns the cost of a detection's class differing from the track's, or infinity to rule it out."""
    if detection.class_index == track.class_index:
        return 0.0
    own, other = classes[track.class_index], classes[detection.class_index]
    if own.family == other.family and own.family != Family.NONE:
        return _RELATED_CLASS_COST
    if Family.PERSON in (own.family, other.family):
        if Family.TWO_WHEELER in (own.family, other.family):
            return math.inf
        return _UNRELATED_CLASS_COST if iou(track.box, detection.box) > _PERSON_CLASS_IOU else math.inf
    # A phone that drives along the road is the car. A car that was seen once on a bench is the bench.
    if other.vote_weight == UNRELATED and not is_moving(track, aspect):
        return math.inf
    if has_votes_for(track, detection.class_index):
        return _RELATED_CLASS_COST
    return _UNRELATED_CLASS_COST if iou(track.box, detection.box) > _UNRELATED_CLASS_IOU else math.inf


@inlined
def _min_affinity(track: Record, detection: Record) -> float:
    """Returns the affinity that a pair has as a last resort, however badly it fits otherwise."""
    if detection.confidence < CONFIDENT or containment(track.box, detection.box) < _LAST_RESORT_CONTAINMENT:
        return 0.0
    overlap = iou(track.box, detection.box)
    if is_entering(track) and track.time_lost < _ENTERING_LOST_SECONDS:
        return _LAST_RESORT_AFFINITY * overlap
    if not track.lost and overlap > _LAST_RESORT_IOU[track.model]:
        return _LAST_RESORT_AFFINITY * overlap
    return 0.0


@inlined
def _gate_radius(track: Record, axis: int) -> float:
    """Returns how far from a track's centre, along x or y, the near side of a matching box may be."""
    side = track.box[2 + axis]
    uncertainty = min(_GATE_SIGMAS * math.sqrt(track.variance[axis]), 2 * side)
    return float(side / 2 + uncertainty + abs(track.alt_offset[axis]))


@inlined
def _affinity(track: Record, detection: Record, box: Floats, aspect: float) -> float:
    """Returns the affinity of one pair. `box` is (4,) scratch space, which saves an allocation."""
    affinity = _BASE_AFFINITY
    for axis in range(4):
        box[axis] = detection.box[axis]
    if supports_alternative(track, detection.box):
        affinity -= _ALTERNATIVE_COST
        for axis in range(2):
            box[axis] -= track.alt_offset[axis]
    affinity += _CONFIDENCE_WEIGHT[track.model] * (detection.confidence - CONFIDENT)
    affinity += _IOU_WEIGHT * iou(track.box, box)
    if track.id == TENTATIVE_ID:
        affinity -= _TENTATIVE_COST[track.model]
    if track.time_stationary < STATIONARY_SECONDS:
        affinity -= _COST_PER_SECOND_LOST[track.model] * track.time_lost
    uncertainty = 1.0
    for axis in range(4):
        variance = track.variance[axis] + detection.variance[axis]
        squared_sigmas = (box[axis] - track.box[axis]) ** 2 / variance
        affinity -= _RESIDUAL_WEIGHTS[axis] * _robust(squared_sigmas)
        if axis < 2:
            uncertainty *= variance / (_REFERENCE_SIGMA * box[2 + axis]) ** 2
    affinity -= _UNCERTAINTY_WEIGHT * math.log(uncertainty)
    return float(affinity + _colour_affinity(track, detection) - _velocity_cost(track, detection, aspect))


@inlined
def _velocity_cost(track: Record, detection: Record, aspect: float) -> float:
    """Returns the cost of a detection that moves otherwise than a lost track did, like oncoming traffic."""
    if not (track.lost and detection.velocity_known):
        return 0.0
    squared_sigmas = 0.0
    for axis in range(2):
        jitter = _VELOCITY_JITTER * box_scale(detection.box, axis, aspect)
        variance = track.velocity_variance[axis] + jitter**2
        squared_sigmas += (detection.velocity[axis] - track.velocity[axis]) ** 2 / variance
    return float(_VELOCITY_WEIGHT[track.model] * _robust(squared_sigmas))


@inlined
def _robust(squared_sigmas: float) -> float:
    """Returns a squared residual as Student's t costs it: unchanged if small, and far less if large."""
    return _DEGREES_OF_FREEDOM * math.log(1 + squared_sigmas / _DEGREES_OF_FREEDOM)


@inlined
def _colour_affinity(track: Record, detection: Record) -> float:
    """Returns the appearance term of a pair's affinity, from the cosine distance of its colour signatures."""
    distance = _colour_distance(track.colours, detection.colours)
    if math.isnan(distance):
        return float(_UNKNOWN_COLOURS_BONUS[track.model])
    cost = _COLOUR_DISTANCE_WEIGHT * distance
    if not track.lost and is_entering(track):
        cost *= _TRUNCATED_COLOUR_WEIGHT
    if not track.lost:
        cost = min(cost, _MAX_COLOUR_COST)
    return _SAME_COLOURS_BONUS - cost


@inlined
def _colour_distance(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """Returns the cosine distance of two signatures, or NaN if one is all zeros, which stands for unknown."""
    dot_product = first_norm = second_norm = np.int64(0)
    for index in range(len(first)):
        first_bin, second_bin = np.int64(first[index]), np.int64(second[index])
        dot_product += first_bin * second_bin
        first_norm += first_bin**2
        second_norm += second_bin**2
    if first_norm == 0 or second_norm == 0:
        return math.nan
    return float(1 - dot_product / math.sqrt(first_norm * second_norm))
