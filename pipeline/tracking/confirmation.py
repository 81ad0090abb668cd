"""Decides when a tentative track has shown itself to be an object.

`classes` is the tracker's array of `CLASS` records, by class index.
"""

from tracklane.pipeline.tracking.box_math import containment, iou
from tracklane.pipeline.tracking.classes import Family
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import CONFIDENT, TENTATIVE_ID, VEHICLE, Record, Records
from tracklane.pipeline.tracking.voting import is_mount_of

_UNPROVEN_HITS = 3
"""The detections that prove a class which the user did not name. Wrong classes flicker up and go."""
_INSTANT_CONFIDENCE = 0.75
"""The confidence that a lone detection needs, besides a `certain` score. A camera's first ones need none."""

# A new track that is this far inside a confirmed one of its kind, its *rival*, may be a part of that, or a
# poor view of it that did not match. It needs more detections. Pairs are by motion model.
_RIVAL_CONTAINMENT = (0.73, 0.5)
_LOST_RIVAL_CONTAINMENT = (0.31, 0.5)
_MAX_RIVAL_LOST_SECONDS = 1.6
_RIVAL_HITS = 3
_TWIN_IOU = 0.5
"""A vehicle that overlaps a rival in view by more than this is a second box on it, however often it shows."""


@inlined
def has_earned_id(
    track: Record, detection: Record, tracks: Records, classes: Records, certain: float, first_update: bool
) -> bool:
    """Returns whether to confirm a tentative track that `detection` has just started or matched.

    A score of `certain` needs no second detection, unless there is reason for doubt. With `first_update`,
    an unproven class is no such reason, since nothing has had the time to be proven.
    """
    if detection.confidence < CONFIDENT:
        return False
    is_certain = detection.score >= certain
    if first_update:
        needed = 1 if is_certain else 2
    elif classes[track.class_index].proven:
        needed = 1 if is_certain and detection.confidence >= _INSTANT_CONFIDENCE else 2
    else:
        needed = 2 if is_certain else _UNPROVEN_HITS
    is_person = classes[track.class_index].family == Family.PERSON
    for other in tracks:
        if is_person and is_mount_of(other, track, classes):  # Only movement shows whether they ride it.
            needed = max(needed, 2)
        if _is_rival(other, track, classes):
            if track.model == VEHICLE and not other.lost and iou(track.box, other.box) > _TWIN_IOU:
                return False
            needed = max(needed, _RIVAL_HITS)
    return bool(track.hits >= needed)


@inlined
def prove_class(track: Record, classes: Records) -> None:
    """Marks a track's class as one that is really in the scene, once the track has shown so."""
    if track.id != TENTATIVE_ID and track.hits >= _UNPROVEN_HITS:
        classes[track.class_index].proven = True


@inlined
def _is_rival(other: Record, track: Record, classes: Records) -> bool:
    if other.id == TENTATIVE_ID or other.time_lost >= _MAX_RIVAL_LOST_SECONDS:
        return False
    family = classes[track.class_index].family
    same_family = family != Family.NONE and family == classes[other.class_index].family
    if not (same_family or other.class_index == track.class_index):
        return False
    limit = _LOST_RIVAL_CONTAINMENT[track.model] if other.lost else _RIVAL_CONTAINMENT[track.model]
    return bool(containment(track.box, other.box) > limit)
