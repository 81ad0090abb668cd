"""Which detection belongs to which track."""

import math

import lap
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.pipeline.tracking.following import SETTLED_SECONDS, took_detour
from tracklane.pipeline.tracking.jit import inner
from tracklane.pipeline.tracking.records import CANDIDATE, CONFIDENT, Record, Records, overlap

_REACH = 2.9
"""Standard deviations of a track's position by which its box may fall short of a detection's."""

# What speaks for and against a pair, in about log-likelihood.
_BASE = 2.2
_TRUST = 13.0
_OVERLAP = 6.5
_ERROR = (0.43, 0.43, 0.7, 1.1)
"""Of x, y, width and height, for each squared standard deviation. Height is a detector's steadiest number."""
_HEAVY_TAIL = 4.0
_VAGUENESS, _SHARP = 0.42, 0.05
"""A track that could be anywhere must not outbid one that is known to a twentieth of its size."""
_CANDIDACY = 5.5
_DETOUR = 5.5
_SECOND_MISSED = 0.6
_SAME_COLOURS, _COLOUR_DIFFERENCE = 10.0, 60.0
_LIGHT_CHANGED = 12.0
"""The most that other colours cost a track in view. A lost one's place may well be taken by another."""


def assign(gains: Floats) -> NDArray[np.int32]:
    """For each row of a square matrix its column, such that the sum of their gains is highest."""
    return lap.lapjv(-gains, return_cost=False)[0] if len(gains) else np.zeros(0, np.int32)


@inner
def weigh_pairs(tracks: Records, sightings: Records) -> Floats:
    """The gain of each (track, sighting), or 0 where they cannot be one object. Padded to a square."""
    side = max(len(tracks), len(sightings))
    gains, box, near = np.zeros((side, side)), np.empty(4), np.empty(side, np.int64)
    for row, track in enumerate(tracks):
        x, y, width, height = track.box[0], track.box[1], track.box[2], track.box[3]
        x_reach = width / 2 + min(_REACH * math.sqrt(track.variance[0]), 2 * width) + abs(track.detour[0])
        y_reach = height / 2 + min(_REACH * math.sqrt(track.variance[1]), 2 * height) + abs(track.detour[1])
        # Without branches this loop over all pairs is several times as fast.
        count = 0
        for column in range(len(sightings)):
            found = sightings[column].box
            near[count] = column
            count += (abs(found[0] - x) < x_reach + found[2] / 2) & (
                abs(found[1] - y) < y_reach + found[3] / 2
            )
        for column in near[:count]:
            sighting = sightings[column]
            if sighting.kind == track.kind:
                gains[row, column] = max(0.0, _gain(track, sighting, box))
    return gains


@inner
def _gain(track: Record, sighting: Record, box: Floats) -> float:
    """`box` is scratch space."""
    detoured = took_detour(track, sighting.box)
    for axis in range(4):
        box[axis] = sighting.box[axis] - (track.detour[axis] if detoured and axis < 2 else 0)
    gain = (
        _BASE
        - _DETOUR * detoured
        + _TRUST * (sighting.trust - CONFIDENT)
        + _OVERLAP * overlap(track.box, box)
    )
    if track.id == CANDIDATE:
        gain -= _CANDIDACY
    if track.settled < SETTLED_SECONDS:
        gain -= _SECOND_MISSED * track.missed
    vagueness = 1.0
    for axis in range(4):
        spread = track.variance[axis] + sighting.variance[axis]
        gain -= (
            _ERROR[axis]
            * _HEAVY_TAIL
            * math.log(1 + (box[axis] - track.box[axis]) ** 2 / spread / _HEAVY_TAIL)
        )
        if axis < 2:
            vagueness *= spread / (_SHARP * box[2 + axis]) ** 2
    return float(gain - _VAGUENESS * math.log(vagueness) + _colour_gain(track, sighting))


@inner
def _colour_gain(track: Record, sighting: Record) -> float:
    """By the cosine of their signatures. One of zeros stands for unknown colours, and says nothing."""
    product = ours = theirs = 0
    for index in range(len(track.colours)):
        first, second = np.int64(track.colours[index]), np.int64(sighting.colours[index])
        product, ours, theirs = product + first * second, ours + first**2, theirs + second**2  # type: ignore[assignment]
    if not ours or not theirs:
        return 0.0
    cost = _COLOUR_DIFFERENCE * (1 - product / math.sqrt(ours * theirs))
    return _SAME_COLOURS - (cost if track.lost else min(cost, _LIGHT_CHANGED))
