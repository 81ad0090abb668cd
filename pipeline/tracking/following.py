"""Moves tracks from one frame to the next, by the image motion under them.

Motion that disagrees with a track's velocity is mostly that of something passing in front, so the track
coasts through it. But the object may really have stopped or turned. So the track also keeps an *alternative
hypothesis*: where that motion would have taken it. The next detection says which was right.
"""

import math

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking import kalman
from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.jit import array_type, inlined, kernel
from tracklane.pipeline.tracking.records import Pair, Record
from tracklane.pipeline.tracking.sampling import CELL_ARRAY, Cells, box_growth, box_shift

_GATE_SIGMAS = 1.7
"""A track follows a measured velocity that is within this many standard deviations of its recent one."""
_RESIDUAL_AVERAGING_SECONDS = 0.1
"""The time constant of the moving average `velocity_residual`.

That average shifts the velocity gate, so that a gradually turning track stays within it.
"""
_VELOCITY_JITTER = 0.17
"""The standard deviation of one frame's measured velocity, in units of `box_scale` a second."""
_RELATIVE_JITTER = 0.061
"""A further standard deviation, as a share of the velocity."""
_GROWTH_GAIN = (1.0, 0.64)
"""The share of a box's measured growth that is applied, by motion model. A vehicle's filter adds the rest."""
_MAX_GROWTH_PER_SECOND = (0.4, 0.47)
"""The limit on that growth. Moving limbs look like growth too."""

# A detection supports the alternative if its distance from there, plus the margin, is under this share of
# its distance from the predicted box. Distances are in box sizes.
_ALTERNATIVE_RATIO = 0.33
_ALTERNATIVE_MARGIN = 0.095

_STEADY_SECONDS = 0.44
"""The time constant of the moving average `steady_velocity`."""
_STEADY_HITS = 6
"""That average begins at this many detections. Before, the velocity is still being found."""
_STEADY_SHARE = (0.68, 0.0)
"""The weight of that in a lost track's velocity, by motion model. A vehicle's speed changes too quickly."""

STATIONARY_SECONDS = 2.0
"""An object that has stood still this long is assumed to stay where it is while it is lost."""
_MAX_STATIONARY_SECONDS = 120.0
_STATIONARY_SPEED = 0.12
"""The speed, in units of `box_scale` a second, below which an object is standing still."""
_STATIONARY_DECAY_SECONDS = 0.33
"""The time constant with which `time_stationary` decays once an object moves."""


@inlined
def move(track: Record, seconds: float, cells: Cells, camera_shift: Pair, aspect: float) -> None:
    """Predicts a track in the next frame. `cells` is that frame's motion field, or empty if it has none."""
    track.box[0] += camera_shift[0]
    track.box[1] += camera_shift[1]
    if track.lost and track.time_stationary >= STATIONARY_SECONDS:
        return
    kalman.apply_perspective(track, seconds)
    followed = False
    if not track.lost and cells.size > 0:  # The motion where a lost object was belongs to its occluder.
        followed = _follow(track, seconds, cells, camera_shift, aspect)
    first_axis = 2 if followed else 0  # Following has moved the centre, so only the size is left.
    for axis in range(first_axis, 4):
        kalman.coast(track, axis, seconds, aspect)
    if not track.lost:
        _update_steady_velocity(track, seconds)
        _update_time_stationary(track, seconds, aspect)


@inlined
def stand(track: Record, seconds: float) -> None:
    """Holds a track in view where it is, in a frame in which nothing has changed."""
    for axis in range(4):
        track.velocity[axis] = 0
    for axis in range(2):
        track.steady_velocity[axis] = track.velocity_residual[axis] = track.alt_velocity[axis] = 0
    track.time_stationary = min(track.time_stationary + seconds, _MAX_STATIONARY_SECONDS)


@inlined
def resume_steady_velocity(track: Record) -> None:
    """Steadies the velocity of a track that has just been lost. Whatever hid it also disturbed its motion."""
    for axis in range(2):
        track.velocity[axis] += _STEADY_SHARE[track.model] * (
            track.steady_velocity[axis] - track.velocity[axis]
        )


@inlined
def is_moving(track: Record, aspect: float) -> bool:
    x_speed = track.velocity[0] / box_scale(track.box, 0, aspect)
    y_speed = track.velocity[1] / box_scale(track.box, 1, aspect)
    return math.hypot(x_speed, y_speed) >= _STATIONARY_SPEED


@inlined
def supports_alternative(track: Record, box: Floats) -> bool:
    """Returns whether a detected box is clearly nearer to a track's alternative position than to its box."""
    if not _has_alternative(track):
        return False
    x = (box[0] - track.box[0]) / box[2]
    y = (box[1] - track.box[1]) / box[3]
    from_alternative = math.hypot(x - track.alt_offset[0] / box[2], y - track.alt_offset[1] / box[3])
    return from_alternative + _ALTERNATIVE_MARGIN < _ALTERNATIVE_RATIO * math.hypot(x, y)


