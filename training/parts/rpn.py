"""The region proposal network (RPN) of Faster R-CNN and FPN."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta, field
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.parts.anchors import Shapes, per_anchor, tile_anchors
from tracklane.training.parts.coders import UNWEIGHTED_CODER
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_relu, predictor
from tracklane.training.parts.matching import IGNORED, Matcher, sample_matches
from tracklane.training.parts.network import sum_losses
from tracklane.training.parts.roi_head import RoiHeadDesign
from tracklane.training.parts.selection import PADDING_SCORE, gather_rows, nms_mask, top_k
from tracklane.training.parts.trainable import Losses
from tracklane.training.settings import Count

_MATCHER = Matcher(positive_iou=0.7, negative_iou=0.3, low_quality_matches="ties")
_ANCHORS_PER_IMAGE = 256
"""The number of anchors that are sampled for the loss."""
_POSITIVE_FRACTION = 0.5
_NMS_IOU = 0.7


class RpnDesign(RoiHeadDesign, frozen=True, kw_only=True):
    """The architecture of a two-stage detector: an RPN, then a `RoiHead`."""

    anchors: tuple[Shapes, ...]
    """The anchor shapes of each level. All levels have the same number."""
    rpn_width: Count = 128
    """The channels of the RPN's hidden convolution."""
    inside_only: bool = False
    """Whether anchors that cross the image's border are left out of the loss."""
    min_proposal_side: Annotated[float, Meta(gt=0)] = field(default=1, name="least_side")
    """A proposal with a side of fewer pixels than this is dropped."""
    training_proposals: tuple[Count, Count] = (600, 300)
    """How many proposals are kept in training: on each level before NMS, and in all after it."""
    proposals: tuple[Count, Count] = (600, 100)
    """How many proposals are kept in inference: on each level before NMS, and in all after it."""


class RpnLevel(NamedTuple):
    """The RPN's predictions on one feature map, which has N anchors."""

    anchors: Tensor
    """(N, 4) boxes."""
    logits: Tensor
    """(batch, N, 2) logits of background and object."""
    deltas: Tensor
    """(batch, N, 4) deltas from each anchor to its proposal."""


class Rpn(nn.Module):
    """Predicts for each anchor whether it holds an object, and a refined box. Levels share its weights."""

    def __init__(self, design: RpnDesign, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self._design = design
        self._strides = strides
        anchors_per_cell = len(design.anchors[0])
        self.hidden = ConvStack(channels, f"{design.rpn_width}@3", conv_relu)
        self.logits = predictor(design.rpn_width, [0, 0] * anchors_per_cell)
        self.deltas = predictor(design.rpn_width, [0, 0, 0, 0] * anchors_per_cell)

    def forward(self, maps: Sequence[Tensor]) -> list[RpnLevel]:
        levels = []
        for features, shapes, stride in zip(maps, self._design.anchors, self._strides, strict=True):
            hidden = self.hidden(features)
            anchors = tile_anchors(shapes, hidden, stride)
            logits = per_anchor(self.logits(hidden), 2)
            deltas = per_anchor(self.deltas(hidden), 4)
            levels.append(RpnLevel(anchors, logits, deltas))
        return levels

    def losses(self, levels: Sequence[RpnLevel], truths: Sequence[GroundTruth]) -> Losses:
        """Returns the objectness and box losses on a sample of each image's anchors."""
        anchors = torch.cat([level.anchors for level in levels])
        all_logits = torch.cat([level.logits for level in levels], 1)
        all_deltas = torch.cat([level.deltas for level in levels], 1)

        def image_losses(logits: Tensor, deltas: Tensor, truth: GroundTruth) -> Losses:
            matches = self._match(anchors, truth)
            positives, negatives = sample_matches(matches, _ANCHORS_PER_IMAGE, _POSITIVE_FRACTION)
            sampled = torch.cat([positives, negatives])
            targets = UNWEIGHTED_CODER.encode(truth.boxes[matches[positives]], anchors[positives])
            is_object = (matches[sampled] >= 0).long()
            score_loss = functional.cross_entropy(logits[sampled], is_object, reduction="sum")
            box_loss = functional.smooth_l1_loss(deltas[positives], targets, reduction="sum", beta=1 / 9)
            return {"proposal score": score_loss, "proposal box": box_loss}

        return sum_losses(map(image_losses, all_logits, all_deltas, truths), _ANCHORS_PER_IMAGE * len(truths))

    @torch.no_grad()
    def propose(self, levels: Sequence[RpnLevel], height: int, width: int) -> tuple[Tensor, Tensor]:
        """Returns (batch, N, 4) proposals, best first, and a (batch, N) mask of those that are not padding.

        They are clipped to an input of this height and width.
        """
        pre_nms, post_nms = self._design.training_proposals if self.training else self._design.proposals
        all_boxes, all_scores = [], []
        for anchors, logits, deltas in levels:
            boxes = UNWEIGHTED_CODER.decode(deltas, anchors).clamp(min=0)
            limits = [torch.full_like(anchors[:1, 0], side) for side in (width, height, width, height)]
            boxes = torch.minimum(boxes, torch.cat(limits))
            too_small = (boxes[..., 2:] - boxes[..., :2]).amin(2) < self._design.min_proposal_side
            objectness = (logits[..., 1] - logits[..., 0]).masked_fill(too_small, PADDING_SCORE)
            scores, rows = top_k(objectness, pre_nms)
            boxes = gather_rows(boxes, rows)
            all_boxes.append(boxes)
            all_scores.append(scores.masked_fill(~nms_mask(boxes, _NMS_IOU), PADDING_SCORE))
        scores, rows = top_k(torch.cat(all_scores, 1), post_nms)
        return gather_rows(torch.cat(all_boxes, 1), rows), scores > PADDING_SCORE

    def _match(self, anchors: Tensor, truth: GroundTruth) -> Tensor:
        """Assigns each of an image's (N, 4) anchors a ground-truth index, `NEGATIVE` or `IGNORED`, as (N,).

        With `inside_only`, anchors that cross the image's border are ignored.
        """
        if not self._design.inside_only:
            return _MATCHER(anchors, truth)
        inside = ((anchors[:, :2] >= 0) & (anchors[:, 2:] <= truth.image_size)).all(1)
        matches = torch.full_like(anchors[:, 0], IGNORED, dtype=torch.long)
        matches[inside] = _MATCHER(anchors[inside], truth)
        return matches
