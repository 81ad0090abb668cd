"""YOLOv2 (Redmon and Farhadi 2017): YOLO with batch norm, priors from k-means and a passthrough."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, distributed
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import Shapes, k_means, single_stride
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.grid import Grid, reorg
from tracklane.training.parts.layers import Stack, normalised_leaky, predictor
from tracklane.training.parts.network import GridDesign, Losses, Network, summed
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import MULTI_SCALE, Augmentation, Count, Recipe, sgd

VOC_CELLS = (
    (1.3221, 1.73145),
    (3.19275, 4.00944),
    (5.05587, 8.09892),
    (9.47112, 4.84053),
    (11.2364, 10.0071),
)
COCO_CELLS = (
    (0.57273, 0.677385),
    (1.87446, 2.06253),
    (3.33843, 5.47434),
    (7.88282, 3.52778),
    (9.77052, 9.16828),
)
DARKNET_AUGMENTATION = Augmentation(scales=tuple(side / 416 for side in range(320, 609, 32)))
_GOOD_IOU, _OBJECT_WEIGHT, _PRIOR_WEIGHT = 0.6, 5, 0.01


class YoloV2Design(GridDesign, frozen=True, kw_only=True):
    anchors: Shapes
    width: Count
    passthrough: str = "64@1"
    """The layers before the reorg. The paper's text has none, and its authors' code this one."""
    reorg: Literal["space-to-depth", "darknet"] = "space-to-depth"
    sigmoid_error: Literal["entropy", "squared"] = "entropy"
    """The paper's squared error has no slope left where a sigmoid is saturated, so a short training never
    finds rare objects again. Cross-entropy has the same minimum."""
    prior_pictures: Annotated[int, Meta(ge=0)] = 0
    """For this many, boxes without an object are pulled towards their priors."""


class YoloV2(Network):
    OBJECT_PIXELS = 23
    RECIPE = Recipe(batch=2, augmentation=MULTI_SCALE)
    PAPER_RECIPE = sgd(
        rate=1e-3,
        batch=8,
        passes=8,
        epochs=160,
        drops=(60 / 160, 90 / 160),
        augmentation=DARKNET_AUGMENTATION,
    )
    PAPER_SIZE = Size(416, 416)
    design: YoloV2Design
    seen: Tensor

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> YoloV2Design:
        stride = single_stride(shapes)
        return YoloV2Design(size=size, anchors=k_means(shapes, 5), stride=stride, width=8 * stride)

    @classmethod
    def paper(cls, size: Size, classes: int) -> YoloV2Design:
        return YoloV2Design(
            backbone=ORIGINAL,
            size=size,
            anchors=tuple((32 * w, 32 * h) for w, h in (VOC_CELLS if classes <= 20 else COCO_CELLS)),
            width=1024,
            reorg="darknet",
            sigmoid_error="squared",
            prior_pictures=12_800,
            scoring=Scoring(0.005, 0.45, 300),
        )

    def __init__(self, design: YoloV2Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(
            design.backbone, (design.stride // 2, design.stride), pretrained, originals.darknet19
        )
        (fine, coarse), width = self.backbone.channels, design.width
        self.passthrough = Stack(fine, design.passthrough, normalised_leaky)
        self.deep = Stack(coarse, f"{width}@3 {width}@3", normalised_leaky)
        self.joined = Stack(4 * self.passthrough.channels + width, f"{width}@3", normalised_leaky)
        self.predictor = predictor(width, ([0, 0, 0, 0, -3] + [0] * classes) * len(design.anchors))
        self.register_buffer("seen", torch.tensor(0))

    def predict(self, pictures: Tensor) -> Grid:
        fine, coarse = self.backbone(pictures)
        to_depth = reorg if self.design.reorg == "darknet" else functional.pixel_unshuffle
        features = torch.cat([to_depth(self.passthrough(fine), 2), self.deep(coarse)], 1)
        return Grid([self.predictor(self.joined(features))], [self.design.anchors], [self.design.stride])

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        grid, early = self.predict(pictures), bool(self.seen < self.design.prior_pictures)
        self.seen += len(truths) * (distributed.get_world_size() if distributed.is_initialized() else 1)
        error = squared_error if self.design.sigmoid_error == "squared" else cross_entropy
        return summed((loss(grid, n, truth, early, error) for n, truth in enumerate(truths)), len(truths))

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.predict(pictures)
        return grid.boxes, grid.scores(exclusive=True)


def squared_error(logits: Tensor, wanted: Tensor) -> Tensor:
    return (logits.sigmoid() - wanted).square().sum() / 2


def cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")


def loss(
    grid: Grid, picture: int, truth: Truth, early: bool, error: Callable[[Tensor, Tensor], Tensor]
) -> Losses:
    slots, objects, wanted, _, background = grid.assign(picture, truth, _GOOD_IOU)
    outputs, codes = grid.outputs[picture], grid.codes[picture]
    overlaps = box_iou(grid.boxes[picture, slots].detach(), truth.boxes[objects]).diagonal()
    strays = (codes - codes.new_tensor([0.5, 0.5, 0, 0])).index_fill(0, slots, 0)
    sides = (outputs[slots, 2:4] - wanted[:, 2:]).square().sum() / 2
    return {
        "box": error(outputs[slots, :2], wanted[:, :2])
        + sides
        + early * _PRIOR_WEIGHT * strays.square().sum() / 2,
        "object": _OBJECT_WEIGHT * error(outputs[slots, 4], overlaps),
        "background": error(outputs[background, 4], torch.zeros_like(outputs[background, 4])),
        "class": functional.cross_entropy(outputs[slots, 5:], truth.classes[objects], reduction="sum"),
    }
