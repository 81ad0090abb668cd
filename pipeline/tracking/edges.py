"""Handles truncated objects, which the picture's edge cuts off.

The box of such an object covers only the part in view, so it grows as the object enters.
"""

import math

from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import Record

_EDGE_MARGIN = 0.0037
"""A box within this fraction of the picture from its edge counts as truncated."""
_EDGE_MARGIN_PER_SIDE = 0.028
"""That margin grows by this share of the box's length, since detectors stop a little short of the edge."""
_ENTERING_HITS = 3
# What is in view of an object that moves along the edge hardly changes, so it gets only this share of the
# uncertainty below. The rest comes with speed across the edge, up to so many `box_scale` a second.
_SLIDING_SHARE = 0.26
_CROSSING_SPEED = 0.27
_EXTENT_SIGMA = 0.35
"""The standard deviation of a truncated box's length, in units of `box_scale`."""
_MAX_EXTENT = 2.6
"""The length, in units of `box_scale`, to which a truncated box may grow."""
_EXIT_SPEED = 0.3
"""The outward speed, in units of `box_scale` a second, from which a lost object at the edge has left."""
_EXIT_SHARE = 0.5
"""It has left when this share of its box is predicted to be outside the picture."""
_MAX_UNSEEN_SECONDS = 0.63
"""How long an object may have been in the picture before it was first detected."""


@inlined
def is_entering(track: Record) -> bool:
    """Returns whether a track is new and truncated, so that more of its object may be coming into view."""
    return bool(track.hits <= _ENTERING_HITS and (track.truncation[0] != 0 or track.truncation[1] != 0))


@inlined
def has_left(track: Record, aspect: float) -> bool:
    """Returns whether a lost track has gone out of the picture. What comes in next is another object."""
    for axis in range(2):
        from_middle = track.box[axis] - 0.5
        outside = (abs(from_middle) - 0.5) / track.box[2 + axis] + 0.5
        outward_speed = track.velocity[axis] if from_middle > 0 else -track.velocity[axis]
        if outside > _EXIT_SHARE and outward_speed > _EXIT_SPEED * box_scale(track.box, axis, aspect):
            return True
    return False


@inlined
def trace_back_to_edge(track: Record, detection: Record) -> None:
    """Moves a new track's `first_box` back to the picture's edge, if it has just come in from there.

    The detector runs only a few times a second, so a fast object may already be past a line near the edge.
    """
    velocity = track.velocity[0], track.velocity[1]
    if track.velocity_unknown and detection.velocity_known:
        velocity = detection.velocity[0], detection.velocity[1]
    seconds = math.inf
    for axis in range(2):
        if velocity[axis] != 0:
            edge = 0.0 if velocity[axis] > 0 else 1.0
            seconds = min(seconds, (track.first_box[axis] - edge) / velocity[axis])
    if 0 < seconds < _MAX_UNSEEN_SECONDS:
        for axis in range(2):
            track.first_box[axis] -= velocity[axis] * seconds


@inlined
def mark_truncation(track: Record, detection: Record, aspect: float) -> None:
    """Records which edges cut off a track's detection, and makes the track less sure of its extent there."""
    for axis in range(2):
        from_middle, length = detection.box[axis] - 0.5, detection.box[2 + axis]
        if abs(from_middle) + length / 2 > 0.5 - _EDGE_MARGIN - _EDGE_MARGIN_PER_SIDE * length:
            track.truncation[axis] = 1 if from_middle > 0 else -1
            scale = box_scale(track.box, axis, aspect)
            crossing = abs(track.velocity[axis]) / (_CROSSING_SPEED * scale)
            share = 1.0 if track.velocity_unknown else min(_SLIDING_SHARE + crossing, 1.0)
            variance = (share * _EXTENT_SIGMA * scale) ** 2
            track.variance[2 + axis] += variance
            track.variance[axis] += variance / 4  # The centre moves half as far as one side.
        else:
            track.truncation[axis] = 0


@inlined
def extend_to_edge(track: Record, aspect: float) -> None:
    """Stretches a truncated track that has moved into the picture, so that it still reaches the edge."""
    for axis in range(2):
        side = track.truncation[axis]
        gap = 0.5 - side * (track.box[axis] - 0.5) - track.box[2 + axis] / 2
        if side != 0 and gap > 0 and track.box[2 + axis] < _MAX_EXTENT * box_scale(track.box, axis, aspect):
            track.box[2 + axis] += gap
            track.box[axis] += side * gap / 2
