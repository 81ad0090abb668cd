"""Where a student's detections differ from its teacher's, in one picture."""

from typing import NamedTuple

import numpy as np

from tracklane.engines.boxes import iou
from tracklane.engines.detections import Detections

_SAME_OBJECT_IOU = 0.5


class Comparison(NamedTuple):
    agreed: Detections
    missed: Detections
    """The teacher reports them, and the student does not."""
    invented: Detections
    """The student reports them, and the teacher sees nothing there, not even faintly."""

    @property
    def objects(self) -> float:
        """The mean of what each reports."""
        return len(self.agreed) + (len(self.missed) + len(self.invented)) / 2


def pair_up(first: Detections, second: Detections) -> tuple[list[int], list[int]]:
    """The rows of each that show the same objects. The closest pairs are taken first."""
    overlaps = iou(first.boxes, second.boxes) * (first.labels[:, None] == second.labels)
    ones, others = [], []
    while overlaps.max(initial=0) >= _SAME_OBJECT_IOU:
        one, other = divmod(int(overlaps.argmax()), len(second))
        overlaps[one] = overlaps[:, other] = 0
        ones.append(one)
        others.append(other)
    return ones, others


def compare(
    student: Detections, student_confident: float, teacher: Detections, teacher_confident: float
) -> Comparison:
    reported, sure = student[student.scores >= student_confident], teacher.scores >= teacher_confident
    shared, found = np.zeros(len(reported), bool), np.zeros(sure.sum(), bool)
    ours, theirs = pair_up(reported, teacher[sure])
    shared[ours] = found[theirs] = True
    shared[np.flatnonzero(~shared)[pair_up(reported[~shared], teacher[~sure])[0]]] = True
    return Comparison(reported[shared], teacher[sure][~found], reported[~shared])
