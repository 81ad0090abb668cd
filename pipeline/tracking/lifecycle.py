"""The rules by which a track starts, is matched or lost, is reported, and expires."""

import math

from tracklane.pipeline.tracking import kalman
from tracklane.pipeline.tracking.box_math import intersection_area, iou
from tracklane.pipeline.tracking.following import (
    STATIONARY_SECONDS,
    resolve_alternative,
    resume_steady_velocity,
    supports_alternative,
)
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import CONFIDENT, TENTATIVE_ID, Record, Records

_COLOUR_UPDATE_RATE = 0.23
"""The weight of a perfect detection in a track's running average of colours. The first few have more."""
_CROWDED_COLOUR_DECAY = 2.3
"""That weight falls by `exp(-this * IoU)` where another detection overlaps, whose colours are mixed in."""
# Pairs are by motion model: see `records.WALKER`.
_MAX_TENTATIVE_LOST_SECONDS = (0.0, 0.75)
"""How long a tentative track survives being missed. A vehicle is in view for only a few detections."""
_MISSED_VISIBLE_SECONDS = (0.0, 0.4)
"""How long a missed track is still reported. A vehicle may cross its last line, and leave, in that time."""
_MISSED_MIN_HITS = 3
_LONG_GAP_SECONDS = 0.42
"""A detection that finds a track where it was followed to for this long counts as two.

So the rules that count detections take about as long when those are rare.
"""
_MAX_LOST_SECONDS = 3.0
"""The grace period in which a lost track can be matched again and keep its ID.

For a stationary object, the time that it had stood still is added.
"""
_MAX_UNDETECTED_SECONDS = 30.0
"""How long objects are followed by motion alone, should the detector stop. Still frames do not count."""
_MAX_TRACKS = 2000
"""With more tracks than this, lost ones expire at once. That bounds the cost of matching."""
_OCCLUDED_SHARE = 0.32
"""A lost track is occluded if another track covers more than this share of its box."""
# An occluded track is still reported for a moment, if it had been detected often enough.
_OCCLUDED_MIN_HITS = 4
_OCCLUDED_VISIBLE_SECONDS = 0.5
_EXIT_DISTANCE = 0.27
"""An object has left when its centre is this many box sizes beyond the picture's edge."""


@inlined
def start_track(track: Record, detection: Record, aspect: float) -> None:
    """Initialises a zeroed `TRACK` record as a tentative track at a detection."""
    track.class_index = detection.class_index
    track.model = detection.model
    track.score = detection.score
    track.hits = 1
    for axis in range(4):
        track.first_box[axis] = detection.box[axis]
    _blend_colours(track, detection, 1.0)
    kalman.initiate(track, detection, aspect)


@inlined
def mark_matched(track: Record, detections: Records, matched_index: int) -> None:
    """Updates a track with the one of a frame's detections that was assigned to it."""
    detection = detections[matched_index]
    crowding = 0.0
    for index, other in enumerate(detections):
        if index != matched_index and other.confidence >= CONFIDENT:
            crowding = max(crowding, iou(detection.box, other.box))
    resolve_alternative(track, supports_alternative(track, detection.box))
    kalman.correct(track, detection, crowding)
    rate = max(_COLOUR_UPDATE_RATE, 1 / (track.hits + 1)) * math.exp(-_CROWDED_COLOUR_DECAY * crowding)
    _blend_colours(track, detection, rate * detection.confidence)
    track.model = detection.model
    track.score = detection.score
    track.hits += 2 if track.time_since_hit > _LONG_GAP_SECONDS and not track.lost else 1
    track.time_since_hit = 0
    track.lost = False
    track.time_lost = 0


@inlined
def mark_lost(track: Record) -> None:
    """Records that no detection matched a track."""
    if not track.lost:
        resume_steady_velocity(track)
    track.lost = True
    resolve_alternative(track, False)


@inlined
def mark_gone(track: Record) -> None:
    """Makes a lost track expire."""
    track.time_lost = math.inf


@inlined
def mark_occlusion(track: Record, tracks: Records) -> None:
    """Records whether a lost track is behind one that is not lost."""
    min_area = _OCCLUDED_SHARE * track.box[2] * track.box[3]
    track.occluded = False
    for other in tracks:
        if not other.lost and intersection_area(track.box, other.box) > min_area:
            track.occluded = True


@inlined
def has_expired(track: Record, track_count: int) -> bool:
    """Returns whether a track should end. `track_count` is the number of tracks in all."""
    if not track.lost:
        return bool(track.time_since_hit > _MAX_UNDETECTED_SECONDS)
    max_time_lost = _MAX_LOST_SECONDS
    if track.time_stationary >= STATIONARY_SECONDS:
        max_time_lost += track.time_stationary
    if track.id == TENTATIVE_ID:
        max_time_lost = _MAX_TENTATIVE_LOST_SECONDS[track.model]
    return bool(track.time_lost >= max_time_lost or track_count > _MAX_TRACKS)


@inlined
def is_visible(track: Record, bounded: bool) -> bool:
    """Returns whether a track is reported in the current frame. `bounded` is as for `Tracker`."""
    x, y, width, height = track.box
    if track.hidden:
        return False
    if bounded and (
        abs(x - 0.5) > 0.5 + _EXIT_DISTANCE * width or abs(y - 0.5) > 0.5 + _EXIT_DISTANCE * height
    ):
        return False
    if not track.lost:
        return True
    if track.id == TENTATIVE_ID:
        return False
    if track.hits >= _MISSED_MIN_HITS and track.time_lost < _MISSED_VISIBLE_SECONDS[track.model]:
        return True
    if bounded and not width / 2 < x < 1 - width / 2:  # An object that is lost at the side has left.
        return False
    return bool(
        track.occluded and track.hits >= _OCCLUDED_MIN_HITS and track.time_lost < _OCCLUDED_VISIBLE_SECONDS
    )


@inlined
def may_be_visible(track: Record) -> bool:
    """Returns whether a lost track was seen so lately that it may still be reported."""
    return bool(track.time_lost < max(_OCCLUDED_VISIBLE_SECONDS, max(_MISSED_VISIBLE_SECONDS)))


@inlined
def _blend_colours(track: Record, detection: Record, rate: float) -> None:
    for index in range(len(track.colours)):
        blended = (1 - rate) * track.colours[index] + rate * detection.colours[index]
        track.colours[index] = blended + 0.5  # Storing truncates, so this rounds.
