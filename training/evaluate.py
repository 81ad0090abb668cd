"""A model's COCO AP on labelled images."""

import contextlib
import io
import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from engines.boxes import Floats
from engines.detector import Detector, Pixels
from engines.errors import UserError
from engines.manifest import Manifest, plain_label
from engines.runners import Runner
from training.datasets import LabelledImage
from training.progress import progress

log = logging.getLogger(__name__)

# AP rewards every guess, so it is measured with far laxer thresholds than tracking uses.
_LEAST_SCORE, _OVERLAP, _MOST_DETECTIONS = 0.001, 0.65, 300
# Darknet's spellings of COCO's classes, which RT-DETR and D-FINE carry.
_SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}

Found = tuple[Sequence[str], Floats, Floats]
"""One image's labels, scores, and corner boxes in pixels."""


class Scores(Struct):
    """From 0 to 1. None where the data has no object of that size."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    images: int


def evaluate(manifest: Manifest, runner: Runner, images: Sequence[LabelledImage]) -> Scores:
    """Classes are matched by name. One that the model does not have scores 0."""
    present = {_canonical(item.label): item.label for image in images for item in image.annotations}
    if unknown := sorted(present[name] for name in present.keys() - map(_canonical, manifest.labels)):
        problem = f"{manifest.name} has no class {', '.join(map(repr, unknown[:8]))}"
        if len(unknown) == len(present):
            raise UserError(
                f"{problem}, nor any other of the data's. It has {', '.join(manifest.labels[:8])}..."
            )
        log.warning("%s. In all, %d of the data's %d classes score 0.", problem, len(unknown), len(present))
    overlap = _OVERLAP if manifest.repeats_boxes else 1
    lax = replace(manifest.thresholds, weak=_LEAST_SCORE, overlap=overlap)
    detector = Detector(replace(manifest, thresholds=lax), runner)

    def detect(image: LabelledImage) -> Found:
        pixels = read_image(image)
        found = detector.detect_image(pixels)
        found = found[np.argsort(-found.scores)[:_MOST_DETECTIONS]]
        return (
            found.labels.tolist(),
            found.scores,
            found.boxes * np.tile(image.size or pixels.shape[:2], 2)[::-1],
        )

    with ThreadPoolExecutor(runner.lanes) as pool:
        return score(images, progress(pool.map(detect, images), "Detecting", len(images)))


def read_image(image: LabelledImage) -> Pixels:
    """RGB, and upright by its EXIF tag unless it was labelled as it is stored."""
    pixels = cv2.imread(str(image.path), cv2.IMREAD_COLOR_RGB)
    if pixels is not None and image.size and pixels.shape[:2] != image.size:
        stored = cv2.imread(str(image.path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        pixels = stored if stored is not None and stored.shape[:2] == image.size else pixels
    if pixels is None:
        raise UserError(f"{image.path} is not an image that can be read.")
    return np.asarray(pixels)


def score(images: Sequence[LabelledImage], results: Iterable[Found]) -> Scores:
    names = sorted({_canonical(item.label) for image in images for item in image.annotations})
    category = {name: number for number, name in enumerate(names, 1)}
    truths: list[dict[str, Any]] = []
    guesses: list[dict[str, Any]] = []

    def add(rows: list[dict[str, Any]], image: int, label: str, box: Any, **more: Any) -> None:
        if (name := _canonical(label)) in category:  # pycocotools takes an ID of 0 for no match.
            rows.append(
                {"id": len(rows) + 1, "image_id": image, "category_id": category[name], "bbox": box, **more}
            )

    for number, (image, (labels, scores, boxes)) in enumerate(zip(images, results, strict=True)):
        for item in image.annotations:
            add(truths, number, item.label, list(item.box), area=item.area, iscrowd=int(item.crowd))
        for label, value, (left, top, right, bottom) in zip(
            labels, scores.tolist(), boxes.tolist(), strict=True
        ):
            width, height = right - left, bottom - top
            add(guesses, number, label, [left, top, width, height], area=width * height, score=value)

    def indexed(rows: list[dict[str, Any]]) -> COCO:
        coco: Any = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": number} for number in category.values()],
            "annotations": rows,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(truths), indexed(guesses), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    figures: Any = [None if value < 0 else round(float(value), 4) for value in evaluation.stats[:6]]
    return Scores(*figures, len(images))  # type: ignore[call-arg]


def _canonical(label: str) -> str:
    return _SYNONYMS.get(plain_label(label), plain_label(label))
