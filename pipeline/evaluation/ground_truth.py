"""Labelled tracks, and the rules that say which of their boxes are scored."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import plain_label
from tracklane.engines.text import decode_text
from tracklane.pipeline.outputs.mot_text import LabelRows, read_labels

MAX_TRACKS = 10_000
"""The most labelled tracks. IDF1 matches all of them with all that were found, in one table."""
PERSON = "person"
_MOT16_CLASSES = range(1, 14)
_MOT16_PEDESTRIAN = 1
_MOT16_DISTRACTORS = (2, 7, 8, 12)
"""MOT16's classes that may be tracked without penalty: riders, static people, look-alikes and reflections."""
_CLASS_LIST = "labels.txt"
"""The file beside the labels in which CVAT names their class numbers, one a line."""
_SYNONYMS = {"pedestrian": PERSON, "people": PERSON, "lorry": "truck"}

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class GroundTruth:
    """The labelled boxes of one video, as parallel arrays."""

    rows: Floats
    """(N, 6): frame, ID, left, top, width and height."""
    names: NDArray[np.str_]
    """(N,): each box's class, as `plain_label` spells it, or empty if the labels do not name it."""
    scored: Mask
    """(N,): the boxes that are to be found."""
    distractors: Mask
    """(N,): the boxes that are neither to be found nor wrong to track."""

    @classmethod
    def of(cls, labels: LabelRows, of_people: bool = True) -> Self:
        """Interprets a file's rows. Numbered classes are MOT16's if they can be, and `of_people` is true."""
        rows, flags, classes = labels
        distinct, index = np.unique(classes, return_inverse=True)
        numbers = [_class_number(text) for text in distinct]
        if of_people and _MOT16_PEDESTRIAN in numbers and all(each in _MOT16_CLASSES for each in numbers):
            kinds = np.array(numbers)[index]
            people = kinds == _MOT16_PEDESTRIAN
            return cls(rows, np.where(people, PERSON, ""), flags & people, np.isin(kinds, _MOT16_DISTRACTORS))
        names = [plain_label(text) if _class_number(text) is None else "" for text in distinct]
        return cls(rows, np.array(names)[index], flags, np.zeros(len(rows), bool))

    def __getitem__(self, kept: Mask) -> Self:
        return type(self)(self.rows[kept], self.names[kept], self.scored[kept], self.distractors[kept])

    @property
    def class_names(self) -> set[str]:
        """The classes of the scored boxes. An empty name stands for those that have none."""
        return set(self.names[self.scored].tolist())

    def in_words_of(self, known: Collection[str]) -> Self:
        """Renames each class that is not among the `known` ones, but has a synonym that is."""
        renamed = {old: new for old, new in _SYNONYMS.items() if old not in known and new in known}
        return replace(self, names=np.array([renamed.get(name, name) for name in self.names.tolist()]))

    def without_classes(self, unwanted: Collection[str], known: Collection[str]) -> Self:
        """Stops scoring the `unwanted` classes, which are among the `known` ones.

        If the labels have any, their classes that are not known become distractors. Whether a van is a car,
        a truck or a bus does not matter until only some of those are wanted.
        """
        left_out = self.scored & np.isin(self.names, list(unwanted))
        if not left_out.any():
            return self
        doubtful = self.scored & ~np.isin(self.names, list(known))
        return replace(
            self, scored=self.scored & ~left_out & ~doubtful, distractors=self.distractors | doubtful
        )


def read_ground_truth(path: Path, of_people: bool = True) -> GroundTruth:
    """Reads MOTChallenge labels, whose frames may count from 0 or 1. See `GroundTruth.of` for `of_people`."""
    labels = read_labels(path)
    if labels.rows[:, 0].min() == 0:
        labels.rows[:, 0] += 1
    if len(np.unique(labels.rows[:, 1])) > MAX_TRACKS:
        raise UserError(f"{path} has more than {MAX_TRACKS} tracks. Measure on a shorter video.")
    return GroundTruth.of(_with_listed_names(labels, path), of_people)


def _with_listed_names(labels: LabelRows, path: Path) -> LabelRows:
    """Replaces class numbers by the names in a list beside the labels, if that has one for each."""
    listing = path.with_name(_CLASS_LIST)
    if not listing.is_file() or listing.samefile(path):
        return labels
    names = dict(enumerate(decode_text(listing.read_bytes(), errors="replace").splitlines(), 1))
    distinct, index = np.unique(labels.classes, return_inverse=True)
    listed = [names.get(_class_number(text) or 0, "").strip() for text in distinct]
    if not all(name[:1].isalpha() and "," not in name for name in listed):
        return labels
    return labels._replace(classes=np.array(listed)[index])


def _class_number(text: str) -> int | None:
    """Returns a class that is written as a number, or None if it is a name."""
    try:
        return int(float(text))
    except (ValueError, OverflowError):
        return None
