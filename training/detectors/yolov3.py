"""YOLOv3 (Redmon and Farhadi 2018)."""

from collections.abc import Sequence
from typing import Annotated

import torch
from msgspec import Meta, field
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.detectors.yolov2 import DARKNET_AUGMENTATION
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import Shapes, k_means_by_level
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_bn_leaky, predictor
from tracklane.training.parts.network import Design, Network, sum_losses
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.parts.yolo_grid import CENTRE, CLASSES, OBJECTNESS, SIDES, YoloGrid
from tracklane.training.settings import MULTI_SCALE, Count, Fraction, Recipe, sgd

_STRIDES = (8, 16, 32)
_PAPER_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_INITIAL_OBJECTNESS_LOGIT = -5


class YoloV3Design(Design, frozen=True, kw_only=True):
    """The architecture of a YOLOv3."""

    anchors: tuple[Shapes, Shapes, Shapes]
    """The anchor shapes at strides 8, 16 and 32."""
    width: Count = 32
    """The channels of the finest head. Each coarser one has twice as many."""
    pairs: Annotated[int, Meta(ge=1, le=8)] = 2
    """How many pairs of a 1x1 and a 3x3 convolution each head has."""
    ignore_iou: Fraction = field(default=0.6, name="good_iou")
    """A prediction that overlaps an object by more than this is not trained as background."""


class _Head(nn.Module):
    """The detection head of one pyramid level.

    `body` feeds both `output`, which predicts, and `onward`, whose features go to the next finer level.
    """

    def __init__(self, channels: int, width: int, pairs: int, biases: Sequence[float], finest: bool) -> None:
        super().__init__()
        narrow, wide = f"{width}@1", f"{2 * width}@3"
        self.body = ConvStack(channels, f"{narrow} {wide} " * (pairs - 1) + narrow, conv_bn_leaky)
        self.output = nn.Sequential(ConvStack(width, wide, conv_bn_leaky), predictor(2 * width, biases))
        self.onward = ConvStack(width, "" if finest else f"{width // 2}@1", conv_bn_leaky)


class YoloV3(Network):
    """A YOLOv2 that predicts on three scales, with a sigmoid for each class."""

    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    PAPER_RECIPE = sgd(
        lr=1e-3,
        batch=8,
        accumulation_steps=8,
        epochs=273,
        lr_drops=(0.8, 0.9),
        augmentation=DARKNET_AUGMENTATION,
    )
    PAPER_SIZE = Size(416, 416)
    design: YoloV3Design

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> YoloV3Design:
        fine, middle, coarse = k_means_by_level(shapes, _STRIDES, 3)
        return YoloV3Design(size=size, anchors=(fine, middle, coarse))

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> YoloV3Design:
        return YoloV3Design(
            backbone=ORIGINAL,
            size=size,
            anchors=_PAPER_ANCHORS,
            width=128,
            pairs=3,
            ignore_iou=0.7,
            scoring=Scoring(min_score=0.005, nms_iou=0.45, max_detections=300),
        )

    def __init__(self, design: YoloV3Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, paper_backbones.darknet53)
        anchor_biases = [0, 0, 0, 0, _INITIAL_OBJECTNESS_LOGIT] + [0] * classes
        self.heads = nn.ModuleList()  # The coarsest comes first.
        top_down_channels = 0
        for level in reversed(range(len(_STRIDES))):
            channels = top_down_channels + self.backbone.channels[level]
            width = design.width * 2**level
            biases = anchor_biases * len(design.anchors[level])
            self.heads.append(_Head(channels, width, design.pairs, biases, finest=level == 0))
            top_down_channels = width // 2

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {head.get_submodule("output.1"): ClassRows(before=CLASSES.start) for head in self.heads}

    def predict(self, images: Tensor) -> YoloGrid:
        outputs: list[Tensor] = []
        top_down = None
        for head, features in zip(self.heads, reversed(self.backbone(images)), strict=True):
            assert isinstance(head, _Head)
            if top_down is not None:
                features = torch.cat([functional.interpolate(top_down, scale_factor=2), features], 1)
            features = head.body(features)
            outputs.insert(0, head.output(features))
            top_down = head.onward(features)
        return YoloGrid(outputs, self.design.anchors, _STRIDES)

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        grid = self.predict(images)
        by_image = (
            image_losses(grid, index, truth, self.design.ignore_iou) for index, truth in enumerate(truths)
        )
        return sum_losses(by_image, len(truths))

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.predict(images)
        return grid.boxes, grid.scores(softmax=False)


def image_losses(grid: YoloGrid, index: int, truth: GroundTruth, ignore_iou: float) -> Losses:
    """Returns the losses of the batch's image at `index`."""
    targets = grid.assign(index, truth, ignore_iou)
    outputs = grid.outputs[index]
    positive = outputs[targets.positives]
    cross_entropy = functional.binary_cross_entropy_with_logits
    # The paper says squared error for the centre. Its code has the gradient of cross-entropy.
    centre_losses = cross_entropy(positive[:, CENTRE], targets.codes[:, CENTRE], reduction="none")
    side_losses = (positive[:, SIDES] - targets.codes[:, SIDES]).square() / 2
    # A small object's box weighs up to twice as much as one that fills the image.
    box_weights = 2 - box_area(truth.boxes[targets.matched]) / truth.image_size.prod()
    return {
        "box": (box_weights[:, None] * (centre_losses + side_losses)).sum(),
        "object": functional.softplus(-positive[:, OBJECTNESS]).sum(),
        "background": functional.softplus(outputs[targets.background, OBJECTNESS]).sum(),
        "class": cross_entropy(positive[:, CLASSES], targets.classes, reduction="sum"),
    }
