"""Measures detections against labelled images: COCO AP by pycocotools, and VOC07 mAP with its curves."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tracklane.engines.boxes import Floats, iou
from tracklane.engines.manifest import plain_label
from tracklane.training.datasets.images import LabelledImage

_SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""COCO's name for each class that Darknet and VOC spell differently."""
_VOC_IOU = 0.5


def canonical_label(label: str) -> str:
    """Returns the spelling by which a model's class names are matched with a data set's."""
    plain = plain_label(label)
    return _SYNONYMS.get(plain, plain)


class ImageDetections(NamedTuple):
    """The N detections of a model in one image."""

    labels: Sequence[str]
    scores: Floats
    """(N,), from 0 to 1."""
    boxes: Floats
    """(N, 4) corners, in pixels of the upright image."""


class PrecisionRecallCurve(NamedTuple):
    """The precision-recall curve of one class at an IoU of 0.5, with a point for each of N detections."""

    scores: Floats
    """(N,) scores of the detections, highest first."""
    hits: NDArray[np.bool_]
    """(N,) mask of the true positives."""
    objects: int
    """The number of ground-truth objects."""

    @property
    def precision(self) -> Floats:
        return np.asarray(self.hits.cumsum() / np.arange(1, len(self.hits) + 1))

    @property
    def recall(self) -> Floats:
        return np.asarray(self.hits.cumsum() / self.objects)

    @property
    def voc07(self) -> float:
        """The average precision of VOC 2007: the mean of the best precisions at eleven recalls."""
        precision, recall = self.precision, self.recall
        return float(np.mean([precision[recall >= n / 10].max(initial=0) for n in range(11)]))


class ClassScores(Struct):
    """The average precisions of one class, from 0 to 1, and its number of ground-truth objects."""

    name: str
    objects: int
    ap: float | None
    ap50: float | None
    voc07: float


class Scores(Struct):
    """A model's average precisions on a data set, from 0 to 1, as `tracklane eval --json` prints them.

    One of COCO's is None where the data set has no object of that size.
    """

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    voc07: float
    images: int
    classes: list[ClassScores]


def score(
    images: Sequence[LabelledImage],
    results: Sequence[ImageDetections],
    by_class: dict[str, PrecisionRecallCurve] | None = None,
) -> Scores:
    """Measures the detections in each image against its labels, over the classes that the labels have.

    `by_class` is what `curves` returns for them, if the caller has that already.
    """
    by_class = by_class or curves(images, results)
    evaluation = _coco_evaluation(images, results, [canonical_label(name) for name in by_class])
    # By IoU threshold (0.5 first), recall and class, for objects of all sizes and 100 detections.
    precisions = evaluation.eval["precision"][..., 0, -1]
    classes = [
        ClassScores(
            name=name,
            objects=curve.objects,
            ap=_coco_value(precisions[:, :, index].mean()),
            ap50=_coco_value(precisions[0, :, index].mean()),
            voc07=round(curve.voc07, 4),
        )
        for index, (name, curve) in enumerate(by_class.items())
    ]
    ap, ap50, ap75, ap_small, ap_medium, ap_large = map(_coco_value, evaluation.stats[:6])
    return Scores(
        ap=ap,
        ap50=ap50,
        ap75=ap75,
        ap_small=ap_small,
        ap_medium=ap_medium,
        ap_large=ap_large,
        voc07=round(float(np.mean([curve.voc07 for curve in by_class.values()])), 4),
        images=len(images),
        classes=classes,
    )


def curves(
    images: Sequence[LabelledImage], results: Sequence[ImageDetections]
) -> dict[str, PrecisionRecallCurve]:
    """Returns the precision-recall curve of each class that has objects, by the data set's name for it."""
    outcomes = defaultdict[str, list[tuple[float, bool]]](list)
    object_labels = defaultdict[str, list[str]](list)
    for image, found in zip(images, results, strict=True):
        for item in image.annotations:
            if item.counts:
                object_labels[canonical_label(item.label)].append(item.label)
        for name, confidence, is_hit in _match_detections(image, found):
            outcomes[name].append((confidence, is_hit))
    by_class = {}
    for name, labels in sorted(object_labels.items()):
        scores, hits = np.array(outcomes[name]).reshape(-1, 2).T
        order = np.argsort(-scores, kind="stable")
        by_class[labels[0]] = PrecisionRecallCurve(
            scores=scores[order], hits=hits[order] > 0, objects=len(labels)
        )
    return by_class


def _match_detections(image: LabelledImage, found: ImageDetections) -> Iterator[tuple[str, float, bool]]:
    """Yields each detection's canonical class, its score, and whether it is a true positive.

    As in VOC, a detection is matched with the object of its class that it overlaps most. Only the first match
    of an object is true, and a match with an ignored object counts neither way.
    """
    objects = image.annotations
    names = [canonical_label(label) for label in found.labels]
    object_names = [canonical_label(item.label) for item in objects]
    same_class = np.array(names, str)[:, None] == np.array(object_names, str)
    ious = np.where(same_class, iou(found.boxes, np.array([item.box for item in objects]).reshape(-1, 4)), 0)
    already_matched = set()
    for n in np.argsort(-found.scores, kind="stable"):
        if ious[n].max(initial=0) >= _VOC_IOU:
            matched = int(ious[n].argmax())
            if objects[matched].counts:
                yield names[n], found.scores[n], matched not in already_matched
                already_matched.add(matched)
        else:
            yield names[n], found.scores[n], False


def _coco_value(value: Any) -> float | None:
    """Rounds a result of pycocotools, which gives -1 where there was nothing to measure."""
    return None if value < 0 else round(float(value), 4)


class _CocoAnnotations:
    """Collects either ground truth or detections in the form that pycocotools takes."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._category_ids = {name: number for number, name in enumerate(class_names, 1)}
        self._rows: list[dict[str, Any]] = []

    def add(
        self, image_id: int, label: str, box: Sequence[float], area: float | None = None, **fields: float
    ) -> None:
        """Adds a box, as corners in pixels, unless its class is unknown. The area is by default the box's."""
        category_id = self._category_ids.get(canonical_label(label))
        if category_id is None:
            return
        left, top, right, bottom = box
        width, height = right - left, bottom - top
        self._rows.append(
            {
                "id": len(self._rows) + 1,  # pycocotools takes an ID of 0 for no match.
                "image_id": image_id,
                "category_id": category_id,
                "bbox": [left, top, width, height],
                "area": area or width * height,
                **fields,
            }
        )

    def to_coco(self, num_images: int) -> COCO:
        coco: Any = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in range(num_images)],
            "categories": [{"id": number} for number in self._category_ids.values()],
            "annotations": self._rows,
        }
        coco.createIndex()
        return coco


def _coco_evaluation(
    images: Sequence[LabelledImage], results: Sequence[ImageDetections], class_names: Sequence[str]
) -> Any:
    """Runs pycocotools on the classes with these canonical names, and returns its finished COCOeval."""
    ground_truth, detections = _CocoAnnotations(class_names), _CocoAnnotations(class_names)
    for image_id, (image, found) in enumerate(zip(images, results, strict=True)):
        for item in image.annotations:
            # An area outside every range is the one way to have an object ignored that is not a crowd.
            area = -1 if item.difficult else item.area
            ground_truth.add(image_id, item.label, item.box, area, iscrowd=int(item.crowd))
        for label, value, box in zip(found.labels, found.scores.tolist(), found.boxes.tolist(), strict=True):
            detections.add(image_id, label, box, score=value)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        evaluation = COCOeval(ground_truth.to_coco(len(images)), detections.to_coco(len(images)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation
