"""What the tracker knows about classes: which ones detectors confuse, and which boxes are one object.

A detector gives a van one box as a car and another as a truck, and calls it a bus a moment later. Classes
that are confused in this way form a *family*. Other classes, such as most of a user's own, are in none.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import iou
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import plain_label


class Family(IntEnum):
    NONE = 0
    PERSON = 1
    VEHICLE = 2
    TWO_WHEELER = 3
    ANIMAL = 4


_MEMBERS = {
    Family.PERSON: "person people pedestrian",
    Family.VEHICLE: "car truck lorry bus minibus van minivan pickup suv taxi train tram vehicle",
    Family.TWO_WHEELER: "bicycle bike motorcycle motorbike moped scooter",
    Family.ANIMAL: "bird cat dog horse sheep cow elephant bear zebra giraffe",
}
_FAMILY_OF_LABEL = {label: family for family, labels in _MEMBERS.items() for label in labels.split()}

_UNRELATED_IOU = 0.7
"""Boxes of unrelated classes are one object above this IoU."""
_PERSON_IOU = 0.85
"""The same for a person and anything else, since people nearly fill what they sit on or wear."""

# The weights of a class's votes for a track's label.
WANTED = 1.0
RELATED = 0.5
"""For a class that was not asked for, but is tracked unseen so that it is not taken for one that was."""
UNRELATED = 0.1
"""For any other class. Its detections start no track, but can follow one that the detector misnames."""


@lru_cache(4096)
def family_of(label: str) -> Family:
    return _FAMILY_OF_LABEL.get(plain_label(label), Family.NONE)


def vote_weight(label: str, wanted: Sequence[str]) -> float:
    """Returns the weight of a class's votes, given the classes that the user asked for (empty for all)."""
    if not wanted or label in wanted:
        return WANTED
    families = set(map(family_of, wanted)) - {Family.NONE}
    if Family.PERSON in families:  # To tell riders from pedestrians.
        families.add(Family.TWO_WHEELER)
    return RELATED if family_of(label) in families else UNRELATED


def leaders_of(detections: Detections, nms_iou: float, wanted: Sequence[str] = ()) -> NDArray[np.int64]:
    """Returns, for each detection, the row of the one that stands for its object, which may be itself.

    This is non-maximum suppression across classes. `nms_iou` applies within a family. The best score leads,
    except that a class that is unrelated to those `wanted` never leads one that is not.
    """
    leaders = np.arange(len(detections))
    labels = detections.labels.tolist()
    if len(set(labels)) < 2:
        return leaders
    overlaps = iou(detections.boxes, detections.boxes)
    first, second = np.nonzero(overlaps > min(nms_iou, _UNRELATED_IOU))
    rivals: dict[int, list[int]] = {}
    for row, other in zip(first.tolist(), second.tolist(), strict=True):
        if labels[row] != labels[other] and overlaps[row, other] > _min_iou(
            labels[row], labels[other], nms_iou
        ):
            rivals.setdefault(row, []).append(other)

    def rank(row: int) -> tuple[bool, float]:
        return vote_weight(labels[row], wanted) == UNRELATED, -detections.scores[row]

    for row in sorted(rivals, key=rank):
        if leaders[row] == row:
            for other in rivals[row]:
                if leaders[other] == other and rank(other) >= rank(row):
                    leaders[other] = row
    return leaders


def _min_iou(first_label: str, second_label: str, nms_iou: float) -> float:
    """Returns the IoU above which boxes of two different classes are one object."""
    families = {family_of(first_label), family_of(second_label)}
    if families == {Family.PERSON, Family.TWO_WHEELER}:
        return 1.0
    if len(families) == 1 and Family.NONE not in families:
        return min(nms_iou, _UNRELATED_IOU)
    return _PERSON_IOU if Family.PERSON in families else _UNRELATED_IOU
