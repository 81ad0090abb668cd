"""Runs a model over labelled images, for `training.scores` to judge."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from msgspec.structs import replace

from tracklane.engines.backends import Runner
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Manifest, Scoring
from tracklane.training.datasets.images import LabelledImage, classes_in
from tracklane.training.progress import progress
from tracklane.training.scores import Found, canonical

log = logging.getLogger(__name__)


def warn_of_unknown_classes(manifest: Manifest, images: Sequence[LabelledImage]) -> None:
    """Classes are matched by name. One that the model does not have scores 0."""
    present = {canonical(label): label for label in sorted(classes_in(images))}
    if unknown := sorted(present[name] for name in present.keys() - map(canonical, manifest.labels)):
        problem = f"{manifest.name} has no class {', '.join(map(repr, unknown[:8]))}"
        if len(unknown) == len(present):
            raise UserError(
                f"{problem}, nor any other of the data's. It has {', '.join(manifest.labels[:8])}..."
            )
        log.warning("%s. In all, %d of the data's %d classes score 0.", problem, len(unknown), len(present))


def detect_all(manifest: Manifest, runner: Runner, images: Sequence[LabelledImage]) -> list[Found]:
    scoring = manifest.scoring or Scoring(0.001, 0.65 if manifest.repeats_boxes else 1, 300)
    lax = replace(manifest.thresholds, weak=scoring.least, nms_iou=scoring.overlap)
    detector = Detector(replace(manifest, thresholds=lax), runner)

    def detect(image: LabelledImage) -> Found:
        found = detector.detect_image(image.read())
        found = found[np.argsort(-found.scores)[: scoring.most]]
        return Found(found.labels.tolist(), found.scores, found.boxes * np.tile(image.size, 2)[::-1])

    with ThreadPoolExecutor(runner.lanes) as pool:
        return list(progress(pool.map(detect, images), "Detecting", len(images)))
