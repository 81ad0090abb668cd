"""Compares a student with its teacher, on the stretch of footage that it was not trained on."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracklane.engines.comparison import Comparison, compare
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.train.report import Outline, draw_boxes

REPORT_FORMAT = 1
MIN_AGREEMENT = 0.7


class Sitting(NamedTuple):
    """One model's answers for the held-out frames."""

    found: list[Detections]
    confident: float
    seconds: float = 0.0
    """For each picture."""


class Marks(Struct):
    agreed: int
    missed: int
    invented: int
    agreement: float
    """With the teacher: the F1 score, from 0 to 1."""
    agreement_with_labels: float

    @property
    def passes(self) -> bool:
        """Labels may have been corrected where the teacher is wrong."""
        return max(self.agreement, self.agreement_with_labels) >= MIN_AGREEMENT


class Report(Struct, kw_only=True):
    format: int = REPORT_FORMAT
    teacher: str
    held_out_frames: int
    overall: Marks
    classes: dict[str, Marks]
    teacher_ms: float
    student_ms: float
    speed_up: float
    """Of the detector alone."""
    accepted: list[str] = []
    """The classes that the student reports. None, if it was refused."""


def sit(detector: Detector, images: Sequence[LabelledImage]) -> Sitting:
    """Only the detector is timed, with all its lanes at work."""
    placed = [detector.manifest.input.place(image.size) for image in images]
    jobs = [
        ([scale(image.read(), content)], size) for image, (size, content) in zip(images, placed, strict=True)
    ]
    for size in {size for size, _ in placed}:
        detector.runner.prepare(size)
    with ThreadPoolExecutor(detector.runner.lanes) as pool:
        began = time.perf_counter()
        found = list(pool.map(lambda job: detector.detect(*job)[0], jobs))
        seconds = (time.perf_counter() - began) / len(images)
    return Sitting(found, detector.manifest.thresholds.confident, seconds)


class Examination:
    def __init__(self, images: Sequence[LabelledImage], student: Sitting, teacher: Sitting) -> None:
        self._images, self._student, self._teacher = images, student, teacher
        self._labels = Sitting(list(map(_as_detections, images)), confident=1)

    def marks(self, classes: Sequence[str]) -> Marks:
        with_teacher, with_labels = (self._compare(each, classes) for each in (self._teacher, self._labels))
        agreed, missed, invented = (sum(map(len, column)) for column in zip(*with_teacher, strict=True))
        return Marks(agreed, missed, invented, _agreement(with_teacher), _agreement(with_labels))

    def report(self, teacher: str, classes: Sequence[str]) -> Report:
        return Report(
            teacher=teacher,
            held_out_frames=len(self._images),
            overall=self.marks(classes),
            classes={name: self.marks([name]) for name in classes},
            teacher_ms=round(1000 * self._teacher.seconds, 2),
            student_ms=round(1000 * self._student.seconds, 2),
            speed_up=round(self._teacher.seconds / self._student.seconds, 1),
        )

    def draw_worst(self, classes: Sequence[str], path: Path) -> None:
        pairs = zip(self._images, self._compare(self._teacher, classes), strict=True)
        worst = sorted(pairs, key=lambda pair: len(pair[1].agreed) - pair[1].objects)
        draw_boxes(
            "Agreed in green, only the teacher in red, only the student in yellow",
            ((image, _outlines(found, image.size)) for image, found in worst),
            path,
        )

    def _compare(self, other: Sitting, classes: Sequence[str]) -> list[Comparison]:
        return [
            compare(ours.only(classes), self._student.confident, theirs.only(classes), other.confident)
            for ours, theirs in zip(self._student.found, other.found, strict=True)
        ]


def passing_classes(report: Report, wanted: Sequence[str], out: Path) -> list[str]:
    """Refuses a student that fails as a whole, or in a class that is `wanted`."""
    failed = {
        f" on {name!r}": marks
        for name, marks in report.classes.items()
        if name in wanted and not marks.passes
    }
    passed = [name for name, marks in report.classes.items() if marks.passes]
    if not (report.overall.passes and passed):
        failed = {"": report.overall}
    for where, marks in failed.items():
        raise UserError(
            f"The student is refused: it agrees {marks.agreement:.0%} with its teacher{where}, "
            f"and needs {MIN_AGREEMENT:.0%}.\n"
            f"Repeat the command with more --minutes, or after correcting {out / 'labels'}; "
            "or start in another --out with longer footage or fewer --classes."
        )
    return passed


def _agreement(comparisons: Sequence[Comparison]) -> float:
    objects = sum(each.objects for each in comparisons)
    return round(sum(len(each.agreed) for each in comparisons) / objects, 3) if objects else 0.0


def _as_detections(image: LabelledImage) -> Detections:
    boxes = np.reshape([item.box for item in image.annotations], (-1, 4)) / np.tile(image.size[::-1], 2)
    return Detections.of(
        boxes, [item.counts for item in image.annotations], [item.label for item in image.annotations]
    )


def _outlines(found: Comparison, size: Size) -> list[Outline]:
    return [
        Outline(box, label[:40] * (colour != "lime"), colour)
        for group, colour in zip(found, ("lime", "red", "yellow"), strict=True)
        for label, box in zip(
            group.labels.tolist(), (group.boxes * np.tile(size[::-1], 2)).tolist(), strict=True
        )
    ]
