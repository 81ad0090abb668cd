"""The steps from footage to a student, in order."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import MANIFEST_FILE, TEACHER_FOLDER, Bundle
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Size, Teacher
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import stored_form
from tracklane.training import footage
from tracklane.training.build import build_bundle
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.images import LabelledImage, classes_in, fingerprint
from tracklane.training.detectors.student import Student, StudentDesign
from tracklane.training.parts.backbones import NoWeights
from tracklane.training.settings import changed
from tracklane.training.specialise import label_set
from tracklane.training.specialise.examination import Examination, Report, Sitting, passing_classes, sit
from tracklane.training.specialise.frames import gather
from tracklane.training.specialise.labelling import label_frames
from tracklane.training.specialise.workplace import (
    DISAGREEMENTS_FILE,
    REPORT_FILE,
    Lesson,
    Workplace,
    workplace,
)
from tracklane.training.staging import copy_files, sealed, staging
from tracklane.training.train.job import Job
from tracklane.training.train.run import train

log = logging.getLogger(__name__)

_LABELLED_BY = {False: 0.35, True: 0.55}
"""The share of the time at which labelling stops, by whether the camera is live."""
_FINISHING_SECONDS, _FINISHING_SHARE = 25, 0.02
"""For exporting, building and examining the student."""
_MIN_TRAINING_SHARE = 0.15
_WORTHWHILE = 1.5


class Course(NamedTuple):
    source: str
    teacher: Bundle
    out: Path
    classes: Sequence[str]
    minutes: float
    size: Size | None
    changes: Mapping[str, Any]
    backend: str
    device: int | None


def specialise(course: Course, began: float, show: Callable[[Report], None]) -> None:
    """`began` is on the monotonic clock. `show` gets the report, of a student that is refused too."""
    manifest = course.teacher.manifest
    if manifest.teacher:
        raise UserError(f"{manifest.name} is a student itself. Give its teacher as --model.")
    changed((StudentDesign(size=Student.PAPER_SIZE), Student.RECIPE), course.changes)  # Refuses a slip early.
    wanted = tuple(sorted(set(manifest.resolve_classes(course.classes))))
    lesson = Lesson(redact(stored_form(course.source)), manifest.name, wanted)
    with workplace(course.out, lesson, began) as place:
        held_out, expected = _consult_teacher(course, place)
        student = _train(course, place)
        with closing(open_runner(student, course.backend, course.device)) as runner:
            found = sit(Detector(student.manifest, runner, blend=True), held_out)

        examination = Examination(held_out, found, expected)
        report = examination.report(manifest.name, student.manifest.labels)
        examination.draw_worst(student.manifest.labels, course.out / DISAGREEMENTS_FILE)
        show(report)
        if report.speed_up < _WORTHWHILE:
            log.warning(
                "%s is about as fast as its student. Use it as it is, or try a smaller --size.", manifest.name
            )
        try:
            report.accepted = passing_classes(report, wanted, course.out)
        except UserError:
            place.clear()
            raise
        finally:
            write_atomically(course.out / REPORT_FILE, msgspec.json.format(msgspec.json.encode(report)))
        _deliver(course, student, report.accepted, examination.marks(report.accepted).agreement)
        place.clear()


def _consult_teacher(course: Course, place: Workplace) -> tuple[list[LabelledImage], Sitting]:
    """All of its work comes first, so that the training has its memory and knows how much time is left."""
    with closing(open_runner(course.teacher, course.backend, course.device)) as runner:
        teacher = Detector(course.teacher.manifest, runner, blend=True)
        if place.labels.exists():
            log.info("Using the labels in %s.", place.labels)
        else:
            place.protect_training("its labels are gone")
            _label(course, teacher, place)
        held_out = _held_out(course, place)
        return held_out, sit(teacher, held_out)


def _label(course: Course, teacher: Detector, place: Workplace) -> None:
    live, seconds, wanted = footage.is_live(course.source), 60 * course.minutes, place.state.lesson.classes
    files = gather(course.source, live, place, seconds)
    log.info("Gathered %d frames that differ. %s labels them.", len(files), teacher.manifest.name)
    images = label_frames(teacher, wanted, files, place, seconds * _LABELLED_BY[live]) if files else []
    taught, held_out = label_set.split_by_time(images)
    try:
        classes = label_set.teachable(taught, held_out, wanted, live)
    except UserError:
        place.clear()
        raise
    label_set.write(place.labels, place.work / "labels", taught, held_out, classes, teacher.manifest.name)


def _held_out(course: Course, place: Workplace) -> list[LabelledImage]:
    """Corrected labels must still be of the teacher's classes, or it could not audit them."""
    dataset, resolve = Dataset(place.labels), course.teacher.manifest.resolve_classes
    taught, held_out = dataset.read("train"), dataset.read("val")
    resolve(classes_in(taught))
    # A training cannot go on with other labels or settings than it began with.
    training = msgspec.json.encode(
        (fingerprint(taught), course.size, course.changes), order="sorted"
    ).decode()
    if place.state.training not in ("", training):
        place.protect_training("its labels, --size or --set have changed")
        place.clear()
    place.state.training = training
    return [
        image._replace(
            annotations=[item._replace(label=resolve([item.label])[0]) for item in image.annotations]
        )
        for image in held_out
    ]


def _train(course: Course, place: Workplace) -> Bundle:
    folder, state, seconds = place.student, place.state, 60 * course.minutes
    if state.training_minutes is None:
        left = seconds * (1 - _FINISHING_SHARE) - _FINISHING_SECONDS - place.seconds
        state.training_minutes = max(left, seconds * _MIN_TRAINING_SHARE) / 60
        place.save()
    if not (folder / MANIFEST_FILE).exists():
        job = Job(
            "student", place.labels, size=course.size, minutes=state.training_minutes, changes=course.changes
        )
        try:
            train(job._replace(from_scratch=state.from_scratch), folder, course.device)
        except NoWeights:
            log.warning(
                "The student's pretrained weights cannot be downloaded, so it starts from random ones."
            )
            state.from_scratch = True
            place.save()
            train(job._replace(from_scratch=True), folder, course.device)
    trained = Bundle.open(folder)
    spelled = replace(
        trained.manifest, labels=course.teacher.manifest.resolve_classes(trained.manifest.labels)
    )
    return build_bundle(
        dataclasses.replace(trained, manifest=spelled),
        place.work / "built",
        course.backend,
        device=course.device,
    )


def _deliver(course: Course, student: Bundle, classes: Sequence[str], agreement: float) -> None:
    if failed := [name for name in student.manifest.labels if name not in classes]:
        log.warning("Learned too poorly, so the student will not report them: %s.", ", ".join(failed))
    manifest = replace(
        student.manifest,
        name=course.out.resolve().name,
        origin=f"{student.manifest.origin}, taught by {course.teacher.manifest.name}",
        labels=tuple(name * (name in classes) for name in student.manifest.labels),
        teacher=Teacher(course.teacher.digest, agreement),
    )
    with staging(course.out) as folder:
        copy_files(student, student.manifest.checksums, folder)
        copy_files(
            course.teacher, [*course.teacher.manifest.checksums, MANIFEST_FILE], folder / TEACHER_FOLDER
        )
        sealed(folder, manifest)
