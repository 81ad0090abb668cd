"""`tracklane eval`: runs a model over labelled images, and scores what it finds."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from tracklane.engines.backends import Runner, open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.crop_model import CropModel
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest, Scoring
from tracklane.training.classifier_scores import ClassifierScores, score_classifier
from tracklane.training.datasets.class_folders import ClassPicture
from tracklane.training.datasets.images import LabelledImage, classes_in
from tracklane.training.progress import progress
from tracklane.training.scores import ImageDetections, Scores, canonical_label, score

log = logging.getLogger(__name__)


Figures = TypeVar("Figures")


class ModelScores(NamedTuple, Generic[Figures]):
    """A model's scores on a data set, and what they were measured with."""

    model: str
    engine: str
    """The back end, device and precision that ran the model, in words."""
    scores: Figures


def evaluate_model(
    bundle: Bundle, images: Sequence[LabelledImage], backend: str = "auto", device: int | None = None
) -> ModelScores[Scores]:
    """Measures a model's COCO AP and VOC07 mAP. Classes are matched by name; one that it lacks scores 0."""
    _check_classes(bundle.manifest, classes_in(images))
    with closing(open_runner(bundle, backend, device)) as runner:
        results = detect_all(bundle.manifest, runner, images)
        return ModelScores(bundle.manifest.name, runner.description, score(images, results))


def evaluate_classifier(
    bundle: Bundle, pictures: Sequence[ClassPicture], backend: str = "auto", device: int | None = None
) -> ModelScores[ClassifierScores]:
    """Measures a classifier's accuracy. Classes are matched by name, and one that it lacks is never right."""
    manifest = bundle.manifest
    _check_classes(manifest, {picture.label for picture in pictures})
    with closing(open_runner(bundle, backend, device)) as runner:
        scores = score_classifier(CropModel(manifest, runner).run, manifest.labels, pictures)
        return ModelScores(manifest.name, runner.description, scores)


def detect_all(manifest: Manifest, runner: Runner, images: Sequence[LabelledImage]) -> list[ImageDetections]:
    """Returns each image's detections, at the lax thresholds that published AP figures are measured with."""
    scoring = manifest.scoring or Scoring(0.001, 0.65 if manifest.repeats_boxes else 1, 300)
    lax = replace(manifest.thresholds, weak=scoring.min_score, nms_iou=scoring.nms_iou)
    detector = Detector(replace(manifest, thresholds=lax), runner)

    def detect(image: LabelledImage) -> ImageDetections:
        found = detector.detect_image(image.read())
        found = found[np.argsort(-found.scores)[: scoring.max_detections]]
        return ImageDetections(
            found.labels.tolist(), found.scores, found.boxes * np.tile(image.size[::-1], 2)
        )

    with ThreadPoolExecutor(runner.lanes) as pool:
        return list(progress(pool.map(detect, images), "Detecting", len(images)))


def _check_classes(manifest: Manifest, classes: set[str]) -> None:
    """Warns of the data's classes that the model does not have. Refuses a model that has none of them."""
    present = {canonical_label(label): label for label in sorted(classes)}
    unknown = sorted(present[name] for name in present.keys() - map(canonical_label, manifest.labels))
    if not unknown:
        return
    problem = f"{manifest.name} has no class {', '.join(map(repr, unknown[:8]))}"
    if len(unknown) == len(present):
        raise UserError(f"{problem}, nor any other of the data's. It has {', '.join(manifest.labels[:8])}...")
    log.warning("%s. In all, %d of the data's %d classes score 0.", problem, len(unknown), len(present))
