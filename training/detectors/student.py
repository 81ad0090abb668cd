"""The student of `tracklane specialise`: small, anchor-free and quick to learn.

Each cell of one fine map gives its distances to a box's four sides, as in FCOS (Tian et al. 2019), and a
score that is trained to be that box's IoU (Li et al. 2020).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from tracklane.engines.manifest import Size
from tracklane.training.parts.anchors import per_anchor, tile
from tracklane.training.parts.backbones import open_backbone
from tracklane.training.parts.layers import Stack, normalised_relu, predictor
from tracklane.training.parts.network import Design, Losses, Network, summed
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Augmentation, Count, Recipe

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_STRIDES = 8, 16, 32
_CELLS_PER_OBJECT, _BOX_WEIGHT, _FIRST_SCORE = 7, 2, 0.01
_MAX_LOG_REACH = 6


class StudentDesign(Design, frozen=True, kw_only=True):
    backbone: str = BACKBONE
    width: Count = 48
    reach: tuple[float, float] = (16, 16)
    """From a typical object's centre to its sides, across and down, in pixels."""


class Student(Network):
    FIT = "stretch"
    OBJECT_PIXELS, MIN_DEFAULT_SIDE = 30, 512
    RECIPE = PAPER_RECIPE = Recipe(
        rate=2e-3,
        backbone_rate=0.5,
        augmentation=Augmentation(colour="harsh", zoom_out=1.3, least_crop=0.75, pasted=8),
    )
    PAPER_SIZE = Size(384, 512)
    design: StudentDesign

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> StudentDesign:
        across, down = (round(side / 2, 1) for side in shapes.median(0).values.tolist())
        return StudentDesign(size=size, reach=(across, down))

    @classmethod
    def paper(cls, size: Size, classes: int) -> StudentDesign:
        raise ValueError("it follows no one paper, so leave out --paper and --backbone original")

    def __init__(self, design: StudentDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        width = design.width
        self.backbone = open_backbone(design.backbone, _STRIDES, pretrained, None)
        self.laterals = nn.ModuleList(
            Stack(each, f"{width}@1", normalised_relu) for each in self.backbone.channels
        )
        self.mixers = nn.ModuleList(Stack(width, f"{width}@3", normalised_relu) for _ in _STRIDES)
        self.head = Stack(width, f"{width}@3", normalised_relu)
        self.logits = predictor(width, [-math.log(1 / _FIRST_SCORE - 1)] * classes)
        self.reaches = predictor(width, [math.log(each / _STRIDES[0]) for each in design.reach] * 2)

    def predict(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(N, 4) cells, (batch, N, K) logits and (batch, N, 4) boxes."""
        merged = None
        for each, lateral, mixer in reversed(
            [*zip(self.backbone(pictures), self.laterals, self.mixers, strict=True)]
        ):
            coarser = 0 if merged is None else functional.interpolate(merged, each.shape[2:])
            merged = mixer(lateral(each) + coarser)
        features, stride = self.head(merged), _STRIDES[0]
        cells = tile(((stride, stride),), features, stride)
        centres = _centres(cells)
        reaches = stride * per_anchor(self.reaches(features), 4).clamp(max=_MAX_LOG_REACH).exp()
        boxes = torch.cat([centres - reaches[..., :2], centres + reaches[..., 2:]], 2)
        return cells, per_anchor(self.logits(features), self.classes), boxes

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        cells, all_logits, all_boxes = self.predict(pictures)

        def of_picture(logits: Tensor, boxes: Tensor, truth: Truth) -> Losses:
            chosen, objects, quality = assign(cells, logits.detach().sigmoid(), boxes.detach(), truth)
            wanted = torch.zeros_like(logits).index_put((chosen, truth.classes[objects]), quality)
            heeded = (~truth.excuses(cells)).index_fill(0, chosen, True)
            surprise = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
            return {
                "class": (surprise * (logits.sigmoid() - wanted) ** 2 * heeded[:, None]).sum(),
                "box": _BOX_WEIGHT * generalized_box_iou_loss(boxes[chosen], truth.boxes[objects], "sum"),
            }

        objects = sum(len(truth.boxes) for truth in truths)
        return summed(map(of_picture, all_logits, all_boxes, truths), _CELLS_PER_OBJECT * max(1, objects))

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        _, logits, boxes = self.predict(pictures)
        return boxes, logits.sigmoid()


def assign(cells: Tensor, scores: Tensor, boxes: Tensor, truth: Truth) -> tuple[Tensor, Tensor, Tensor]:
    """The cells that are to find an object, their objects, and their boxes' IoUs with them.

    An object takes the cells near its centre that already do best, so neighbours in a crowd move apart.
    """
    if not len(truth.boxes):
        return truth.classes, truth.classes, scores.new_zeros(0)
    overlaps = box_iou(truth.boxes, boxes)
    halves = ((truth.boxes[:, 2:] - truth.boxes[:, :2]) / 2).clamp(min=_STRIDES[0] / 2)
    offsets = (_centres(cells) - _centres(truth.boxes)[:, None]) / halves[:, None]
    fitness = (-2 * offsets.square().sum(2)).exp() * (overlaps + 0.05) ** 3 * scores.T[truth.classes].sqrt()
    fitness *= offsets.abs().amax(2) <= 1
    fitness *= fitness >= fitness.topk(_CELLS_PER_OBJECT).values[:, -1:]
    # Each object's best cell counts alike, so that one that is found well cannot take a hidden one's last.
    best, objects = (fitness / fitness.amax(1, keepdim=True).clamp(min=1e-30)).max(0)
    chosen = best.nonzero()[:, 0]
    return chosen, objects[chosen], overlaps[objects[chosen], chosen]


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2
