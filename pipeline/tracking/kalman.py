"""A Kalman filter for each of a box's four numbers, which image motion can steer.

Noise is in proportion to the box and to elapsed time, so one setting serves all sizes and frame rates.
"""

import math

from tracklane.pipeline.tracking.jit import inner
from tracklane.pipeline.tracking.records import Record, span

# Standard deviations of x, y, width and height, in spans. Those of the process are over one second.
_DETECTION = (0.028, 0.024, 0.06, 0.019)
_UNKNOWN_VELOCITY = (1.6, 1.6, 0.09, 0.09)
_DRIFT = (0.09, 0.09, 0.35, 0.075)
_ACCELERATION = (0.24, 0.24, 0.08, 0.08)
_FOLLOWING_DRIFT = 0.13
_MEASURED_VELOCITY = 0.115
_ACCELERATION_PER_VELOCITY = 0.15

_DOUBT = 6.5
"""A detection's variance grows by e to this power as the trust in it falls from 1 to 0."""
_CROWD_DOUBT = 1.7
_OUTLIER_DOUBT, _MAX_OUTLIER_DOUBT = 0.3, 3.0
_GROWTH_SECONDS = 2.7
"""How long a box goes on growing or shrinking."""


@inner
def set_noise(sighting: Record) -> None:
    doubt = math.exp(_DOUBT * (1 - sighting.trust))
    for axis in range(4):
        sighting.variance[axis] = doubt * (_DETECTION[axis] * sighting.box[2 + axis % 2]) ** 2


@inner
def start(track: Record, sighting: Record, aspect: float) -> None:
    for axis in range(4):
        track.box[axis], track.variance[axis] = sighting.box[axis], sighting.variance[axis]
        track.velocity_variance[axis] = (_UNKNOWN_VELOCITY[axis] * span(sighting.box, axis, aspect)) ** 2
    track.fresh = True


@inner
def coast(track: Record, axis: int, seconds: float, aspect: float) -> None:
    unit = span(track.box, axis, aspect)
    if axis >= 2:
        kept = math.exp(-seconds / _GROWTH_SECONDS)
        track.velocity[axis] *= kept
        track.covariance[axis] *= kept
        track.velocity_variance[axis] *= kept**2
    step, spread = track.velocity[axis] * seconds, track.velocity_variance[axis] * seconds
    track.box[axis] += step if axis < 2 else max(step, -unit / 2)
    track.variance[axis] += seconds * (2 * track.covariance[axis] + spread + (_DRIFT[axis] * unit) ** 2)
    track.covariance[axis] += spread
    _accelerate(track, axis, seconds, unit)


@inner
def follow(track: Record, axis: int, seconds: float, aspect: float, velocity: float) -> None:
    """The centre moves at a measured velocity, and learns from it."""
    unit, spread = span(track.box, axis, aspect), track.velocity_variance[axis]
    gain = spread / (spread + (_MEASURED_VELOCITY * unit) ** 2 / seconds)
    track.box[axis] += velocity * seconds
    track.velocity[axis] += gain * (velocity - track.velocity[axis])
    track.variance[axis] += (_FOLLOWING_DRIFT * unit) ** 2 * seconds
    track.covariance[axis] = 0
    track.velocity_variance[axis] *= 1 - gain
    track.fresh = False
    _accelerate(track, axis, seconds, unit)


@inner
def correct(track: Record, sighting: Record, crowding: float) -> None:
    """`crowding` is the sighting's overlap with others, which blurs its edges."""
    for axis in range(4):
        error = sighting.box[axis] - track.box[axis]
        noise = sighting.variance[axis] * (1 + _CROWD_DOUBT * crowding)
        total = track.variance[axis] + noise
        if axis >= 2:  # A sudden change of size is mostly a part of the object being hidden.
            total += noise * min(_OUTLIER_DOUBT * error**2 / total, _MAX_OUTLIER_DOUBT)
        gain, velocity_gain = track.variance[axis] / total, track.covariance[axis] / total
        track.box[axis] += gain * error
        track.velocity[axis] += velocity_gain * error
        track.velocity_variance[axis] -= velocity_gain * track.covariance[axis]
        track.covariance[axis] *= 1 - gain
        track.variance[axis] *= 1 - gain
    track.fresh = False


@inner
def _accelerate(track: Record, axis: int, seconds: float, unit: float) -> None:
    change = (_ACCELERATION[axis] * unit) ** 2 + (_ACCELERATION_PER_VELOCITY * track.velocity[axis]) ** 2
    track.velocity_variance[axis] += change * seconds
