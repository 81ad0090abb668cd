"""A constant-velocity Kalman filter for each of a box's four numbers, which image motion can steer.

Axes 0 to 3 are x, y, width and height. Noise is in proportion to the box's size (`box_scale`) and to elapsed
time, so one setting serves all sizes and frame rates. Where a setting is a pair, it has one value for each
motion model: see `records.WALKER`.
"""

import math

from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import VEHICLE, Record

_MEASUREMENT_NOISE = ((0.044, 0.024, 0.057, 0.018), (0.02, 0.02, 0.03, 0.04))
"""A perfect detection's standard deviations, as shares of its width (x, width) or height (y, height)."""

# These are standard deviations too, in box scales and over one second. Four values are by axis.
_INITIAL_VELOCITY_SIGMA = ((1.8, 1.5, 0.088, 0.16), (1.8, 1.8, 0.38, 0.38))
_POSITION_PROCESS_NOISE = ((0.095, 0.13, 0.3, 0.08), (0.1, 0.1, 0.14, 0.14))
_VELOCITY_PROCESS_NOISE = ((0.38, 0.2, 0.097, 0.079), (0.8, 0.8, 0.33, 0.33))
_FOLLOWING_PROCESS_NOISE = (0.13, 0.16)
_FIRST_FOLLOWING_PROCESS_NOISE = (0.09, 0.4)
"""The process noise until a second detection has shown whether the image motion can be trusted."""
_VELOCITY_MEASUREMENT_NOISE = (0.12, 0.22)

_PROCESS_NOISE_PER_SPEED = (0.093, 0.43)
"""Further process noise of a velocity, as a share of that velocity."""
_LOW_CONFIDENCE_NOISE = 5.3
"""A detection's variance is multiplied by `exp(this * (1 - confidence))`."""
_CROWDING_NOISE = 2.1
"""A detection's variance grows by this share for each unit of IoU with another detection."""
# A change of size adds this share of the measurement noise for each squared standard deviation, up to a cap.
_OUTLIER_NOISE = 0.3
_MAX_OUTLIER_NOISE = 3.0
_FALSE_MOTION_ERROR = 0.23
"""A detection that is this many box sizes from where image motion took a track shows that motion false."""
_GROWTH_DECAY_SECONDS = (1.9, 12.0)
"""The time constant with which a box stops growing or shrinking."""
_PERSPECTIVE_GAIN = (0.0, 2.0)
"""How fast velocities grow, as a multiple of the rate at which the box does. A pinhole camera gives 2."""
_MAX_PERSPECTIVE_RATE = 0.93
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
    gain = variance / (variance + (_VELOCITY_MEASUREMENT_NOISE[track.model] * scale) ** 2 / seconds)
    track.box[axis] += velocity * seconds
    track.velocity[axis] += gain * (velocity - track.velocity[axis])
    noise = (
        _FOLLOWING_PROCESS_NOISE[track.model]
        if track.hits > 1
        else _FIRST_FOLLOWING_PROCESS_NOISE[track.model]
    )
    track.variance[axis] += (noise * scale) ** 2 * seconds
    track.covariance[axis] = 0
    track.velocity_variance[axis] *= 1 - gain
    track.velocity_unknown = False
    _add_velocity_noise(track, axis, seconds, scale)


@inlined
def correct(track: Record, detection: Record, crowding: float) -> None:
    """The update step: corrects a track by the detection that matched it.

    `crowding` is the detection's highest IoU with another, whose presence blurs its edges.
    """
    _correct_false_motion(track, detection)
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
def _correct_false_motion(track: Record, detection: Record) -> None:
    """Takes a vehicle's velocity from its detections, where following the image motion has left it behind.

    Optical flow misses what is small and fast, and reports the road's motion in its place.
    """
    was_followed = track.covariance[0] == 0 and track.time_since_hit > 0
    x, y = detection.box[0] - track.box[0], detection.box[1] - track.box[1]
    if (
        track.model == VEHICLE
        and was_followed
        and math.hypot(x / detection.box[2], y / detection.box[3]) > _FALSE_MOTION_ERROR
    ):
        track.velocity[0] += x / track.time_since_hit
        track.velocity[1] += y / track.time_since_hit


@inlined
def _add_velocity_noise(track: Record, axis: int, seconds: float, scale: float) -> None:
    from_size = (_VELOCITY_PROCESS_NOISE[track.model][axis] * scale) ** 2
    from_speed = (_PROCESS_NOISE_PER_SPEED[track.model] * track.velocity[axis]) ** 2
    track.velocity_variance[axis] += (from_size + from_speed) * seconds
