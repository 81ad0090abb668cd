"""YOLOv2 (Redmon and Farhadi 2017). Its paper calls anchors priors."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from msgspec import Meta, field
from torch import Tensor, distributed, nn
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import Shapes, choose_grid_stride, k_means
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_bn_leaky, predictor
from tracklane.training.parts.network import GridDesign, Network, sum_losses
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.parts.yolo_grid import CENTRE, CLASSES, OBJECTNESS, SIDES, YoloGrid, reorg
from tracklane.training.settings import MULTI_SCALE, Augmentation, Count, Recipe, sgd

_VOC_ANCHORS = (
    (1.3221, 1.73145),
    (3.19275, 4.00944),
    (5.05587, 8.09892),
    (9.47112, 4.84053),
    (11.2364, 10.0071),
)
"""The authors' anchors for VOC: widths and heights in cells of 32 pixels."""
_COCO_ANCHORS = (
    (0.57273, 0.677385),
    (1.87446, 2.06253),
    (3.33843, 5.47434),
    (7.88282, 3.52778),
    (9.77052, 9.16828),
)
"""The authors' anchors for COCO: widths and heights in cells of 32 pixels."""
DARKNET_AUGMENTATION = Augmentation(scales=tuple(side / 416 for side in range(320, 609, 32)))
"""Darknet's multi-scale training, at sides from 320 to 608 pixels."""
_IGNORE_IOU = 0.6
"""A prediction that overlaps an object by more than this is not trained as background."""
_OBJECT_WEIGHT = 5
_PRIOR_WEIGHT = 0.01
_INITIAL_OBJECTNESS_LOGIT = -3

SigmoidLoss = Callable[[Tensor, Tensor], Tensor]
"""A summed loss between logits, and targets from 0 to 1 for their sigmoids."""


class YoloV2Design(GridDesign, frozen=True, kw_only=True):
    """The architecture of a YOLOv2."""

    anchors: Shapes
    width: Count
    """The channels of the convolutions after the backbone."""
    passthrough: str = "64@1"
    """The passthrough branch's layers before the reorg, in `ConvStack`'s notation. The paper has none; the
    default is that of the authors' code."""
    reorg: Literal["space-to-depth", "darknet"] = "space-to-depth"
    """How the fine map is brought to the size of the coarse one."""
    sigmoid_error: Literal["entropy", "squared"] = "entropy"
    """The loss of the centres and the objectness.

    The paper's squared error has no slope left where a sigmoid is saturated, so a short training never
    finds rare objects again. Cross-entropy has the same minimum.
    """
    prior_images: Annotated[int, Meta(ge=0)] = field(default=0, name="prior_pictures")
    """For this many images at the start of training, boxes without an object are pulled to their anchors."""


class YoloV2(Network):
    """A YOLO with batch norm, anchors from k-means, and a passthrough (skip) connection from a finer map."""

    OBJECT_PIXELS = 23
    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    PAPER_RECIPE = sgd(
        lr=1e-3,
        batch=8,
        accumulation_steps=8,
        epochs=160,
        lr_drops=(60 / 160, 90 / 160),
        augmentation=DARKNET_AUGMENTATION,
    )
    PAPER_SIZE = Size(416, 416)
    design: YoloV2Design
    seen: Tensor
    """The number of images trained on, by all processes. It is a buffer so that checkpoints hold it."""

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> YoloV2Design:
        stride = choose_grid_stride(shapes)
        return YoloV2Design(size=size, anchors=k_means(shapes, 5), stride=stride, width=8 * stride)

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> YoloV2Design:
        in_cells = _VOC_ANCHORS if classes <= 20 else _COCO_ANCHORS
        return YoloV2Design(
            backbone=ORIGINAL,
            size=size,
            anchors=tuple((32 * width, 32 * height) for width, height in in_cells),
            width=1024,
            reorg="darknet",
            sigmoid_error="squared",
            prior_images=12_800,
            scoring=Scoring(min_score=0.005, nms_iou=0.45, max_detections=300),
        )

    def __init__(self, design: YoloV2Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        strides = (design.stride // 2, design.stride)
        self.backbone = open_backbone(design.backbone, strides, pretrained, paper_backbones.darknet19)
        fine_channels, coarse_channels = self.backbone.channels
        width = design.width
        self.passthrough = ConvStack(fine_channels, design.passthrough, conv_bn_leaky)
        self.deep = ConvStack(coarse_channels, f"{width}@3 {width}@3", conv_bn_leaky)
        self.joined = ConvStack(4 * self.passthrough.out_channels + width, f"{width}@3", conv_bn_leaky)
        anchor_biases = [0, 0, 0, 0, _INITIAL_OBJECTNESS_LOGIT] + [0] * classes
        self.predictor = predictor(width, anchor_biases * len(design.anchors))
        self.register_buffer("seen", torch.tensor(0))

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {self.predictor: ClassRows(before=CLASSES.start)}

    def predict(self, images: Tensor) -> YoloGrid:
        fine, coarse = self.backbone(images)
        to_depth = reorg if self.design.reorg == "darknet" else functional.pixel_unshuffle
        features = torch.cat([to_depth(self.passthrough(fine), 2), self.deep(coarse)], 1)
        return YoloGrid([self.predictor(self.joined(features))], [self.design.anchors], [self.design.stride])

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        grid = self.predict(images)
        pull_to_priors = bool(self.seen < self.design.prior_images)
        processes = distributed.get_world_size() if distributed.is_initialized() else 1
        self.seen += len(truths) * processes
        sigmoid_loss = squared_error if self.design.sigmoid_error == "squared" else cross_entropy
        by_image = (
            image_losses(grid, index, truth, pull_to_priors, sigmoid_loss)
            for index, truth in enumerate(truths)
        )
        return sum_losses(by_image, len(truths))

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.predict(images)
        return grid.boxes, grid.scores(softmax=True)


def squared_error(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns half the summed squared error of the logits' sigmoids. It is the paper's `SigmoidLoss`."""
    return (logits.sigmoid() - targets).square().sum() / 2


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the summed binary cross-entropy of the logits. It is the default `SigmoidLoss`."""
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")


def image_losses(
    grid: YoloGrid, index: int, truth: GroundTruth, pull_to_priors: bool, sigmoid_loss: SigmoidLoss
) -> Losses:
    """Returns the losses of the batch's image at `index`. A positive's target objectness is its IoU."""
    targets = grid.assign(index, truth, _IGNORE_IOU)
    outputs = grid.outputs[index]
    positive = outputs[targets.positives]
    background = outputs[targets.background, OBJECTNESS]
    ious = box_iou(grid.boxes[index, targets.positives].detach(), truth.boxes[targets.matched]).diagonal()
    sides_loss = (positive[:, SIDES] - targets.codes[:, SIDES]).square().sum() / 2
    box_loss = sigmoid_loss(positive[:, CENTRE], targets.codes[:, CENTRE]) + sides_loss
    if pull_to_priors:
        codes = grid.codes[index]
        from_priors = (codes - codes.new_tensor([0.5, 0.5, 0, 0])).index_fill(0, targets.positives, 0)
        box_loss = box_loss + _PRIOR_WEIGHT * from_priors.square().sum() / 2
    classes = truth.classes[targets.matched]
    return {
        "box": box_loss,
        "object": _OBJECT_WEIGHT * sigmoid_loss(positive[:, OBJECTNESS], ious),
        "background": sigmoid_loss(background, torch.zeros_like(background)),
        "class": functional.cross_entropy(positive[:, CLASSES], classes, reduction="sum"),
    }
