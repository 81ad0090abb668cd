"""Elects each track's label from the classes of its detections, and tells riders from pedestrians.

`classes` is the tracker's array of `CLASS` records, by class index.
"""

import math

from tracklane.pipeline.tracking.box_math import box_scale
from tracklane.pipeline.tracking.classes import WANTED, Family
from tracklane.pipeline.tracking.following import is_moving
from tracklane.pipeline.tracking.jit import inlined
from tracklane.pipeline.tracking.records import BALLOT_SIZE, Record, Records

_MIN_VOTE = 0.1
"""The vote of a detection that is as weak as can be. Others have their confidence."""
_VOTE_DECAY = 0.98
"""The share of their votes that classes keep at each detection, so that no verdict is for ever."""
_MAJORITY = 1.25
"""A class takes a reported track's label with this many times the votes of the one that has it."""

# Where a rider's box is on that of a two-wheeler. Someone who walks beside one has their feet on the ground.
_MAX_RIDER_OFFSET = 0.3
"""The most by which their centres differ along x, as a share of the wider box."""
_RIDER_FEET = (0.08, 0.8)
"""The least and the greatest height of the rider's feet, as shares of the two-wheeler's height."""
_MAX_RIDER_SLIP = 0.6
"""The most by which their velocities differ, as a share of the person's speed."""
_MAX_MOUNT_LOST_SECONDS = 0.5
# `riding` rises by 1 for each detection on a two-wheeler. That is missed more often than it is imagined.
_WALKING_EVIDENCE = 0.34
_RIDING_LIMITS = (-1.5, 4.0)


@inlined
def cast_votes(track: Record, detections: Records, leader: int) -> None:
    """Adds to a track the votes of the detection in row `leader`, and of its duplicates in other classes."""
    for slot in range(BALLOT_SIZE):
        track.votes[slot] *= _VOTE_DECAY
    for detection in detections:
        if detection.leader == leader:
            slot = _slot_of(track, detection.class_index)
            if track.candidates[slot] != detection.class_index:
                track.candidates[slot] = detection.class_index
                track.votes[slot] = 0
            track.votes[slot] += max(detection.confidence, _MIN_VOTE)


@inlined
def has_votes_for(track: Record, class_index: int) -> bool:
    slot = _slot_of(track, class_index)
    return bool(track.candidates[slot] == class_index and track.votes[slot] > 0)


@inlined
def elect(track: Record, classes: Records) -> None:
    """Gives a track the class with the most weighted votes, and hides it unless that is to be reported."""
    winner, most = track.class_index, 0.0
    for slot in range(BALLOT_SIZE):
        candidate = track.candidates[slot]
        votes = track.votes[slot] * classes[candidate].vote_weight
        if candidate == track.class_index and track.id > 0:
            votes *= _MAJORITY
        if votes > most:
            winner, most = candidate, votes
    track.class_index = winner
    track.hidden = classes[winner].vote_weight < WANTED or track.riding > 0


@inlined
def weigh_riding(person: Record, tracks: Records, classes: Records, aspect: float) -> None:
    """Adds the evidence of the latest detections on whether a person's track rides a two-wheeler's.

    Only movement tells: a person may stand behind a parked bicycle, or walk past it.
    """
    if not is_moving(person, aspect):
        return
    evidence = -_WALKING_EVIDENCE
    for mount in tracks:
        if is_mount_of(mount, person, classes) and _move_together(person, mount, aspect):
            evidence = 1.0
    person.riding = min(max(person.riding + evidence, _RIDING_LIMITS[0]), _RIDING_LIMITS[1])


@inlined
def is_mount_of(mount: Record, person: Record, classes: Records) -> bool:
    """Returns whether one track is a two-wheeler's, on which the other's box sits as a rider's does."""
    if classes[mount.class_index].family != Family.TWO_WHEELER or mount.time_lost > _MAX_MOUNT_LOST_SECONDS:
        return False
    x, y, width, height = person.box
    mount_x, mount_y, mount_width, mount_height = mount.box
    feet = (mount_y + mount_height / 2 - (y + height / 2)) / mount_height
    cut_off = person.truncation[1] > 0 and mount.truncation[1] > 0  # Both end at the picture's bottom.
    return bool(
        abs(x - mount_x) < _MAX_RIDER_OFFSET * max(width, mount_width)
        and (cut_off or _RIDER_FEET[0] < feet < _RIDER_FEET[1])
        and y - height / 2 < mount_y - mount_height / 2
    )


@inlined
def _move_together(person: Record, mount: Record, aspect: float) -> bool:
    x_scale, y_scale = box_scale(person.box, 0, aspect), box_scale(person.box, 1, aspect)
    speed = math.hypot(person.velocity[0] / x_scale, person.velocity[1] / y_scale)
    x_slip = (person.velocity[0] - mount.velocity[0]) / x_scale
    y_slip = (person.velocity[1] - mount.velocity[1]) / y_scale
    return math.hypot(x_slip, y_slip) < _MAX_RIDER_SLIP * speed


@inlined
def _slot_of(track: Record, class_index: int) -> int:
    """Returns the slot of a track's ballot that holds a class, or else the weakest but for its label's."""
    weakest = -1
    for slot in range(BALLOT_SIZE):
        in_use = track.votes[slot] > 0
        if in_use and track.candidates[slot] == class_index:
            return slot
        if in_use and track.candidates[slot] == track.class_index:
            continue
        if weakest < 0 or track.votes[slot] < track.votes[weakest]:
            weakest = slot
    return weakest
