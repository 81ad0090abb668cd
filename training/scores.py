"""COCO AP by pycocotools, and the precision and recall behind VOC07 mAP."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tracklane.engines.boxes import Floats, iou
from tracklane.engines.manifest import plain_label
from tracklane.training.datasets.images import LabelledImage

# Darknet's and VOC's spellings of COCO's classes.
_SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def canonical(label: str) -> str:
    return _SYNONYMS.get(plain_label(label), plain_label(label))


class Found(NamedTuple):
    """In one image."""

    labels: Sequence[str]
    scores: Floats
    boxes: Floats
    """Corners in pixels."""


class Curve(NamedTuple):
    """One class's detections at an IoU of 0.5, the surest first."""

    scores: Floats
    hits: NDArray[np.bool_]
    objects: int

    @property
    def precision(self) -> Floats:
        return np.asarray(self.hits.cumsum() / np.arange(1, len(self.hits) + 1))

    @property
    def recall(self) -> Floats:
        return np.asarray(self.hits.cumsum() / self.objects)

    @property
    def voc07(self) -> float:
        """The mean of the best precisions at eleven recalls."""
        precision, recall = self.precision, self.recall
        return float(np.mean([precision[recall >= n / 10].max(initial=0) for n in range(11)]))


class ClassScores(Struct):
    name: str
    objects: int
    ap: float | None
    ap50: float | None
    voc07: float


class Scores(Struct):
    """From 0 to 1. None where the data has no object of that size."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    voc07: float
    images: int
    classes: list[ClassScores]


def score(images: Sequence[LabelledImage], results: Sequence[Found]) -> Scores:
    by_class = curves(images, results)
    evaluation = _coco_evaluation(images, results, list(map(canonical, by_class)))

    def rounded(value: Any) -> float | None:
        return None if value < 0 else round(float(value), 4)

    # By overlap, recall and class, for objects of all sizes and 100 detections.
    precisions = evaluation.eval["precision"][..., 0, -1]
    classes = [
        ClassScores(name, curve.objects, rounded(own.mean()), rounded(own[0].mean()), round(curve.voc07, 4))
        for (name, curve), own in zip(by_class.items(), np.moveaxis(precisions, 2, 0), strict=True)
    ]
    voc07 = round(float(np.mean([curve.voc07 for curve in by_class.values()])), 4)
    return Scores(*map(rounded, evaluation.stats[:6]), voc07, len(images), classes)  # type: ignore[call-arg,arg-type]


def curves(images: Sequence[LabelledImage], results: Sequence[Found]) -> dict[str, Curve]:
    """By the data's name for each class. As in VOC, a detection answers for the object that it overlaps most,
    and counts neither way if that is difficult."""
    judged, objects = defaultdict[str, list[tuple[float, bool]]](list), defaultdict[str, list[str]](list)
    for image, found in zip(images, results, strict=True):
        items, taken = image.annotations, set()
        names, own = ([*map(canonical, labels)] for labels in (found.labels, (item.label for item in items)))
        overlaps = iou(found.boxes, np.array([item.box for item in items]).reshape(-1, 4))
        overlaps *= np.array(names, str)[:, None] == np.array(own, str)
        for name, item in zip(own, items, strict=True):
            objects[name] += [item.label] * item.counts
        for n in np.argsort(-found.scores, kind="stable"):
            nearest = int(overlaps[n].argmax()) if overlaps[n].max(initial=0) >= 0.5 else None
            if nearest is None or items[nearest].counts:
                judged[names[n]].append((found.scores[n], nearest is not None and nearest not in taken))
                taken.add(nearest)
    made = {}
    for name, labels in sorted(objects.items()):
        if labels:
            scores, hits = np.array(sorted(judged[name], key=lambda pair: -pair[0])).reshape(-1, 2).T
            made[labels[0]] = Curve(scores, hits > 0, len(labels))
    return made


def _coco_evaluation(images: Sequence[LabelledImage], results: Sequence[Found], names: Sequence[str]) -> Any:
    category = {name: number for number, name in enumerate(names, 1)}
    truths: list[dict[str, Any]] = []
    guesses: list[dict[str, Any]] = []

    def add(
        rows: list[dict[str, Any]], image: int, label: str, box: Any, area: float | None, **more: Any
    ) -> None:
        if (name := canonical(label)) in category:
            left, top, right, bottom = box
            # pycocotools takes an ID of 0 for no match.
            row = {"id": len(rows) + 1, "image_id": image, "category_id": category[name]}
            box, area = [left, top, right - left, bottom - top], area or (right - left) * (bottom - top)
            rows.append({**row, "bbox": box, "area": area, **more})

    for number, (image, (labels, scores, boxes)) in enumerate(zip(images, results, strict=True)):
        for item in image.annotations:
            # An area outside every range is the one way to have an object ignored that is not a crowd.
            add(
                truths,
                number,
                item.label,
                item.box,
                -1 if item.difficult else item.area,
                iscrowd=int(item.crowd),
            )
        for label, value, box in zip(labels, scores.tolist(), boxes.tolist(), strict=True):
            add(guesses, number, label, box, None, score=value)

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
    return evaluation
