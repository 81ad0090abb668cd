"""The matcher and the sampler, which decide what each anchor or proposal is trained to predict."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from tracklane.training.parts.ground_truth import GroundTruth

NEGATIVE, IGNORED = -1, -2
"""The match values of a candidate box that is background, and of one that is left out of the loss.

Any other match is the index of a ground-truth box.
"""
_POSITIVE_REGION_FRACTION = 0.25


class Matcher(NamedTuple):
    """Matches candidate boxes (anchors or proposals) to the ground truth by IoU."""

    positive_iou: float
    """A candidate whose best IoU is at least this is positive."""
    negative_iou: float
    """A candidate whose best IoU is below this is negative. Between the two thresholds it is ignored."""
    low_quality_matches: Literal["none", "ties", "bipartite"] = "none"
    """How an object gets a candidate when none reaches `positive_iou`.

    With `ties`, all candidates that share its best IoU are positive, as in Faster R-CNN. With `bipartite`,
    objects and candidates are paired greedily, as in SSD.
    """
    min_negative_iou: float = 0
    """A candidate whose best IoU is below this is too easy a negative, and is ignored."""

    def __call__(self, candidates: Tensor, truth: GroundTruth) -> Tensor:
        """Assigns each of (N, 4) candidate boxes a ground-truth index, `NEGATIVE` or `IGNORED`. Returns (N,).

        A candidate that would be negative is ignored instead if it lies mostly in a crowd or difficult box.
        """
        matches = self.match_ious(box_iou(truth.boxes, candidates))
        return matches.masked_fill((matches == NEGATIVE) & truth.in_ignored_region(candidates), IGNORED)

    def match_ious(self, ious: Tensor) -> Tensor:
        """Returns (N,) ground-truth indices, `NEGATIVE` or `IGNORED`, from (M objects, N candidates) IoUs."""
        if not ious.numel():
            return torch.full(ious.shape[1:], NEGATIVE, device=ious.device)
        best_iou, best_object = ious.max(0)
        matches = best_object.masked_fill(best_iou < self.positive_iou, IGNORED)
        matches[(self.min_negative_iou <= best_iou) & (best_iou < self.negative_iou)] = NEGATIVE
        if self.low_quality_matches == "ties":
            tied = ((ious == ious.amax(1, keepdim=True)) & (ious > 0)).any(0)
            matches[tied] = best_object[tied]
        elif self.low_quality_matches == "bipartite":
            _match_greedily(ious.clone(), matches)
        return matches


def _match_greedily(ious: Tensor, matches: Tensor) -> None:
    """Greedy bipartite matching: pairs objects with candidates by descending IoU, into `matches`.

    It zeroes `ious` as it goes. Pairs that are each other's best are all taken in one round, which gives the
    same result sooner.
    """
    objects = torch.arange(len(ious), device=ious.device)
    while ious.any():
        best_iou, best_candidate = ious.max(1)
        mutual = (best_iou > 0) & (ious[:, best_candidate].argmax(0) == objects)
        matches[best_candidate[mutual]] = objects[mutual]
        ious[mutual] = 0
        ious[:, best_candidate[mutual]] = 0


def sample_matches(matches: Tensor, count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """Draws up to `count` of (N,) matches at random. Returns the indices of positives and of negatives.

    At most `positive_fraction` of `count` are positive, and negatives make up the rest.
    """

    def draw(mask: Tensor, max_count: int) -> Tensor:
        indices = mask.nonzero()[:, 0]
        return indices[torch.randperm(len(indices), device=indices.device)[:max_count]]

    positives = draw(matches >= 0, int(count * positive_fraction))
    return positives, draw(matches == NEGATIVE, count - len(positives))


class SampledRegions(NamedTuple):
    """The R regions of one image that a head is trained on, with their targets. The first P are positive."""

    boxes: Tensor
    """(R, 4) regions."""
    classes: Tensor
    """(R,) target classes, from 1. Background is 0."""
    target_boxes: Tensor
    """(P, 4) ground-truth boxes of the positives."""


def sample_regions(proposals: Tensor, truth: GroundTruth, matcher: Matcher, count: int) -> SampledRegions:
    """Matches one image's (N, 4) proposals, and samples up to `count`, of which at most a quarter positive.

    The ground-truth boxes are added to the proposals, so that every object has one.
    """
    candidates = torch.cat([proposals, truth.boxes])
    matches = matcher(candidates, truth)
    positives, negatives = sample_matches(matches, count, _POSITIVE_REGION_FRACTION)
    return SampledRegions(
        boxes=candidates[torch.cat([positives, negatives])],
        classes=torch.cat([truth.classes[matches[positives]] + 1, torch.zeros_like(negatives)]),
        target_boxes=truth.boxes[matches[positives]],
    )
