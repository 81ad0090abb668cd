"""Decides which of a camera's detections are rejected, and why: by mask, class, size or score."""

import enum
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats, to_centred
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Thresholds
from tracklane.pipeline.analytics import masks
from tracklane.pipeline.analytics.edges import reach_edges
from tracklane.pipeline.analytics.geometry import Outlines
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.shapes import Polygon
from tracklane.pipeline.domain.tuning import limit_for
from tracklane.pipeline.tracking.classes import leaders_of, vote_weight

_EDGE_MARGIN = 0.005
"""A box within this share of the picture from its top or bottom is cut off, so its true height is unknown."""
_JUST_ABOVE = 1e-6


class Reason(enum.IntEnum):
    """Why a detection cannot start a track. Where several apply, the highest is given."""

    NONE = 0
    # The tracker still gets these, since they may continue a track or vote on its label.
    WEAK = 1
    """Its score is below the model's own threshold, and no `min_score` applies."""
    DUPLICATE = 2
    """Its object is also detected under a class that gets more votes. The tracker merges those."""
    CLASS = 3
    """Its class was not asked for."""
    CUT_OFF = 4
    """What the picture shows of it is below `min_size`, but the rest lies beyond the edge."""
    # These are discarded.
    MIN_SCORE = 5
    MIN_SIZE = 6
    MAX_SIZE = 7
    MASK = 8


_WORDS = {
    Reason.NONE: "",
    Reason.WEAK: "its score is below the {confident:g} from which this model starts a track",
    Reason.CLASS: "its class is not among `classes`",
    Reason.CUT_OFF: "the edge cuts its height to {height:.3f}, below the min_size of {min_size:g}",
    Reason.MIN_SCORE: "its score is below the min_score of {min_score:g}",
    Reason.MIN_SIZE: "its height of {height:.3f} is below the min_size of {min_size:g}",
    Reason.MAX_SIZE: "its height of {height:.3f} is above the max_size of {max_size:g}",
    Reason.MASK: "it stands in a mask, or is nearly covered by one",
}


class Limits(NamedTuple):
    """The limits on one class. A `min_score` of NaN leaves the threshold to the model."""

    min_score: float
    min_size: float
    max_size: float


class Verdicts(NamedTuple):
    """What a `DetectionFilter` decided about N detections, as (N,) arrays."""

    reasons: NDArray[np.int8]
    """Each is a `Reason`."""
    judged_as: NDArray[np.intp]
    """The row that each reason is about: the detection's own, or that of its object under another class."""
    confident: Floats
    """The score from which each detection may start a track."""


