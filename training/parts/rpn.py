"""The region proposal network: on each level, whether each anchor holds an object, and a better box."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.parts import selection
from tracklane.training.parts.anchors import Shapes, per_anchor, tile
from tracklane.training.parts.coders import PLAIN
from tracklane.training.parts.layers import Stack, predictor, relu
from tracklane.training.parts.matching import IGNORED, Matcher, sample
from tracklane.training.parts.network import Losses, summed
from tracklane.training.parts.roi_head import HeadDesign
from tracklane.training.parts.selection import DROPPED
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Count

_MATCHER, _SAMPLED, _OVERLAP = Matcher(0.7, 0.3, "ties"), 256, 0.7


class RpnDesign(HeadDesign, frozen=True, kw_only=True):
    anchors: tuple[Shapes, ...]
    """By level, as many on each."""
    rpn_width: Count = 128
    inside_only: bool = False
    """Anchors that cross the picture's border are not trained."""
    least_side: Annotated[float, Meta(gt=0)] = 1
    training_proposals: tuple[Count, Count] = (600, 300)
    """The most on each level before suppression, and in all after it."""
    proposals: tuple[Count, Count] = (600, 100)


class Level(NamedTuple):
    anchors: Tensor
    """(N, 4)."""
    logits: Tensor
    """(batch, N, 2): background and object."""
    deltas: Tensor
    """(batch, N, 4)."""


class Rpn(nn.Module):
    def __init__(self, design: RpnDesign, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self._design, self._strides = design, strides
        self.hidden = Stack(channels, f"{design.rpn_width}@3", relu)
        self.logits = predictor(design.rpn_width, [0, 0] * len(design.anchors[0]))
        self.deltas = predictor(design.rpn_width, [0, 0, 0, 0] * len(design.anchors[0]))

    def forward(self, maps: Sequence[Tensor]) -> list[Level]:
        levels = zip(map(self.hidden, maps), self._design.anchors, self._strides, strict=True)
        return [
            Level(
                tile(shapes, each, stride), per_anchor(self.logits(each), 2), per_anchor(self.deltas(each), 4)
            )
            for each, shapes, stride in levels
        ]

    def losses(self, levels: Sequence[Level], truths: Sequence[Truth]) -> Losses:
        anchors, logits, deltas = (torch.cat(parts, -2) for parts in zip(*levels, strict=True))

        def of_picture(logits: Tensor, deltas: Tensor, truth: Truth) -> Losses:
            matches = torch.full_like(anchors[:, 0], IGNORED, dtype=torch.long)
            inside = ((anchors[:, :2] >= 0) & (anchors[:, 2:] <= truth.extent)).all(1)
            used = inside | (not self._design.inside_only)
            matches[used] = _MATCHER(anchors[used], truth)
            positives, negatives = sample(matches, _SAMPLED, 0.5)
            chosen = torch.cat([positives, negatives])
            wanted = PLAIN.encode(truth.boxes[matches[positives]], anchors[positives])
            is_object = (matches[chosen] >= 0).long()
            return {
                "proposal score": functional.cross_entropy(logits[chosen], is_object, reduction="sum"),
                "proposal box": functional.smooth_l1_loss(
                    deltas[positives], wanted, reduction="sum", beta=1 / 9
                ),
            }

        return summed(map(of_picture, logits, deltas, truths), _SAMPLED * len(truths))

    @torch.no_grad()
    def propose(self, levels: Sequence[Level], height: int, width: int) -> tuple[Tensor, Tensor]:
        """(batch, N, 4) boxes, the best first, and which of them are real and do not only fill a place."""
        before, after = self._design.training_proposals if self.training else self._design.proposals
        all_boxes, all_scores = [], []
        for anchors, logits, deltas in levels:
            boxes = PLAIN.decode(deltas, anchors).clamp(min=0)
            limits = [torch.full_like(anchors[:1, 0], side) for side in (width, height, width, height)]
            boxes = torch.minimum(boxes, torch.cat(limits))
            small = (boxes[..., 2:] - boxes[..., :2]).amin(2) < self._design.least_side
            scores, rows = selection.best(
                (logits[..., 1] - logits[..., 0]).masked_fill(small, DROPPED), before
            )
            all_boxes.append(selection.take(boxes, rows))
            all_scores.append(scores.masked_fill(~selection.survivors(all_boxes[-1], _OVERLAP), DROPPED))
        scores, rows = selection.best(torch.cat(all_scores, 1), after)
        return selection.take(torch.cat(all_boxes, 1), rows), scores > DROPPED
