"""YOLOv3 (Redmon and Farhadi 2018): YOLOv2 on three scales, with a sigmoid for each class."""

from collections.abc import Sequence
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.detectors.yolov2 import DARKNET_AUGMENTATION
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import Shapes, k_means_by_level
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.grid import Grid
from tracklane.training.parts.layers import Stack, normalised_leaky, predictor
from tracklane.training.parts.network import Design, Losses, Network, summed
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import MULTI_SCALE, Count, Fraction, Recipe, sgd

_STRIDES = (8, 16, 32)
_PAPER_PRIORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)


class YoloV3Design(Design, frozen=True, kw_only=True):
    anchors: tuple[Shapes, Shapes, Shapes]
    width: Count = 32
    """Of the finest head. Each coarser one has twice as much."""
    pairs: Annotated[int, Meta(ge=1, le=8)] = 2
    """Of a 1x1 and a 3x3 convolution in each head."""
    good_iou: Fraction = 0.6


class _Head(nn.Module):
    def __init__(
        self, channels: int, width: int, pairs: int, biases: Sequence[float], hands_on: bool
    ) -> None:
        super().__init__()
        self.body = Stack(
            channels, (pairs - 1) * f"{width}@1 {2 * width}@3 " + f"{width}@1", normalised_leaky
        )
        self.output = nn.Sequential(
            Stack(width, f"{2 * width}@3", normalised_leaky), predictor(2 * width, biases)
        )
        self.onward = Stack(width, f"{width // 2}@1" if hands_on else "", normalised_leaky)


class YoloV3(Network):
    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    PAPER_RECIPE = sgd(
        rate=1e-3, batch=8, passes=8, epochs=273, drops=(0.8, 0.9), augmentation=DARKNET_AUGMENTATION
    )
    PAPER_SIZE = Size(416, 416)
    design: YoloV3Design

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> YoloV3Design:
        fine, middle, coarse = k_means_by_level(shapes, _STRIDES, 3)
        return YoloV3Design(size=size, anchors=(fine, middle, coarse))

    @classmethod
    def paper(cls, size: Size, classes: int) -> YoloV3Design:
        return YoloV3Design(
            backbone=ORIGINAL,
            size=size,
            anchors=_PAPER_PRIORS,
            width=128,
            pairs=3,
            good_iou=0.7,
            scoring=Scoring(0.005, 0.45, 300),
        )

    def __init__(self, design: YoloV3Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, originals.darknet53)
        self.heads, handed = nn.ModuleList(), 0
        for level in (2, 1, 0):
            biases = ([0, 0, 0, 0, -5] + [0] * classes) * len(design.anchors[level])
            channels, width = handed + self.backbone.channels[level], design.width << level
            self.heads.append(_Head(channels, width, design.pairs, biases, hands_on=level > 0))
            handed = width // 2

    def predict(self, pictures: Tensor) -> Grid:
        outputs: list[Tensor] = []
        handed = None
        for head, features in zip(self.heads, reversed(self.backbone(pictures)), strict=True):
            assert isinstance(head, _Head)
            if handed is not None:
                features = torch.cat([functional.interpolate(handed, scale_factor=2), features], 1)
            features = head.body(features)
            outputs.insert(0, head.output(features))
            handed = head.onward(features)
        return Grid(outputs, self.design.anchors, _STRIDES)

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        grid = self.predict(pictures)
        return summed(
            (loss(grid, n, truth, self.design.good_iou) for n, truth in enumerate(truths)), len(truths)
        )

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.predict(pictures)
        return grid.boxes, grid.scores(exclusive=False)


def loss(grid: Grid, picture: int, truth: Truth, good_iou: float) -> Losses:
    """The paper says squared error for the centre. Its code has the gradient of cross-entropy."""
    slots, objects, wanted, classes, background = grid.assign(picture, truth, good_iou)
    outputs, entropy = grid.outputs[picture], functional.binary_cross_entropy_with_logits
    centres = entropy(outputs[slots, :2], wanted[:, :2], reduction="none")
    sides = (outputs[slots, 2:4] - wanted[:, 2:]).square() / 2
    smallness = 2 - box_area(truth.boxes[objects]) / truth.extent.prod()
    return {
        "box": (smallness[:, None] * (centres + sides)).sum(),
        "object": functional.softplus(-outputs[slots, 4]).sum(),
        "background": functional.softplus(outputs[background, 4]).sum(),
        "class": entropy(outputs[slots, 5:], classes, reduction="sum"),
    }
