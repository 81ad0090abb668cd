"""The steps from footage to a student, in order: gather, label, train, build, evaluate and write."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import MANIFEST_FILE, TEACHER_FOLDER, Bundle
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.files import write_atomically
from tracklane.engines.manifest import Manifest, Size, Teacher
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import with_absolute_paths
from tracklane.training import footage
from tracklane.training.build import build_bundle
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.images import LabelledImage, classes_in, fingerprint
from tracklane.training.detectors.student import Student, StudentDesign
from tracklane.training.parts.backbones import WeightsUnavailable
from tracklane.training.progress import Clock
from tracklane.training.settings import apply_changes
from tracklane.training.specialise import label_set
from tracklane.training.specialise.evaluation import Evaluation, Report, accepted_classes, predict
from tracklane.training.specialise.frames import gather
from tracklane.training.specialise.labelling import label_frames
from tracklane.training.specialise.motion_teacher import label_by_motion, predict_from_labels
from tracklane.training.specialise.run_directory import (
    DISAGREEMENTS_FILE,
    REPORT_FILE,
    RunDirectory,
    RunKey,
    open_run_directory,
)
from tracklane.training.staging import copy_files, seal, staging
from tracklane.training.train.job import Job
from tracklane.training.train.run import train
from tracklane.training.train.splits import TrainingData, prepare_splits

log = logging.getLogger(__name__)

# The fractions of a run's time at which labelling stops, for a recording and for a live camera.
_LABELLING_DEADLINE = 0.35
_LIVE_LABELLING_DEADLINE = 0.55
# The time that is kept for exporting, building and evaluating the student: a fixed part and a fraction.
_FINISHING_SECONDS = 25
_FINISHING_FRACTION = 0.02
_MIN_TRAINING_FRACTION = 0.15
_WORTHWHILE_SPEED_UP = 1.5


class DistillConfig(NamedTuple):
    """The options of `tracklane specialise`."""

    source: str
    teacher: Bundle
    out: Path
    minutes: float
    """The time for all the steps together."""
    classes: Sequence[str] = ()
    """The classes that the student must learn. Without any, it learns all that are seen often enough."""
    size: Size | None = None
    """The student's input size."""
    changes: Mapping[str, Any] = {}
    """The values of `--set`, by name."""
    aspect: float | None = None
    """The footage's true width over its height, if it is squeezed and does not say so."""
    backend: str = "auto"
    device: int | None = None


def specialise(
    config: DistillConfig,
    began: float,
    on_report: Callable[[Report, Path], None],
    clock: Clock = time.monotonic,
) -> None:
    """Makes a student in `config.out`, or resumes the unfinished run there.

    `began` is what `clock` read when the command started, since loading the teacher counts towards the
    minutes. `on_report` gets the report and the picture of disagreements, also if the student is refused.
    """
    teacher = config.teacher.manifest
    if teacher.teacher:
        raise UserError(f"{teacher.name} is a student itself. Give its teacher as --model.")
    # A mistake in --set is refused before any time is spent.
    apply_changes((StudentDesign(size=Student.PAPER_SIZE), Student.RECIPE), config.changes)
    required = tuple(sorted(set(teacher.resolve_classes(config.classes))))
    key = RunKey(
        source=redact(with_absolute_paths(config.source)),
        teacher=teacher.name,
        classes=required,
        aspect=config.aspect,
    )
    with open_run_directory(config.out, key, began, clock) as directory:
        # All the teacher's work comes first, so that the training has its memory and knows the time left.
        with ExitStack() as stack:
            detector = None
            if not teacher.is_motion:
                runner = stack.enter_context(
                    closing(open_runner(config.teacher, config.backend, config.device))
                )
                detector = Detector(teacher, runner, blend=True)
            if directory.labels.exists():
                log.info("Using the labels in %s.", directory.labels)
            else:
                directory.refuse_to_lose_training("its labels are gone")
                _label_footage(config, detector, directory)
            training, validation = _read_labels(config, directory)
            held_out = _in_teachers_spelling(validation, teacher)
            expected = predict(detector, held_out) if detector else predict_from_labels(teacher, held_out)

        _train_student(config, prepare_splits(training, validation), directory)
        student = _build_student(config, directory)
        with closing(open_runner(student, config.backend, config.device)) as runner:
            found = predict(Detector(student.manifest, runner, blend=True), held_out)

        evaluation = Evaluation(held_out, student=found, teacher=expected)
        report = evaluation.report(teacher.name, student.manifest.labels)
        evaluation.draw_disagreements(student.manifest.labels, config.out / DISAGREEMENTS_FILE)
        on_report(report, config.out / DISAGREEMENTS_FILE)
        if (
            report.speed_up < _WORTHWHILE_SPEED_UP and not teacher.is_motion
        ):  # That one is not left for speed.
            log.warning(
                "%s is about as fast as its student. Use it as it is, or try a smaller --size.", teacher.name
            )
        _accept_or_refuse(report, directory)
        _write_student(config, student, report.accepted, evaluation.metrics(report.accepted).agreement)
        directory.clear()


