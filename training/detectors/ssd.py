"""The single shot multibox detector, or SSD (Liu et al. 2016). Its paper calls anchors default boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import Shapes, anchor_shapes, k_means_by_level, per_anchor, tile_anchors
from tracklane.training.parts.backbones import ORIGINAL, Stages, open_backbone
from tracklane.training.parts.coders import WEIGHTED_CODER
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_relu, predictor
from tracklane.training.parts.matching import NEGATIVE, Matcher
from tracklane.training.parts.network import Design, Network, sum_losses
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import Augmentation, Count, sgd

VOC_SIZES = (30, 60, 111, 162, 213, 264, 315)
"""The authors' sizes of default boxes for VOC, in pixels. Level n has the sizes from entry n to the next."""
COCO_SIZES = (21, 45, 99, 153, 207, 261, 315)
"""The authors' sizes of default boxes for COCO, laid out as `VOC_SIZES` is."""
_PAPER_BOXES_PER_CELL = (4, 6, 6, 6, 4, 4)
_PAPER_ASPECT_RATIOS = (2, 1 / 2, 3, 1 / 3)
_DEFAULT_STRIDES = (8, 16, 32, 64)
_MATCHER = Matcher(positive_iou=0.5, negative_iou=0.5, low_quality_matches="bipartite")
_NEGATIVES_PER_POSITIVE = 3
_TOP_K_PER_CLASS = 400


class SsdDesign(Design, frozen=True, kw_only=True):
    """The architecture of an SSD."""

    extras: tuple[str, ...] = ("128@1 256@3/2", "128@1 256@3/2")
    """The layers that lead to each feature map after the backbone's two, in `ConvStack`'s notation."""
    steps: tuple[Count, ...] = _DEFAULT_STRIDES
    """The distance between anchors on each level, in pixels."""
    anchors: tuple[Shapes, ...]
    """The anchor shapes of each level."""


def default_boxes(sizes: Sequence[float]) -> tuple[Shapes, ...]:
    """Returns the paper's anchor shapes for each level: two squares, and two or four oblongs."""
    by_level = []
    for level, count in enumerate(_PAPER_BOXES_PER_CELL):
        min_size, max_size = sizes[level], sizes[level + 1]
        squares = anchor_shapes([min_size, math.sqrt(min_size * max_size)], ratios=[1])
        by_level.append(squares + anchor_shapes([min_size], _PAPER_ASPECT_RATIOS[: count - 2]))
    return tuple(by_level)


class Ssd(Network):
    """A detector whose convolutions on ever coarser feature maps classify and refine anchors in one pass."""

    FIT = "stretch"
    PAPER_RECIPE = sgd(
        lr=1e-3,
        batch=16,
        accumulation_steps=2,
        epochs=232,
        lr_drops=(2 / 3, 5 / 6),
        augmentation=Augmentation(
            colour="ssd", zoom_out=4, min_crop=0.3, crop_overlaps=(0, 0.1, 0.3, 0.5, 0.7, 0.9)
        ),
    )
    PAPER_SIZE = Size(300, 300)
    design: SsdDesign

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> SsdDesign:
        return SsdDesign(size=size, anchors=k_means_by_level(shapes, _DEFAULT_STRIDES, 4))

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> SsdDesign:
        if size != cls.PAPER_SIZE:
            raise ValueError(f"the default boxes of the paper's SSD are made for {cls.PAPER_SIZE}")
        return SsdDesign(
            backbone=ORIGINAL,
            size=size,
            extras=("256@1 512@3/2", "128@1 256@3/2", "128@1 256@3v", "128@1 256@3v"),
            steps=(8, 16, 32, 64, 100, 300),
            anchors=default_boxes(VOC_SIZES if classes <= 20 else COCO_SIZES),
            scoring=Scoring(min_score=0.01, nms_iou=0.45, max_detections=200),
        )

    def __init__(self, design: SsdDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, (8, 16), pretrained, paper_backbones.dilated_vgg16)
        channels = list(self.backbone.channels)
        self.extras = Stages()
        for layers in design.extras:
            extra = ConvStack(channels[-1], layers, conv_relu)
            self.extras.append(extra)
            channels.append(extra.out_channels)
        self.first_scale = nn.Parameter(torch.full((channels[0],), 20.0))

        def predictors(values_per_anchor: int) -> nn.ModuleList:
            return nn.ModuleList(
                predictor(width, biases=[0] * (values_per_anchor * len(shapes)), size=3)
                for width, shapes in zip(channels, design.anchors, strict=True)
            )

        self.logits = predictors(classes + 1)
        self.deltas = predictors(4)

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return dict.fromkeys(self.logits, ClassRows(before=1))

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (N, 4) anchors, (batch, N, 1 + K) logits, background first, and (batch, N, 4) deltas."""
        finest, second = self.backbone(images)
        # The finest map's features are of another scale than the deeper ones', so they are L2-normalised.
        finest = functional.normalize(finest) * self.first_scale[:, None, None]
        maps = [finest, second, *self.extras(second)]
        anchors = [
            tile_anchors(shapes, features, step)
            for features, shapes, step in zip(maps, self.design.anchors, self.design.steps, strict=True)
        ]
        logits = [per_anchor(self.logits[n](features), self.classes + 1) for n, features in enumerate(maps)]
        deltas = [per_anchor(self.deltas[n](features), 4) for n, features in enumerate(maps)]
        return torch.cat(anchors), torch.cat(logits, 1), torch.cat(deltas, 1)

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        """Returns the multibox loss, in which only each image's hardest negatives take part."""
        anchors, all_logits, all_deltas = self.predict(images)
        all_matches = [_MATCHER(anchors, truth) for truth in truths]

        def image_losses(logits: Tensor, deltas: Tensor, matches: Tensor, truth: GroundTruth) -> Losses:
            positive = matches >= 0
            matched = matches[positive]
            class_losses = -logits.log_softmax(1)
            negative_losses = class_losses[matches == NEGATIVE, 0]
            hard_count = min(_NEGATIVES_PER_POSITIVE * len(matched), len(negative_losses))
            hard_negative_losses = negative_losses.topk(hard_count).values
            positive_losses = class_losses[positive, truth.classes[matched] + 1]
            targets = WEIGHTED_CODER.encode(truth.boxes[matched], anchors[positive])
            return {
                "class": positive_losses.sum() + hard_negative_losses.sum(),
                "box": functional.smooth_l1_loss(deltas[positive], targets, reduction="sum"),
            }

        num_positives = int((torch.stack(all_matches) >= 0).sum())
        by_image = map(image_losses, all_logits, all_deltas, all_matches, truths)
        return sum_losses(by_image, max(1, num_positives))

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        anchors, logits, deltas = self.predict(images)
        scores = logits.softmax(2)[..., 1:]
        lowest_kept = scores.topk(min(_TOP_K_PER_CLASS, len(anchors)), 1).values[:, -1:]
        return WEIGHTED_CODER.decode(deltas, anchors), scores * (scores >= lowest_kept)
