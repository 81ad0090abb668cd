"""Moves tracks from one frame to the next, by the image motion under them.

Motion that breaks with a track's own is mostly that of something passing in front, so the track coasts
through it. But the object may really have stopped or turned. So the track also keeps the detour that the
motion would have taken it on, and the next detection says which was right.
"""

import math

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking import kalman
from tracklane.pipeline.tracking.jit import array, entry, inner
from tracklane.pipeline.tracking.records import Pair, Record, span
from tracklane.pipeline.tracking.sampling import CELLS, Cells, growth_of, shift_of

_GATE = 2.2
"""Standard deviations from a track's recent velocity. One that turns gradually takes the gate with it."""
_SWERVE_SECONDS = 0.1
_VELOCITY_JITTER = 0.23
_GROWTH_SHARE, _MAX_GROWTH_A_SECOND = 0.4, 0.6
"""Limbs move too, so measured growth is believed only in part."""
# A detection proves a detour when it is this many times nearer to that, and by this many box sizes more.
_DETOUR_RATIO, _DETOUR_MARGIN = 0.55, 0.09

SETTLED_SECONDS = 2.0
"""An object that has stood this long is taken to stay where it is while it is hidden."""
_MAX_SETTLED_SECONDS = 120.0
_STANDING_SPEED = 0.15
_UNSETTLING_SECONDS = 0.3


@inner
def move(track: Record, seconds: float, cells: Cells, camera: Pair, aspect: float) -> None:
    """`cells` is empty where motion is unknown. `camera` is the shift of the whole picture."""
    track.box[0] += camera[0]
    track.box[1] += camera[1]
    if track.lost and track.settled >= SETTLED_SECONDS:
        return
    # The motion where a lost object was belongs to whatever hides it.
    followed = not track.lost and cells.size > 0 and _follow(track, seconds, cells, camera, aspect)
    for axis in range(2 if followed else 0, 4):
        kalman.coast(track, axis, seconds, aspect)
    if not track.lost:
        _settle(track, seconds, aspect)


@inner
def took_detour(track: Record, box: Floats) -> bool:
    if not (track.detour[0] or track.detour[1]):
        return False
    x, y = (box[0] - track.box[0]) / box[2], (box[1] - track.box[1]) / box[3]
    from_detour = math.hypot(x - track.detour[0] / box[2], y - track.detour[1] / box[3])
    return from_detour + _DETOUR_MARGIN < _DETOUR_RATIO * math.hypot(x, y)


@inner
def end_detour(track: Record, taken: bool) -> None:
    for axis in range(2):
        if taken:
            track.box[axis] += track.detour[axis]
            track.velocity[axis] = track.detour_velocity[axis]
        track.detour[axis] = 0


@entry(array(float, 2, changed=True), array(float, 2, changed=True), CELLS)
def carry(boxes: Floats, shifts: Floats, cells: Cells) -> None:
    """Moves centred boxes on by a frame. Without a measure each moves by its last shift, in `shifts`."""
    for row in range(len(boxes)):
        box, shift = boxes[row], shifts[row]
        known, x, y = shift_of(cells, box[0] + shift[0], box[1] + shift[1], box)
        if known:
            shift[0], shift[1] = x, y
        box[0] += shift[0]
        box[1] += shift[1]


@inner
def _follow(track: Record, seconds: float, cells: Cells, camera: Pair, aspect: float) -> bool:
    box, detour, detour_velocity = track.box, track.detour, track.detour_velocity
    before = box[0], box[1]
    known, velocity = _measure(track, before, track.velocity, seconds, cells, camera)
    followed = known and (track.fresh or _is_plausible(track, velocity, aspect))

    if detour[0] or detour[1] or (known and not followed):
        other = velocity
        if detour[0] or detour[1]:
            place = before[0] + detour[0], before[1] + detour[1]
            known, other = _measure(track, place, detour_velocity, seconds, cells, camera)
        for axis in range(2):
            if known:
                detour_velocity[axis] = other[axis]
            own = velocity[axis] if followed else track.velocity[axis]
            detour[axis] += (detour_velocity[axis] - own) * seconds

    for axis in range(2):
        if followed:
            kalman.follow(track, axis, seconds, aspect, velocity[axis])
        swerve = (velocity[axis] - track.velocity[axis]) * followed
        track.swerve[axis] += (1 - math.exp(-seconds / _SWERVE_SECONDS)) * (swerve - track.swerve[axis])
    if followed:
        most = _MAX_GROWTH_A_SECOND * min(seconds, 1.0)
        growth = 1 + _GROWTH_SHARE * min(max(growth_of(cells, box), -most), most)
        box[2] *= growth
        box[3] *= growth
    return bool(followed)


@inner
def _measure(
    track: Record, place: Pair, expected: Floats, seconds: float, cells: Cells, camera: Pair
) -> tuple[bool, Pair]:
    """The velocity found where the `expected` one leads from `place`."""
    known, x, y = shift_of(
        cells, place[0] + expected[0] * seconds, place[1] + expected[1] * seconds, track.box
    )
    return known, ((x - camera[0]) / seconds, (y - camera[1]) / seconds)


@inner
def _is_plausible(track: Record, velocity: Pair, aspect: float) -> bool:
    for axis in range(2):
        spread = track.velocity_variance[axis] + (_VELOCITY_JITTER * span(track.box, axis, aspect)) ** 2
        if (velocity[axis] - track.velocity[axis] - track.swerve[axis]) ** 2 > _GATE**2 * spread:
            return False
    return True


@inner
def _settle(track: Record, seconds: float, aspect: float) -> None:
    x, y = track.velocity[0] / span(track.box, 0, aspect), track.velocity[1] / span(track.box, 1, aspect)
    if math.hypot(x, y) < _STANDING_SPEED:
        track.settled = min(track.settled + seconds, _MAX_SETTLED_SECONDS)
    else:
        track.settled *= math.exp(-seconds / _UNSETTLING_SECONDS)