@inlined
def resolve_alternative(track: Record, accept: bool) -> None:
    """Chooses between a track's two position hypotheses, and clears the alternative one.

    The alternative is where the image motion that the track ignored would have taken it. With `accept`, the
    track takes that position and velocity. Otherwise it keeps its predicted ones.
    """
    for axis in range(2):
        if accept:
            track.box[axis] += track.alt_offset[axis]
            track.velocity[axis] = track.alt_velocity[axis]
        track.alt_offset[axis] = 0


@kernel(array_type(float, 2, writable=True), array_type(float, 2, writable=True), CELL_ARRAY)
def carry(boxes: Floats, shifts: Floats, cells: Cells) -> None:
    """Moves (N, 4) centred boxes on by one frame, in place, by the motion field `cells`.

    `shifts` (N, 2) holds each box's latest shift, and is updated. A box whose motion is unknown repeats its
    latest shift.
    """
    for row in range(len(boxes)):
        box, shift = boxes[row], shifts[row]
        known, x, y = box_shift(cells, box[0] + shift[0], box[1] + shift[1], box)
        if known:
            shift[0], shift[1] = x, y
        box[0] += shift[0]
        box[1] += shift[1]


@inlined
def _has_alternative(track: Record) -> bool:
    return bool(track.alt_offset[0] != 0 or track.alt_offset[1] != 0)


@inlined
def _follow(track: Record, seconds: float, cells: Cells, camera_shift: Pair, aspect: float) -> bool:
    """Moves and scales a track by the motion under it, if that is plausible. Returns whether it did."""
    centre = track.box[0], track.box[1]
    known, velocity = _measure_velocity(track, centre, track.velocity, seconds, cells, camera_shift)
    followed = known and (track.velocity_unknown or _is_within_gate(track, velocity, aspect))

    if _has_alternative(track) or (known and not followed):
        alt_known, alt_velocity = known, velocity
        if _has_alternative(track):
            alt_centre = centre[0] + track.alt_offset[0], centre[1] + track.alt_offset[1]
            alt_known, alt_velocity = _measure_velocity(
                track, alt_centre, track.alt_velocity, seconds, cells, camera_shift
            )
        for axis in range(2):
            if alt_known:
                track.alt_velocity[axis] = alt_velocity[axis]
            own_velocity = velocity[axis] if followed else track.velocity[axis]
            track.alt_offset[axis] += (track.alt_velocity[axis] - own_velocity) * seconds

    rate = 1 - math.exp(-seconds / _RESIDUAL_AVERAGING_SECONDS)
    for axis in range(2):
        residual = 0.0
        if followed:
            kalman.follow(track, axis, seconds, aspect, velocity[axis])
            residual = velocity[axis] - track.velocity[axis]
        track.velocity_residual[axis] += rate * (residual - track.velocity_residual[axis])
    if followed:
        _grow(track, seconds, cells)
    return bool(followed)


@inlined
def _grow(track: Record, seconds: float, cells: Cells) -> None:
    """Scales a track's box by the expansion that the motion field shows under it."""
    limit = _MAX_GROWTH_PER_SECOND[track.model] * min(seconds, 1.0)
    factor = 1 + _GROWTH_GAIN[track.model] * min(max(box_growth(cells, track.box), -limit), limit)
    track.box[2] *= factor
    track.box[3] *= factor


@inlined
def _measure_velocity(
    track: Record, centre: Pair, expected: Floats, seconds: float, cells: Cells, camera_shift: Pair
) -> tuple[bool, Pair]:
    """Measures a track's velocity from the motion field, where the `expected` one takes it from `centre`.

    Returns whether the motion there is known, and its velocity less the camera's.
    """
    known, x, y = box_shift(
        cells, centre[0] + expected[0] * seconds, centre[1] + expected[1] * seconds, track.box
    )
    return known, ((x - camera_shift[0]) / seconds, (y - camera_shift[1]) / seconds)


@inlined
def _is_within_gate(track: Record, velocity: Pair, aspect: float) -> bool:
    """Returns whether a measured velocity is near enough to the track's recent one to be its own."""
    for axis in range(2):
        jitter = _VELOCITY_JITTER * box_scale(track.box, axis, aspect)
        variance = track.velocity_variance[axis] + jitter**2 + (_RELATIVE_JITTER * track.velocity[axis]) ** 2
        residual = velocity[axis] - track.velocity[axis] - track.velocity_residual[axis]
        if residual**2 > _GATE_SIGMAS**2 * variance:
            return False
    return True


@inlined
def _update_steady_velocity(track: Record, seconds: float) -> None:
    rate = 1.0 if track.hits < _STEADY_HITS else 1 - math.exp(-seconds / _STEADY_SECONDS)
    for axis in range(2):
        track.steady_velocity[axis] += rate * (track.velocity[axis] - track.steady_velocity[axis])


@inlined
def _update_time_stationary(track: Record, seconds: float, aspect: float) -> None:
    if not is_moving(track, aspect):
        track.time_stationary = min(track.time_stationary + seconds, _MAX_STATIONARY_SECONDS)
    else:
        track.time_stationary *= math.exp(-seconds / _STATIONARY_DECAY_SECONDS)
