"""A constant-velocity Kalman filter for each of a box's four numbers, which image motion can steer.

Axes 0 to 3 are x, y, width and height. Noise is in proportion to the box's size (`box_scale`) and to elapsed
time, so one setting serves all sizes and frame rates.
"""

import math

from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import Record

_MEASUREMENT_NOISE = ((0.028, 0.024, 0.06, 0.019), (0.025, 0.025, 0.04, 0.04))
"""A perfect detection's standard deviations, as shares of its width (x, width) or height (y, height)."""

# These are standard deviations too, in box scales and over one second. Tuples have one for each axis.
_INITIAL_VELOCITY_SIGMA = ((1.6, 1.6, 0.09, 0.09), (2.5, 2.5, 0.25, 0.25))
_POSITION_PROCESS_NOISE = ((0.09, 0.09, 0.35, 0.075), (0.09, 0.09, 0.12, 0.12))
_VELOCITY_PROCESS_NOISE = ((0.24, 0.24, 0.08, 0.08), (0.24, 0.24, 0.1, 0.1))
_FOLLOWING_PROCESS_NOISE = 0.13
_VELOCITY_MEASUREMENT_NOISE = 0.115

_PROCESS_NOISE_PER_SPEED = (0.15, 0.35)
"""Further process noise of a velocity, as a share of that velocity."""
_LOW_CONFIDENCE_NOISE = 6.5
"""A detection's variance is multiplied by `exp(this * (1 - confidence))`."""
_CROWDING_NOISE = 1.7
"""A detection's variance grows by this share for each unit of IoU with another detection."""
# A change of size adds this share of the measurement noise for each squared standard deviation, up to a cap.
_OUTLIER_NOISE = 0.3
_MAX_OUTLIER_NOISE = 3.0
_GROWTH_DECAY_SECONDS = (2.7, 8.0)
"""The time constant with which a box stops growing or shrinking."""
_PERSPECTIVE_GAIN = (0.0, 2.0)
"""How fast velocities grow, as a multiple of the rate at which the box does. A pinhole camera gives 2."""
_MAX_PERSPECTIVE_RATE = 1.5
"""The limit on that, per second. The model has a pole where the object would reach the camera."""


@inlined
def set_measurement_noise(detection: Record) -> None:
    """Sets a detection's variance from its size and its confidence."""
    inflation = math.exp(_LOW_CONFIDENCE_NOISE * (1 - detection.confidence))
    for axis in range(4):
        side = detection.box[2 + axis % 2]
        detection.variance[axis] = inflation * (_MEASUREMENT_NOISE[detection.model][axis] * side) ** 2


@inlined
def initiate(track: Record, detection: Record, aspect: float) -> None:
    """Starts a new track's filters at its first detection, with unknown velocity."""
    for axis in range(4):
        track.box[axis] = detection.box[axis]
        track.variance[axis] = detection.variance[axis]
        scale = box_scale(detection.box, axis, aspect)
        track.velocity_variance[axis] = (_INITIAL_VELOCITY_SIGMA[track.model][axis] * scale) ** 2
    track.velocity_unknown = True


@inlined
def apply_perspective(track: Record, seconds: float) -> None:
    """Speeds a track up as it nears the camera and slows it as it recedes, as steady driving looks."""
    growth = sides = 0.0
    for axis in range(2):
        if track.truncation[axis] == 0:
            growth += track.velocity[2 + axis] / track.box[2 + axis]
            sides += 1
    rate = _PERSPECTIVE_GAIN[track.model] * growth / max(sides, 1.0)
    if rate != 0:
        factor = math.exp(min(max(rate, -_MAX_PERSPECTIVE_RATE), _MAX_PERSPECTIVE_RATE) * min(seconds, 1.0))
        for axis in range(4):
            track.velocity[axis] *= factor


@inlined
def coast(track: Record, axis: int, seconds: float, aspect: float) -> None:
    """The prediction step without image motion: moves one of a box's numbers at its estimated velocity."""
    scale = box_scale(track.box, axis, aspect)
    is_size = axis >= 2
    if is_size:
        decay = math.exp(-seconds / _GROWTH_DECAY_SECONDS[track.model])
        track.velocity[axis] *= decay
        track.covariance[axis] *= decay
        track.velocity_variance[axis] *= decay**2
    step = track.velocity[axis] * seconds
    if is_size:
        step = max(step, -scale / 2)  # A size must stay positive.
    track.box[axis] += step
    added_covariance = track.velocity_variance[axis] * seconds
    process_noise = (_POSITION_PROCESS_NOISE[track.model][axis] * scale) ** 2
    track.variance[axis] += seconds * (2 * track.covariance[axis] + added_covariance + process_noise)
    track.covariance[axis] += added_covariance
    _add_velocity_noise(track, axis, seconds, scale)


@inlined
def follow(track: Record, axis: int, seconds: float, aspect: float, velocity: float) -> None:
    """The prediction step with image motion: moves x or y at a measured velocity.

    The measurement also corrects the filter's estimate of the velocity.
    """
    scale = box_scale(track.box, axis, aspect)
    variance = track.velocity_variance[axis]
    gain = variance / (variance + (_VELOCITY_MEASUREMENT_NOISE * scale) ** 2 / seconds)
    track.box[axis] += velocity * seconds
    track.velocity[axis] += gain * (velocity - track.velocity[axis])
    track.variance[axis] += (_FOLLOWING_PROCESS_NOISE * scale) ** 2 * seconds
    track.covariance[axis] = 0
    track.velocity_variance[axis] *= 1 - gain
    track.velocity_unknown = False
    _add_velocity_noise(track, axis, seconds, scale)


@inlined
def correct(track: Record, detection: Record, crowding: float) -> None:
    """The update step: corrects a track by the detection that matched it.

    `crowding` is the detection's highest IoU with another, whose presence blurs its edges.
    """
    for axis in range(4):
        innovation = detection.box[axis] - track.box[axis]
        noise = detection.variance[axis] * (1 + _CROWDING_NOISE * crowding)
        innovation_variance = track.variance[axis] + noise
        if axis >= 2:  # A sudden change of size is mostly a partial occlusion.
            extra = min(_OUTLIER_NOISE * innovation**2 / innovation_variance, _MAX_OUTLIER_NOISE)
            innovation_variance += noise * extra
        gain = track.variance[axis] / innovation_variance
        velocity_gain = track.covariance[axis] / innovation_variance
        track.box[axis] += gain * innovation
        track.velocity[axis] += velocity_gain * innovation
        track.velocity_variance[axis] -= velocity_gain * track.covariance[axis]
        track.covariance[axis] *= 1 - gain
        track.variance[axis] *= 1 - gain
    track.velocity_unknown = False


@inlined
def _add_velocity_noise(track: Record, axis: int, seconds: float, scale: float) -> None:
    from_size = (_VELOCITY_PROCESS_NOISE[track.model][axis] * scale) ** 2
    from_speed = (_PROCESS_NOISE_PER_SPEED[track.model] * track.velocity[axis]) ** 2
    track.velocity_variance[axis] += (from_size + from_speed) * seconds
