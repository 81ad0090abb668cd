"""A Kalman filter for boxes that image motion can steer.

The centre moves at a steady velocity and the size wanders. Noise is measured in box sizes, which makes it
the same along x and y and in any unit, so a box's whole covariance is four numbers.
All functions work in place on arrays with the fields of `FIELDS`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.boxes import Floats

FIELDS: list[Any] = [
    ("box", "<f8", 4),  # centred
    ("velocity", "<f8", 2),  # per second, without the camera's own motion
    ("swerve", "<f8", 2),  # how much its measured velocity has lately differed from that
    ("centre_variance", "<f8"),
    ("cross_covariance", "<f8"),
    ("velocity_variance", "<f8"),
    ("size_variance", "<f8"),
]

# Variances, in squared box sizes. Those of the process grow by this much per second.
_DETECTED_CENTRE = 0.035**2
_DETECTED_SIZE = 0.06**2
_FOLLOWING_DRIFT = 0.1**2
_ACCELERATION = 0.3**2
_SIZE_DRIFT = 0.15**2
_UNKNOWN_VELOCITY = 1.5**2
_MEASURED_VELOCITY = 0.35**2  # when averaged over a second

# Motion this many standard deviations from a box's recent motion is that of something passing in front.
# An object that turns does so gradually, and takes the gate with it.
_GATE = 3.0
_VELOCITY_JITTER = 0.5**2
_SWERVE_SECONDS = 0.3


def start(states: NDArray[Any], boxes: Floats) -> None:
    states["box"] = boxes
    states["velocity"] = states["swerve"] = states["cross_covariance"] = 0
    states["centre_variance"] = _DETECTED_CENTRE
    states["velocity_variance"] = _UNKNOWN_VELOCITY
    states["size_variance"] = _DETECTED_SIZE


def predict(
    states: NDArray[Any], seconds: float, camera: Floats, shifts: Floats, measured: NDArray[np.bool_]
) -> None:
    """Boxes move by their `measured` `shifts` (N, 2) and learn their velocity from them. The others coast."""
    velocity, cross, spread = states["velocity"], states["cross_covariance"], states["velocity_variance"]
    swerve = states["swerve"]
    surprise = (shifts - camera) / seconds - velocity
    tolerated = _GATE * np.sqrt(spread + _VELOCITY_JITTER)[:, None] * states["box"][:, 2:]
    followed = measured & (np.abs(surprise - swerve) < tolerated).all(axis=1)
    states["box"][:, :2] += np.where(followed[:, None], shifts, velocity * seconds + camera)
    gain = spread / (spread + _MEASURED_VELOCITY / seconds) * followed
    velocity += gain[:, None] * surprise
    swerve += min(1, seconds / _SWERVE_SECONDS) * (surprise * followed[:, None] - swerve)

    coasting = seconds * ~followed
    states["centre_variance"] += coasting * (2 * cross + coasting * spread) + _FOLLOWING_DRIFT * seconds
    cross[:] = (cross + coasting * spread) * ~followed
    spread[:] = spread * (1 - gain) + _ACCELERATION * seconds
    states["size_variance"] += _SIZE_DRIFT * seconds


def correct(states: NDArray[Any], boxes: Floats, doubt: Floats) -> None:
    """`doubt` (N,) multiplies each detection's noise."""
    error = boxes - states["box"]
    total = states["centre_variance"] + _DETECTED_CENTRE * doubt
    centre_gain, velocity_gain = states["centre_variance"] / total, states["cross_covariance"] / total
    size_gain = states["size_variance"] / (states["size_variance"] + _DETECTED_SIZE * doubt)

    states["box"][:, :2] += centre_gain[:, None] * error[:, :2]
    states["box"][:, 2:] += size_gain[:, None] * error[:, 2:]
    states["velocity"] += velocity_gain[:, None] * error[:, :2]
    states["velocity_variance"] -= velocity_gain * states["cross_covariance"]
    states["cross_covariance"] *= 1 - centre_gain
    states["centre_variance"] *= 1 - centre_gain
    states["size_variance"] *= 1 - size_gain
