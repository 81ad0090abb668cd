"""Compares a student with its teacher on the held-out frames, and decides whether it is good enough."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tracklane.engines.comparison import Comparison, compare
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector, Pixels, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.train.plots import MAX_LABEL_LENGTH, Outline, draw_panels

REPORT_FORMAT = 1
MIN_AGREEMENT = 0.7


class Predictions(NamedTuple):
    """One model's detections in the held-out frames."""

    detections: list[Detections]
    """One for each frame."""
    confident: float
    """The score from which the model reports a detection."""
    seconds: float = 0.0
    """The time that it took for each frame."""


class Metrics(Struct):
    """How well a student's detections of some classes match its teacher's."""

    agreed: int
    """The number of boxes that both report."""
    missed: int
    """The number that only the teacher reports."""
    invented: int
    """The number that the student reports where the teacher sees nothing, not even faintly."""
    agreement: float
    """The F1 score against the teacher, from 0 to 1."""
    agreement_with_labels: float
    """The F1 score against the label files, which the user may have corrected where the teacher is wrong."""

    @property
    def is_acceptable(self) -> bool:
        return max(self.agreement, self.agreement_with_labels) >= MIN_AGREEMENT


class Report(Struct, kw_only=True):
    """The content of `report.json`: a student's accuracy and speed beside its teacher's."""

    format: int = REPORT_FORMAT
    teacher: str
    held_out_frames: int
    overall: Metrics
    classes: dict[str, Metrics]
    teacher_ms: float
    student_ms: float
    speed_up: float
    """How many times as fast the student is. Only the detectors are timed, not a whole pipeline."""
    accepted: list[str] = []
    """The classes that the student reports. It is empty if the student was refused."""


def predict(detector: Detector, images: Sequence[LabelledImage]) -> Predictions:
    """Runs and times a detector on the images, in as many threads as its runner allows.

    Reading and scaling the images is not timed.
    """
    pictures: list[list[Pixels]] = []
    input_sizes = []
    for image in images:
        placement = detector.manifest.input.place(image.size)
        pictures.append([scale(image.read(), placement.content)])
        input_sizes.append(placement.size)
    for size in set(input_sizes):
        detector.runner.prepare(size)
    with ThreadPoolExecutor(detector.runner.lanes) as pool:
        began = time.perf_counter()
        detections = [found for (found,) in pool.map(detector.detect, pictures, input_sizes)]
        seconds = (time.perf_counter() - began) / len(images)
    return Predictions(detections, detector.manifest.thresholds.confident, seconds)


def labels_as_predictions(images: Sequence[LabelledImage]) -> Predictions:
    """Returns the images' labels as if a model had found them."""
    return Predictions([_labels_as_detections(image) for image in images], confident=1)


class Evaluation:
    """A student's predictions for the held-out frames, beside its teacher's and the labels."""

    def __init__(self, images: Sequence[LabelledImage], student: Predictions, teacher: Predictions) -> None:
        self._images = images
        self._student = student
        self._teacher = teacher
        self._labels = labels_as_predictions(images)

    def metrics(self, classes: Sequence[str]) -> Metrics:
        """Returns the metrics of these classes together."""
        with_teacher = self._compare(self._teacher, classes)
        return Metrics(
            agreed=sum(len(frame.agreed) for frame in with_teacher),
            missed=sum(len(frame.missed) for frame in with_teacher),
            invented=sum(len(frame.invented) for frame in with_teacher),
            agreement=_f1_score(with_teacher),
            agreement_with_labels=_f1_score(self._compare(self._labels, classes)),
        )

    def report(self, teacher_name: str, classes: Sequence[str]) -> Report:
        return Report(
            teacher=teacher_name,
            held_out_frames=len(self._images),
            overall=self.metrics(classes),
            classes={name: self.metrics([name]) for name in classes},
            teacher_ms=round(1000 * self._teacher.seconds, 2),
            student_ms=round(1000 * self._student.seconds, 2),
            speed_up=round(self._teacher.seconds / self._student.seconds, 1),
        )

    def draw_disagreements(self, classes: Sequence[str], path: Path) -> None:
        """Saves a picture of the frames in which student and teacher differ most."""
        comparisons = self._compare(self._teacher, classes)
        errors = [len(frame.missed) + len(frame.invented) for frame in comparisons]
        worst_first = sorted(range(len(errors)), key=errors.__getitem__, reverse=True)
        draw_panels(
            "Agreed in green, only the teacher in red, only the student in yellow",
            ((self._images[n], _outlines(comparisons[n], self._images[n].size)) for n in worst_first),
            path,
        )

    def _compare(self, reference: Predictions, classes: Sequence[str]) -> list[Comparison]:
        return [
            compare(found.only(classes), self._student.confident, expected.only(classes), reference.confident)
            for found, expected in zip(self._student.detections, reference.detections, strict=True)
        ]


def accepted_classes(report: Report, required: Sequence[str], labels_folder: Path) -> list[str]:
    """Returns the classes that the student has learned well enough.

    Refuses a student that fails as a whole, or in a class that is `required`.
    """
    accepted = [name for name, metrics in report.classes.items() if metrics.is_acceptable]
    if not (report.overall.is_acceptable and accepted):
        raise _refusal(report.overall, "", labels_folder)
    for name, metrics in report.classes.items():
        if name in required and not metrics.is_acceptable:
            raise _refusal(metrics, f" on {name!r}", labels_folder)
    return accepted


def _refusal(metrics: Metrics, where: str, labels_folder: Path) -> UserError:
    return UserError(
        f"The student is refused: it agrees {metrics.agreement:.0%} with its teacher{where}, "
        f"and needs {MIN_AGREEMENT:.0%}.\n"
        f"Repeat the command with more --minutes, or after correcting {labels_folder}; "
        "or start in another --out with longer footage or fewer --classes."
    )


def _f1_score(comparisons: Sequence[Comparison]) -> float:
    objects = sum(frame.objects for frame in comparisons)
    return round(sum(len(frame.agreed) for frame in comparisons) / objects, 3) if objects else 0.0


def _labels_as_detections(image: LabelledImage) -> Detections:
    """Returns an image's labels as detections. Objects score 1; crowds score 0, as if seen faintly."""
    boxes = np.reshape([item.box for item in image.annotations], (-1, 4)) / np.tile(image.size[::-1], 2)
    scores = [1.0 if item.counts else 0.0 for item in image.annotations]
    return Detections.of(boxes, scores, [item.label for item in image.annotations])


def _outlines(comparison: Comparison, size: Size) -> list[Outline]:
    """Returns the boxes to draw on a frame of `size`. Only the disagreements get a caption."""

    def outlines(found: Detections, colour: str, captioned: bool) -> list[Outline]:
        boxes = found.boxes * np.tile(size[::-1], 2)
        return [
            Outline(box, label[:MAX_LABEL_LENGTH] if captioned else "", colour)
            for label, box in zip(found.labels.tolist(), boxes.tolist(), strict=True)
        ]

    return [
        *outlines(comparison.agreed, "lime", captioned=False),
        *outlines(comparison.missed, "red", captioned=True),
        *outlines(comparison.invented, "yellow", captioned=True),
    ]