class DetectionFilter:
    """Applies a camera's `min_score`, `min_size`, `max_size` and masks to its detections and its tracks."""

    def __init__(self, options: CameraOptions, ignore: Mapping[str, Polygon]) -> None:
        self._limits = options.min_score, options.min_size, options.max_size
        self._limits_by_label: dict[str, Limits] = {}
        self._masks = Outlines.of([reach_edges(points) for points in ignore.values()])
        self._centre = options.anchor == "centre"
        self.has_masks = bool(ignore)
        self.is_active = self.has_masks or any(limit is not None for limit in self._limits)
        """False if it would reject nothing that the tracker does not, so that callers can skip it."""
        settings = msgspec.json.encode([self._limits, self._centre, sorted(ignore.values())], order="sorted")
        self.checksum = zlib.crc32(settings) if self.is_active else 0
        """Tells this filter from one with other settings."""

    def limits_of(self, label: str) -> Limits:
        """Returns the limits on a class."""
        if label not in self._limits_by_label:
            min_score, min_size, max_size = self._limits
            self._limits_by_label[label] = Limits(
                min_score=limit_for(min_score, label, math.nan),
                min_size=limit_for(min_size, label, 0.0),
                max_size=limit_for(max_size, label, math.inf),
            )
        return self._limits_by_label[label]

    def judge(self, detections: Detections, thresholds: Thresholds, classes: Sequence[str]) -> Verdicts:
        """Gives each detection its `Reason`. `classes` are those that were asked for, or empty for all.

        An object that is detected under several classes is judged by the strongest that was asked for. If
        that is rejected, so are the others, or they would bring the object back.
        """
        labels, scores, boxes = detections.labels.tolist(), detections.scores, to_centred(detections.boxes)
        wanted = np.isin(detections.labels, classes) if classes else np.ones(len(detections), bool)
        limits = self._table_of(labels)
        confident = np.where(wanted, np.fmin(limits[:, 0], thresholds.confident), thresholds.confident)

        reasons = _breaches(limits, scores, boxes)
        reasons[(reasons == Reason.NONE) & (scores < confident)] = Reason.WEAK
        reasons[~wanted] = Reason.CLASS
        reasons[self.is_masked(boxes)] = Reason.MASK

        judged_as = np.arange(len(detections))
        if (reasons >= Reason.CUT_OFF).any():
            strongest = _best_of_each_object(detections, thresholds, classes, ranks=wanted + scores)
            follows = (reasons[strongest] >= Reason.CUT_OFF) & (reasons < Reason.MIN_SCORE)
            judged_as[follows] = strongest[follows]
            reasons = reasons[judged_as]
            cut_off = reasons == Reason.CUT_OFF
            confident[cut_off] = np.maximum(confident, scores + _JUST_ABOVE)[cut_off]
        return Verdicts(reasons, judged_as, confident)

    def explain(
        self, detections: Detections, thresholds: Thresholds, classes: Sequence[str]
    ) -> list[tuple[Reason, str]]:
        """Returns each detection's reason, also in words. Unlike `judge`, it marks the duplicates too."""
        reasons, judged_as, _ = self.judge(detections, thresholds, classes)
        labels = detections.labels.tolist()
        votes = detections.scores * [vote_weight(label, classes) for label in labels]
        winners = _best_of_each_object(detections, thresholds, classes, votes * (reasons < Reason.MIN_SCORE))
        explained = []
        for row, (reason, winner) in enumerate(zip(map(Reason, reasons), winners, strict=True)):
            if reason <= Reason.WEAK and winner != row:
                explained.append((Reason.DUPLICATE, f"it is the same object as the {labels[winner]}"))
                continue
            subject = judged_as[row]
            _, top, _, bottom = detections.boxes[subject]
            min_score, min_size, max_size = self.limits_of(labels[subject])
            words = _WORDS[reason].format(
                height=bottom - top,
                confident=thresholds.confident,
                min_score=min_score,
                min_size=min_size,
                max_size=max_size,
            )
            explained.append((reason, words if subject == row else f"as a {labels[subject]}, {words}"))
        return explained

    def apply(
        self, detections: Detections, thresholds: Thresholds, classes: Sequence[str]
    ) -> tuple[Detections, Floats | None]:
        """Returns the detections for the tracker, and the `confident` argument of `Tracker.update`."""
        if not self.is_active:
            return detections, None
        verdicts = self.judge(detections, thresholds, classes)
        kept = verdicts.reasons < Reason.MIN_SCORE
        return detections[kept], verdicts.confident[kept]

    def may_report(self, labels: Sequence[str], scores: Floats, boxes: Floats) -> NDArray[np.bool_]:
        """Returns which of N tracks, with (N, 4) centred boxes, are within their limits and not masked.

        A track can fail where its detections passed: it has moved since, or they were of another class.
        """
        return (_breaches(self._table_of(labels), scores, boxes) < Reason.MIN_SCORE) & ~self.is_masked(boxes)

    def is_masked(self, boxes: Floats) -> NDArray[np.bool_]:
        """Returns which of (N, 4) centred boxes stand in a mask, or are nearly covered by the masks."""
        return masks.depths(*self._masks, boxes, self._centre) >= masks.MASKED

    def is_deep_in_mask(self, boxes: Floats) -> NDArray[np.bool_]:
        """Returns which of (N, 4) centred boxes are masked, and not merely passing a small mask."""
        return masks.depths(*self._masks, boxes, self._centre) >= masks.DEEP

    def _table_of(self, labels: Sequence[str]) -> Floats:
        """Returns the `Limits` of each label, as the rows of an (N, 3) array."""
        return np.array([self.limits_of(label) for label in labels], np.float64).reshape(-1, 3)


def _best_of_each_object(
    detections: Detections, thresholds: Thresholds, classes: Sequence[str], ranks: Floats
) -> NDArray[np.intp]:
    """Returns, for each detection, the row with the highest of (N,) `ranks` among those of its object."""
    objects = leaders_of(detections, thresholds.nms_iou, classes).tolist()
    best: dict[int, int] = {}
    for row in np.argsort(-ranks, kind="stable").tolist():
        best.setdefault(objects[row], row)
    return np.array([best[each] for each in objects], np.intp)


def _breaches(limits: Floats, scores: Floats, boxes: Floats) -> NDArray[np.int8]:
    """Returns the `Reason` for each of (N, 4) centred boxes, by its row of the (N, 3) `limits` alone."""
    min_score, min_size, max_size = limits.T
    top = np.maximum(boxes[:, 1] - boxes[:, 3] / 2, 0)
    bottom = np.minimum(boxes[:, 1] + boxes[:, 3] / 2, 1)
    too_small = bottom - top < min_size
    cut_off = (top < _EDGE_MARGIN) | (bottom > 1 - _EDGE_MARGIN)

    reasons = np.zeros(len(scores), np.int8)
    reasons[too_small & cut_off] = Reason.CUT_OFF
    reasons[scores < min_score] = Reason.MIN_SCORE
    reasons[too_small & ~cut_off] = Reason.MIN_SIZE
    reasons[bottom - top > max_size] = Reason.MAX_SIZE
    return reasons
