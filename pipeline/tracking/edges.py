"""An object that the picture's edge cuts off. Its box is only the part in view, which grows as it enters."""

from tracklane.pipeline.tracking.jit import inner
from tracklane.pipeline.tracking.records import Record, span

_TOUCHING = 0.005
_UNKNOWN_EXTENT = 0.5
"""A standard deviation, in spans."""
_LONGEST = 1.6
"""In spans: it grows until it is about two and a half times as long as it is thick."""


@inner
def note_cut(track: Record, sighting: Record, aspect: float) -> None:
    for axis in range(2):
        centre = sighting.box[axis] - 0.5
        touches = abs(centre) + sighting.box[2 + axis] / 2 > 0.5 - _TOUCHING
        track.cut[axis] = touches * (1 if centre > 0 else -1)
        if touches:
            doubt = (_UNKNOWN_EXTENT * span(track.box, axis, aspect)) ** 2
            track.variance[2 + axis] += doubt
            track.variance[axis] += doubt / 4


@inner
def reach_the_edge(track: Record, aspect: float) -> None:
    for axis in range(2):
        gap = 0.5 - track.cut[axis] * (track.box[axis] - 0.5) - track.box[2 + axis] / 2
        if track.cut[axis] and gap > 0 and track.box[2 + axis] < _LONGEST * span(track.box, axis, aspect):
            track.box[2 + axis] += gap
            track.box[axis] += track.cut[axis] * gap / 2