def _label_footage(config: DistillConfig, network: Detector | None, directory: RunDirectory) -> None:
    """Gathers frames, has the teacher label them, and writes them as the run's data set.

    `network` is None if the teacher is the `motion` model.
    """
    teacher, live = config.teacher.manifest, footage.is_live(config.source)
    run_seconds = 60 * config.minutes
    required = directory.state.key.classes
    deadline = run_seconds * (_LIVE_LABELLING_DEADLINE if live else _LABELLING_DEADLINE)
    if network:
        files = gather(config.source, live, directory, run_seconds)
        log.info("Gathered %d frames that differ. %s labels them.", len(files), teacher.name)
        images = label_frames(network, required, files, directory, deadline) if files else []
    else:
        images = label_by_motion(teacher, config.source, live, directory, deadline)
    training, held_out = label_set.split_by_time(images)
    try:
        classes = label_set.learnable_classes(training, held_out, required, live)
    except UserError:
        directory.clear()
        raise
    scratch = directory.work / "labels"
    label_set.write(directory.labels, scratch, training, held_out, classes, teacher.name)


def _read_labels(
    config: DistillConfig, directory: RunDirectory
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Returns the frames to train on and the held-out ones, with any corrections that the user has made."""
    dataset = Dataset(directory.labels)
    training, held_out = dataset.read("train"), dataset.read("val")
    # Corrected labels must still be of the teacher's classes, or it could not audit the student.
    config.teacher.manifest.resolve_classes(classes_in(training))
    # A training cannot go on with other labels or settings than it began with.
    key = msgspec.json.encode((fingerprint(training), config.size, config.changes), order="sorted").decode()
    if directory.state.training_key not in ("", key):
        directory.refuse_to_lose_training("its labels, --size or --set have changed")
        directory.clear()
    directory.state.training_key = key
    return training, held_out


def _in_teachers_spelling(images: Sequence[LabelledImage], teacher: Manifest) -> list[LabelledImage]:
    """Returns the images with each label spelled as the teacher spells it. Refuses one that it lacks."""
    respelled = []
    for image in images:
        labels = teacher.resolve_classes(item.label for item in image.annotations)
        items = [item._replace(label=label) for item, label in zip(image.annotations, labels, strict=True)]
        respelled.append(image._replace(annotations=items))
    return respelled


def _train_student(config: DistillConfig, data: TrainingData, directory: RunDirectory) -> None:
    """Trains the student for the time that is left, unless an interrupted run has finished that."""
    state = directory.state
    if state.training_minutes is None:
        run_seconds = 60 * config.minutes
        left = run_seconds * (1 - _FINISHING_FRACTION) - _FINISHING_SECONDS - directory.seconds
        state.training_minutes = max(left, run_seconds * _MIN_TRAINING_FRACTION) / 60
        directory.save()
    if (directory.student / MANIFEST_FILE).exists():
        return

    def run_training() -> None:
        job = Job(
            "student",
            directory.labels,
            from_scratch=state.from_scratch,
            size=config.size,
            minutes=state.training_minutes,
            changes=config.changes,
        )
        train(job, directory.student, config.device, data=data, clock=directory.clock)

    try:
        run_training()
    except WeightsUnavailable:  # Only a training without a checkpoint asks for them.
        log.warning("The student's pretrained weights cannot be downloaded, so it starts from random ones.")
        state.from_scratch = True
        directory.save()
        run_training()


def _build_student(config: DistillConfig, directory: RunDirectory) -> Bundle:
    """Builds the trained student's engines, and spells its classes as the teacher does."""
    trained = Bundle.open(directory.student)
    labels = config.teacher.manifest.resolve_classes(trained.manifest.labels)
    respelled = dataclasses.replace(trained, manifest=replace(trained.manifest, labels=labels))
    return build_bundle(respelled, directory.work / "built", config.backend, device=config.device)


def _accept_or_refuse(report: Report, directory: RunDirectory) -> None:
    """Fills in the report's accepted classes, or raises `UserError`. Either way, it writes the report."""
    try:
        report.accepted = accepted_classes(report, directory.state.key.classes, directory.labels)
    except UserError:
        directory.clear()  # So that the next run trains anew.
        raise
    finally:
        write_atomically(directory.out / REPORT_FILE, msgspec.json.format(msgspec.json.encode(report)))


def _write_student(config: DistillConfig, student: Bundle, accepted: Sequence[str], agreement: float) -> None:
    """Writes the student's final bundle, which reports only the accepted classes and holds its teacher."""
    teacher = config.teacher
    if failed := [name for name in student.manifest.labels if name not in accepted]:
        log.warning("Learned too poorly, so the student will not report them: %s.", ", ".join(failed))
    manifest = replace(
        student.manifest,
        name=config.out.resolve().name,
        origin=f"{student.manifest.origin}, taught by {teacher.manifest.name}",
        labels=tuple(name if name in accepted else "" for name in student.manifest.labels),
        teacher=Teacher(teacher.digest, agreement, sees_only_motion=teacher.manifest.is_motion),
    )
    with staging(config.out) as folder:
        copy_files(student, student.manifest.checksums, folder)
        copy_files(teacher, [*teacher.manifest.checksums, MANIFEST_FILE], folder / TEACHER_FOLDER)
        seal(folder, manifest)
