"""Ego-motion compensation: estimates how the camera's own movement shifts the picture.

The shift is read from the frame's motion field. Without one, it is inferred from the detections.
"""

import math

from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import Pair, Record, Records
from tracklane.pipeline.tracking.sampling import Cells, picture_shift

_VELOCITY_DECAY_SECONDS = 0.85
"""The time constant with which a camera is assumed to stop turning while nothing measures it."""
_MIN_TRACKS = 3
"""A shift that fewer tracks share is more likely their own motion than the camera's."""
_MIN_SHAKE = 0.15
"""The lowest standard deviation assumed for the camera's shift over one second, in typical box heights."""
_SHAKE_AVERAGING_SECONDS = 0.55
_SHAKE_INFLATION = 1.4
"""Measured shake is overestimated by this factor, for safety."""

# The search for the shift is annealed: it starts with an inflated variance, which each round shrinks.
_ROUNDS = 3
_FIRST_INFLATION = 7.0
_ANNEALING_RATE = 0.2
_OUTLIER_WEIGHT = 0.06
"""The weight of the possibility that none of the detections belongs to a track."""
_GATE = 20.0
"""The squared Mahalanobis distance beyond which a pair of a track and a detection is ignored."""


@inlined
def predict_shift(ego_motion: Record, seconds: float, cells: Cells) -> Pair:
    """Returns the picture's shift over one frame: measured from `cells`, or extrapolated if that is empty."""
    if cells.size > 0:
        ego_motion.time_unmeasured = 0
        for axis in range(2):
            ego_motion.velocity[axis] = 0
        _, x, y = picture_shift(cells)
        return x, y
    ego_motion.time_unmeasured += seconds
    for axis in range(2):
        ego_motion.velocity[axis] *= math.exp(-seconds / _VELOCITY_DECAY_SECONDS)
    return ego_motion.velocity[0] * seconds, ego_motion.velocity[1] * seconds


@inlined
def correct_shift(ego_motion: Record, tracks: Records, detections: Records) -> None:
    """Moves all tracks by the one shift that best aligns them with the detections, before any is matched.

    It does nothing where a motion field has already measured the camera.
    """
    seconds = ego_motion.time_unmeasured
    ego_motion.time_unmeasured = 0
    if seconds == 0:
        return
    count, log_heights = 0, 0.0
    for track in tracks:
        if not track.lost:
            count += 1
            log_heights += math.log(track.box[3])
    if count < _MIN_TRACKS:
        return
    min_variance = (_MIN_SHAKE * math.exp(log_heights / count)) ** 2
    prior_variance = (
        (ego_motion.shake[0] + min_variance) * seconds,
        (ego_motion.shake[1] + min_variance) * seconds,
    )
    shift = (0.0, 0.0)
    inflation = _FIRST_INFLATION
    for _ in range(_ROUNDS):
        shift = _refine_shift(tracks, detections, shift, prior_variance, inflation)
        inflation *= _ANNEALING_RATE
    for axis in range(2):
        ego_motion.velocity[axis] += shift[axis] / seconds
        shake = _SHAKE_INFLATION * shift[axis] ** 2 / seconds
        rate = min(1.0, seconds / _SHAKE_AVERAGING_SECONDS)
        ego_motion.shake[axis] += rate * (shake - ego_motion.shake[axis])
        for track in tracks:
            track.box[axis] += shift[axis]


@inlined
def _refine_shift(
    tracks: Records, detections: Records, shift: Pair, prior_variance: Pair, inflation: float
) -> Pair:
    """Returns a better estimate of the camera's shift, by one round of expectation-maximisation.

    Each track is softly assigned to the detections that fit it, with weights that total at most 1. The result
    is the weighted mean of the offsets from tracks to detections, drawn towards zero by the prior.
    """
    x_sum = y_sum = 0.0
    x_precision, y_precision = 1 / prior_variance[0], 1 / prior_variance[1]
    for track in tracks:
        if track.lost:
            continue
        track_x_sum = track_y_sum = track_x_precision = track_y_precision = 0.0
        votes = _OUTLIER_WEIGHT
        for detection in detections:
            x_offset = detection.box[0] - track.box[0]
            x_variance = track.variance[0] + detection.variance[0]
            # Most pairs fail on x alone, which is cheap to test.
            if (x_offset - shift[0]) ** 2 > _GATE * (x_variance + inflation * prior_variance[0]):
                continue
            distance = _squared_distance(track, detection, shift, prior_variance, inflation)
            if distance < _GATE and detection.class_index == track.class_index:
                vote = math.exp(-distance / 2) * detection.confidence
                x_weight = vote / x_variance
                y_weight = vote / (track.variance[1] + detection.variance[1])
                track_x_sum += x_weight * x_offset
                track_y_sum += y_weight * (detection.box[1] - track.box[1])
                track_x_precision += x_weight
                track_y_precision += y_weight
                votes += vote
        x_sum += track_x_sum / votes
        y_sum += track_y_sum / votes
        x_precision += track_x_precision / votes
        y_precision += track_y_precision / votes
    return x_sum / x_precision, y_sum / y_precision


@inlined
def _squared_distance(
    track: Record, detection: Record, shift: Pair, prior_variance: Pair, inflation: float
) -> float:
    """Returns the squared Mahalanobis distance between a detection and a track that is moved by `shift`."""
    distance = 0.0
    for axis in range(4):
        residual = detection.box[axis] - track.box[axis]
        variance = track.variance[axis]
        if axis < 2:
            residual -= shift[axis]
            variance += inflation * prior_variance[axis]
        distance += residual**2 / (variance + detection.variance[axis])
    return distance
