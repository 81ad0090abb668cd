"""Finds where a student model's detections differ from its teacher's, in one picture."""

from typing import NamedTuple

import numpy as np

from tracklane.engines.boxes import iou
from tracklane.engines.detections import Detections

_SAME_OBJECT_IOU = 0.5


class Comparison(NamedTuple):
    """One picture's detections, sorted by whether the student and the teacher agree on them."""

    agreed: Detections
    """The student's detections that the teacher has too."""
    missed: Detections
    """The teacher's detections that the student lacks (false negatives)."""
    invented: Detections
    """The student's detections where the teacher sees nothing, not even faintly (false positives)."""

    @property
    def objects(self) -> float:
        """The number of objects in the picture, as the mean of the two models' counts."""
        return len(self.agreed) + (len(self.missed) + len(self.invented)) / 2


def pair_up(first: Detections, second: Detections) -> tuple[list[int], list[int]]:
    """Matches detections that have the same class and place, greedily by IoU.

    Returns the matched row numbers of `first` and those of `second`, pair by pair.
    """
    overlaps = np.where(first.labels[:, None] == second.labels, iou(first.boxes, second.boxes), 0)
    first_rows, second_rows = [], []
    while overlaps.max(initial=0) >= _SAME_OBJECT_IOU:
        row, column = divmod(int(overlaps.argmax()), len(second))
        overlaps[row] = overlaps[:, column] = 0
        first_rows.append(row)
        second_rows.append(column)
    return first_rows, second_rows


def compare(
    student: Detections, student_confident: float, teacher: Detections, teacher_confident: float
) -> Comparison:
    """Sorts detections into agreed, missed and invented, taking the teacher's as the ground truth.

    `student_confident` and `teacher_confident` are the models' score thresholds. A teacher's detection below
    its threshold can confirm one of the student's, but is never counted as missed.
    """
    reported = student[student.scores >= student_confident]
    is_confident = teacher.scores >= teacher_confident
    expected, faint = teacher[is_confident], teacher[~is_confident]

    confirmed = np.zeros(len(reported), bool)
    found = np.zeros(len(expected), bool)
    student_rows, teacher_rows = pair_up(reported, expected)
    confirmed[student_rows] = True
    found[teacher_rows] = True

    unconfirmed = np.flatnonzero(~confirmed)
    faintly_seen, _ = pair_up(reported[unconfirmed], faint)
    confirmed[unconfirmed[faintly_seen]] = True
    return Comparison(agreed=reported[confirmed], missed=expected[~found], invented=reported[~confirmed])
