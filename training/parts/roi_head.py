"""Fast R-CNN's head, which Faster R-CNN and FPN keep."""

from collections.abc import Sequence
from typing import Annotated

import torch
from msgspec import Meta, field
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.parts.coders import WEIGHTED_CODER
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import fully_connected
from tracklane.training.parts.matching import Matcher, sample_regions
from tracklane.training.parts.network import Design
from tracklane.training.parts.roi_pooling import POOLED_SIDE, RoiPooler
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import Count, Fraction


class RoiHeadDesign(Design, frozen=True, kw_only=True):
    """The architecture of a detector that ends in a `RoiHead`."""

    head_width: Count = 256
    """The width of the two fully connected layers."""
    dropout: Fraction = 0
    samples: Annotated[int, Meta(ge=0, le=4)] = 1
    """RoIAlign's number of samples along each side of a bin. 0 selects RoI max-pooling."""
    regions: Count = 96
    """The number of proposals in each image that the head is trained on."""
    min_background_iou: Fraction = field(default=0, name="least_background_iou")
    """A proposal that overlaps every object by less than this is too easy a negative to train on."""


class RoiHead(nn.Module):
    """Pools each proposal's features, and predicts its class and a refined box for each class."""

    def __init__(self, design: RoiHeadDesign, channels: int, classes: int, pooler: RoiPooler) -> None:
        super().__init__()
        self._regions_per_image = design.regions
        self._matcher = Matcher(
            positive_iou=0.5, negative_iou=0.5, min_negative_iou=design.min_background_iou
        )
        self.pooler = pooler
        self.hidden = fully_connected(channels * POOLED_SIDE**2, design.head_width, design.dropout)
        self.logits = nn.Linear(design.head_width, classes + 1)
        self.deltas = nn.Linear(design.head_width, 4 * (classes + 1))
        for layer, std in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {self.logits: ClassRows(before=1), self.deltas: ClassRows(before=1, width=4)}

    def forward(self, maps: Sequence[Tensor], regions: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns (all regions, 1 + K) logits and (all regions, 1 + K, 4) deltas. Background comes first."""
        features = self.hidden(self.pooler(maps, regions))
        return self.logits(features).float(), self.deltas(features).float().unflatten(1, (-1, 4))

    def losses(
        self, maps: Sequence[Tensor], proposals: Sequence[Tensor], truths: Sequence[GroundTruth]
    ) -> Losses:
        """Returns the classification and box losses on a sample of each image's (N, 4) proposals."""
        sampled = [
            sample_regions(boxes, truth, self._matcher, self._regions_per_image)
            for boxes, truth in zip(proposals, truths, strict=True)
        ]
        logits, deltas = self(maps, [regions.boxes for regions in sampled])
        boxes = torch.cat([regions.boxes for regions in sampled])
        classes = torch.cat([regions.classes for regions in sampled])
        target_boxes = torch.cat([regions.target_boxes for regions in sampled])
        positive = classes > 0
        targets = WEIGHTED_CODER.encode(target_boxes, boxes[positive])
        class_loss = functional.cross_entropy(logits, classes, reduction="sum")
        box_loss = functional.smooth_l1_loss(deltas[positive, classes[positive]], targets, reduction="sum")
        count = max(1, len(classes))
        return {"class": class_loss / count, "box": box_loss / count}

    def detect(self, maps: Sequence[Tensor], proposals: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (batch, N, K, 4) boxes and (batch, N, K) scores for (batch, N, 4) proposals.

        Proposals outside the (batch, N) mask `valid` are padding, and score 0.
        """
        logits, deltas = self(maps, proposals)
        logits = logits.unflatten(0, proposals.shape[:2])
        deltas = deltas.unflatten(0, proposals.shape[:2])
        boxes = WEIGHTED_CODER.decode(deltas[:, :, 1:], proposals[:, :, None])
        return boxes, logits.softmax(2)[..., 1:] * valid[..., None]
