"""Handles truncated objects, which the picture's edge cuts off.

The box of such an object covers only the part in view, so it grows as the object enters.
"""

from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import Record

_EDGE_MARGIN = 0.005
"""A box within this fraction of the picture from its edge counts as truncated."""
_EXTENT_SIGMA = 0.5
"""The standard deviation of a truncated box's length, in units of `box_scale`."""
_MAX_EXTENT = 1.6
"""The length, in units of `box_scale`, to which a truncated box may grow: about 2.5 times its other side."""


@inlined
def mark_truncation(track: Record, detection: Record, aspect: float) -> None:
    """Records which edges cut off a track's detection, and makes the track less sure of its extent there."""
    for axis in range(2):
        from_middle = detection.box[axis] - 0.5
        if abs(from_middle) + detection.box[2 + axis] / 2 > 0.5 - _EDGE_MARGIN:
            track.truncation[axis] = 1 if from_middle > 0 else -1
            variance = (_EXTENT_SIGMA * box_scale(track.box, axis, aspect)) ** 2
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
