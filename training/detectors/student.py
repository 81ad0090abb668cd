"""The student that `tracklane specialise` trains: a small, anchor-free detector that learns quickly."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from tracklane.engines.manifest import Size
from tracklane.training.parts.anchors import per_anchor, tile_anchors
from tracklane.training.parts.backbones import open_backbone
from tracklane.training.parts.coders import centres_and_sides
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_bn_relu, predictor
from tracklane.training.parts.network import Design, Network, sum_losses
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import Augmentation, Count, Recipe

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_BACKBONE_STRIDES = (8, 16, 32)
_STRIDE = _BACKBONE_STRIDES[0]
"""The stride of the one map that predicts."""
_CELLS_PER_OBJECT = 7
"""The number of cells that an object may take as positives."""
_BOX_WEIGHT = 2
_PRIOR_PROBABILITY = 0.01
"""The score that every cell gives before training."""
_MAX_LOG_DISTANCE = 6
"""The clamp on the logarithm of a distance in cells, which keeps an untrained network's boxes finite."""


class StudentDesign(Design, frozen=True, kw_only=True):
    """The architecture of a student."""

    backbone: str = BACKBONE
    width: Count = 48
    """The channels of all layers after the backbone."""
    reach: tuple[float, float] = (16, 16)
    """Half of a typical object's width and height, in pixels. Predicted boxes start at that size."""


class Student(Network):
    """An anchor-free detector that merges its backbone's maps into one fine map, and predicts on that.

    Each cell gives its distances to a box's four sides, as in FCOS (Tian et al. 2019), and a score that is
    trained to be that box's IoU, by the quality focal loss (Li et al. 2020).
    """

    FIT = "stretch"
    OBJECT_PIXELS = 30
    MIN_DEFAULT_SIDE = 512
    RECIPE = Recipe(
        lr=2e-3,
        backbone_lr_factor=0.5,
        augmentation=Augmentation(colour="harsh", zoom_out=1.3, min_crop=0.75, max_pasted=8),
    )
    PAPER_RECIPE = RECIPE
    PAPER_SIZE = Size(384, 512)
    design: StudentDesign

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> StudentDesign:
        width, height = shapes.median(0).values.tolist()
        return StudentDesign(size=size, reach=(round(width / 2, 1), round(height / 2, 1)))

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> StudentDesign:
        raise ValueError("it follows no one paper, so leave out --paper and --backbone original")

    def __init__(self, design: StudentDesign, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        width = design.width
        self.backbone = open_backbone(design.backbone, _BACKBONE_STRIDES, pretrained, original=None)
        self.laterals = nn.ModuleList(
            ConvStack(channels, f"{width}@1", conv_bn_relu) for channels in self.backbone.channels
        )
        self.mixers = nn.ModuleList(ConvStack(width, f"{width}@3", conv_bn_relu) for _ in _BACKBONE_STRIDES)
        self.head = ConvStack(width, f"{width}@3", conv_bn_relu)
        self.logits = predictor(width, [-math.log(1 / _PRIOR_PROBABILITY - 1)] * classes)
        # The logarithms of the distances, in cells, to the left, top, right and bottom.
        self.reaches = predictor(width, [math.log(pixels / _STRIDE) for pixels in design.reach] * 2)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the feature map's N cells as (N, 4) squares, and what the network predicts at each.

        The predictions are (batch, N, K) class logits and (batch, N, 4) boxes.
        """
        levels = list(zip(self.backbone(images), self.laterals, self.mixers, strict=True))
        merged = None
        for features, lateral, mixer in reversed(levels):
            top_down = 0 if merged is None else functional.interpolate(merged, features.shape[2:])
            merged = mixer(lateral(features) + top_down)
        features = self.head(merged)
        cells = tile_anchors(((_STRIDE, _STRIDE),), features, _STRIDE)
        centres, _ = centres_and_sides(cells)
        distances = _STRIDE * per_anchor(self.reaches(features), 4).clamp(max=_MAX_LOG_DISTANCE).exp()
        boxes = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], 2)
        return cells, per_anchor(self.logits(features), self.classes), boxes

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {self.logits: ClassRows()}

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        """Returns the quality focal loss of the scores, and the generalised IoU loss of the boxes."""
        cells, all_logits, all_boxes = self.predict(images)

        def image_losses(logits: Tensor, boxes: Tensor, truth: GroundTruth) -> Losses:
            positives, matched, ious = assign(cells, logits.detach().sigmoid(), boxes.detach(), truth)
            targets = torch.zeros_like(logits).index_put((positives, truth.classes[matched]), ious)
            in_loss = (~truth.in_ignored_region(cells)).index_fill(0, positives, True)
            entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            class_loss = (entropy * (logits.sigmoid() - targets) ** 2 * in_loss[:, None]).sum()
            box_loss = generalized_box_iou_loss(boxes[positives], truth.boxes[matched], reduction="sum")
            return {"class": class_loss, "box": _BOX_WEIGHT * box_loss}

        num_objects = sum(len(truth.boxes) for truth in truths)
        by_image = map(image_losses, all_logits, all_boxes, truths)
        return sum_losses(by_image, _CELLS_PER_OBJECT * max(1, num_objects))

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        _, logits, boxes = self.predict(images)
        return boxes, logits.sigmoid()


def assign(cells: Tensor, scores: Tensor, boxes: Tensor, truth: GroundTruth) -> tuple[Tensor, Tensor, Tensor]:
    """Chooses one image's positives among (N, 4) cells, which predict (N, K) scores and (N, 4) boxes.

    An object takes the cells near its centre that already predict it best, so neighbours in a crowd move
    apart. Returns three (P,) tensors: the indices of the positive cells, the indices of their ground-truth
    boxes, and the IoUs of their predictions with those.
    """
    if not len(truth.boxes):
        no_indices = truth.classes.new_zeros(0)
        return no_indices, no_indices, scores.new_zeros(0)
    ious = box_iou(truth.boxes, boxes)
    cell_centres, _ = centres_and_sides(cells)
    centres, sides = centres_and_sides(truth.boxes)
    half_sides = (sides / 2).clamp(min=_STRIDE / 2)  # Even a tiny object must hold a cell's centre.
    offsets = (cell_centres - centres[:, None]) / half_sides[:, None]
    centre_prior = (-2 * offsets.square().sum(2)).exp()
    quality = centre_prior * (ious + 0.05) ** 3 * scores.T[truth.classes].sqrt()  # (objects, N)
    quality *= offsets.abs().amax(2) <= 1  # Only cells inside the object's box remain,
    quality *= quality >= quality.topk(_CELLS_PER_OBJECT).values[:, -1:]  # and of them only its best.
    # Normalised by object, so that a well-detected object cannot take an occluded one's last cell.
    best, best_object = (quality / quality.amax(1, keepdim=True).clamp(min=1e-30)).max(0)
    positives = best.nonzero()[:, 0]
    matched = best_object[positives]
    return positives, matched, ious[matched, positives]
