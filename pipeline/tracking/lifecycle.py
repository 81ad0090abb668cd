"""The rules by which a track starts, is matched or lost, is reported, and expires."""

import math

from tracklane.pipeline.tracking import kalman
from tracklane.pipeline.tracking.box_math import containment, intersection_area, iou
from tracklane.pipeline.tracking.classes import Family
from tracklane.pipeline.tracking.following import (
    STATIONARY_SECONDS,
    resolve_alternative,
    supports_alternative,
)
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import CONFIDENT, TENTATIVE_ID, Record, Records
from tracklane.pipeline.tracking.voting import is_mount_of

_COLOUR_UPDATE_RATE = 0.2
"""The weight of a perfect detection in a track's running average of colours."""
_DUPLICATE_CONTAINMENT = 0.5
"""A new track that overlaps another of its kind this much may be a part of it, so it needs more hits."""
_DUPLICATE_HITS = 3
_UNPROVEN_HITS = 3
"""The detections that the first track of a class needs, unless the user named it. Wrong classes flicker."""
_INSTANT_CONFIDENCE = 0.5
_MAX_TENTATIVE_LOST_SECONDS = (0.0, 0.4)
_MISSED_VISIBLE_SECONDS = (0.0, 0.4)
_MISSED_MIN_HITS = 2.5
_MAX_LOST_SECONDS = (3.0, 2.0)
"""The grace period in which a lost track can be matched again and keep its ID.

For a stationary object, the time that it had stood still is added.
"""
_MAX_UNDETECTED_SECONDS = 30.0
"""How long objects are followed by motion alone, should the detector stop."""
_MAX_TRACKS = 2000
"""With more tracks than this, lost ones expire at once. That bounds the cost of matching."""
_OCCLUDED_SHARE = 0.4
"""A lost track is occluded if another track covers more than this share of its box."""
# An occluded track is still reported for a moment, if it had been detected often enough.
_OCCLUDED_MIN_HITS = 4
_OCCLUDED_VISIBLE_SECONDS = 0.5
_EXIT_DISTANCE = 0.4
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
def earns_confirmation(
    row: int, tracks: Records, detection: Record, classes: Records, certain: float, first_update: bool
) -> bool:
    """Returns whether the tentative track in `row`, which `detection` has just started or matched, is real.

    A score of `certain` needs no second detection, unless there is reason for doubt. With `first_update`,
    an unproven class is no such reason, since nothing has had the time to be proven.
    """
    track = tracks[row]
    if detection.confidence < CONFIDENT:
        return False
    needed = (
        1
        if detection.score >= certain and (first_update or detection.confidence >= _INSTANT_CONFIDENCE)
        else 2
    )
    if not (first_update or classes[track.class_index].proven):
        needed = 2 if detection.score >= certain else _UNPROVEN_HITS
    family = classes[track.class_index].family
    for index, other in enumerate(tracks):
        if family == Family.PERSON and is_mount_of(other, track, classes):
            needed = max(needed, 2)
        same_family = family != Family.NONE and family == classes[other.class_index].family
        same_kind = same_family or other.class_index == track.class_index
        rival = index != row and other.id != TENTATIVE_ID and same_kind
        if rival and containment(track.box, other.box) > _DUPLICATE_CONTAINMENT:
            needed = max(needed, 2 if first_update else _DUPLICATE_HITS)
    return bool(track.hits >= needed)


@inlined
def prove_class(track: Record, classes: Records) -> None:
    """Marks a track's class as one that is really in the scene, once the track has shown so."""
    if track.id != TENTATIVE_ID and track.hits >= _UNPROVEN_HITS:
        classes[track.class_index].proven = True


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
    _blend_colours(track, detection, _COLOUR_UPDATE_RATE * detection.confidence)
    track.model = detection.model
    track.score = detection.score
    track.hits += 1
    track.time_since_hit = 0
    track.lost = False
    track.time_lost = 0


@inlined
def mark_lost(track: Record) -> None:
    """Records that no detection matched a track."""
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
    max_time_lost = _MAX_LOST_SECONDS[track.model]
    if track.time_stationary >= STATIONARY_SECONDS:
        max_time_lost += track.time_stationary
    if track.id == TENTATIVE_ID:
        return bool(track.time_lost >= _MAX_TENTATIVE_LOST_SECONDS[track.model] or track_count > _MAX_TRACKS)
    return bool(track.time_lost > max_time_lost or track_count > _MAX_TRACKS)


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
def _blend_colours(track: Record, detection: Record, rate: float) -> None:
    for index in range(len(track.colours)):
        blended = (1 - rate) * track.colours[index] + rate * detection.colours[index]
        track.colours[index] = blended + 0.5  # Storing truncates, so this rounds.
