"""Fast R-CNN's head, which Faster R-CNN and FPN keep: a class and a better box for each region."""

from collections.abc import Sequence
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.parts.coders import WEIGHTED
from tracklane.training.parts.layers import fully_connected
from tracklane.training.parts.matching import Matcher, sample_regions
from tracklane.training.parts.network import Design, Losses
from tracklane.training.parts.pooling import SIDE, Pooling
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Count, Fraction


class HeadDesign(Design, frozen=True, kw_only=True):
    head_width: Count = 256
    dropout: Fraction = 0
    samples: Annotated[int, Meta(ge=0, le=4)] = 1
    """RoIAlign's for each side of a bin. 0 is RoI max-pooling."""
    regions: Count = 96
    """That are trained on in each picture."""
    least_background_iou: Fraction = 0


class RoiHead(nn.Module):
    def __init__(self, design: HeadDesign, channels: int, classes: int, pooling: Pooling) -> None:
        super().__init__()
        self._regions, self._matcher = design.regions, Matcher(0.5, 0.5, floor=design.least_background_iou)
        self.pooling = pooling
        self.hidden = fully_connected(channels * SIDE * SIDE, design.head_width, design.dropout)
        self.logits = nn.Linear(design.head_width, classes + 1)
        self.deltas = nn.Linear(design.head_width, 4 * (classes + 1))
        for layer, spread in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)

    def forward(self, maps: Sequence[Tensor], regions: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(all regions, 1 + classes) logits, and (all regions, 1 + classes, 4) deltas."""
        features = self.hidden(self.pooling(maps, regions))
        return self.logits(features).float(), self.deltas(features).float().unflatten(1, (-1, 4))

    def losses(self, maps: Sequence[Tensor], proposals: Sequence[Tensor], truths: Sequence[Truth]) -> Losses:
        pairs = zip(proposals, truths, strict=True)
        sampled = [sample_regions(*pair, self._matcher, self._regions) for pair in pairs]
        logits, deltas = self(maps, [each.boxes for each in sampled])
        boxes, classes, objects = map(torch.cat, zip(*sampled, strict=True))
        positive, count = classes > 0, max(1, len(classes))
        wanted = WEIGHTED.encode(objects, boxes[positive])
        return {
            "class": functional.cross_entropy(logits, classes, reduction="sum") / count,
            "box": functional.smooth_l1_loss(deltas[positive, classes[positive]], wanted, reduction="sum")
            / count,
        }

    def detect(self, maps: Sequence[Tensor], proposals: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """For (batch, N, 4) proposals, of which those that are not `real` only fill a place."""
        logits, deltas = (each.unflatten(0, proposals.shape[:2]) for each in self(maps, proposals))
        boxes = WEIGHTED.decode(deltas[:, :, 1:], proposals[:, :, None])
        return boxes, logits.softmax(2)[..., 1:] * real[..., None]
