"""YOLO (Redmon et al. 2016). As in its paper, B is the number of boxes that each cell predicts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import paper_backbones
from tracklane.training.parts.anchors import choose_grid_stride
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.coders import centres_and_sides, corners
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.layers import ConvStack, conv_bn_leaky, conv_leaky, predictor
from tracklane.training.parts.network import GridDesign, Network, sum_losses
from tracklane.training.parts.trainable import ClassRows, Losses
from tracklane.training.settings import Augmentation, Count, Recipe, sgd

_BOXES_PER_CELL = 2
_BOX_VALUES = 5 * _BOXES_PER_CELL
"""The number of a cell's outputs that describe boxes. Its class probabilities follow them."""
_COORDINATE_WEIGHT = 5
_BACKGROUND_WEIGHT = 0.5
_INITIAL_BOXES = [0.5, 0.5, 0.3, 0.3, 0, 0.5, 0.5, 0.6, 0.6, 0]
"""What a cell predicts before training: a small and a large box at its centre, with no confidence."""


class YoloV1Design(GridDesign, frozen=True, kw_only=True):
    """The architecture of a YOLOv1."""

    layers: str
    """The convolutions after the backbone, in `ConvStack`'s notation."""
    fully_connected: Count | None = None
    """The width of the paper's hidden layer. With None, one convolution predicts for all cells.

    The hidden layer learns each cell apart, which takes far more images than most people have.
    """


class YoloV1(Network):
    """A detector in which each cell of a grid regresses two boxes and one class, without anchors."""

    FIT = "stretch"
    OBJECT_PIXELS = 23
    RECIPE = Recipe(batch=2)
    PAPER_RECIPE = sgd(
        lr=1e-3,
        batch=16,
        accumulation_steps=4,
        epochs=135,
        lr_drops=(75 / 135, 105 / 135),
        augmentation=Augmentation(zoom_out=1.2, min_crop=0.8),
    )
    PAPER_SIZE = Size(448, 448)

    @classmethod
    def default_design(cls, size: Size, shapes: Tensor) -> YoloV1Design:
        stride = choose_grid_stride(shapes)
        return YoloV1Design(size=size, stride=stride, layers=f"{8 * stride}@3 {8 * stride}@3")

    @classmethod
    def paper_design(cls, size: Size, classes: int) -> YoloV1Design:
        return YoloV1Design(
            backbone=ORIGINAL,
            size=size,
            layers="1024@3 1024@3/2 1024@3 1024@3",
            fully_connected=4096,
            scoring=Scoring(min_score=0.001, nms_iou=0.5, max_detections=300),
        )

    def __init__(self, design: YoloV1Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(
            design.backbone, (design.stride,), pretrained, paper_backbones.extraction
        )
        block = conv_leaky if design.fully_connected else conv_bn_leaky
        self.layers = ConvStack(self.backbone.channels[0], design.layers, block)
        biases = _INITIAL_BOXES + [1 / classes] * classes
        self.hidden = nn.Sequential()
        self.output = nn.Sequential(predictor(self.layers.out_channels, biases))
        if design.fully_connected:
            self._use_fully_connected_head(design.fully_connected, biases)

    def _use_fully_connected_head(self, width: int, biases: list[float]) -> None:
        """Replaces the convolutional predictor with the paper's two fully connected layers."""
        blank = torch.zeros(1, *self.design.size, 3)
        features = self.layers(self.backbone.eval()(blank)[0])
        grid = features.shape[2:]
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(features.numel(), width), nn.LeakyReLU(0.1), nn.Dropout()
        )
        last = nn.Linear(width, len(biases) * grid.numel())
        last.bias = nn.Parameter(torch.tensor(biases).repeat_interleave(grid.numel()))
        self.output = nn.Sequential(last, nn.Unflatten(1, (len(biases), *grid)))
        self.train()

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        layer = self.output[0]
        # A fully connected layer has outputs for every cell.
        cells = layer.get_parameter("bias").numel() // (len(_INITIAL_BOXES) + self.classes)
        return {layer: ClassRows(before=len(_INITIAL_BOXES), width=cells)}

    def predict(self, images: Tensor) -> Tensor:
        """Returns float32 (batch, rows, columns, 5B + K): each cell's boxes, then its class probabilities.

        A box is its centre's x and y within the cell, the square roots of its width and height as fractions
        of the image, and its confidence.
        """
        outputs: Tensor = self.output(self.hidden(self.layers(self.backbone(images)[0])))
        return outputs.float().permute(0, 2, 3, 1)

    def losses(self, images: Tensor, truths: Sequence[GroundTruth]) -> Losses:
        return sum_losses(map(image_losses, self.predict(images), truths), len(truths))

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.predict(images)
        size = self.design.size
        boxes = decode(outputs, outputs.new_tensor([size.width, size.height]))
        confidences = outputs[..., 4:_BOX_VALUES:5, None].clamp(0, 1)
        class_probabilities = outputs[..., None, _BOX_VALUES:].clamp(0, 1)
        return boxes.flatten(1, 3), (confidences * class_probabilities).flatten(1, 3)


def decode(outputs: Tensor, image_size: Tensor) -> Tensor:
    """Turns (..., rows, columns, 5B + K) outputs into (..., rows, columns, B, 4) boxes.

    They are in pixels of an image whose width and height are `image_size`.
    """
    rows, columns = (torch.arange(side, device=outputs.device) for side in outputs.shape[-3:-1])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
    codes = outputs[..., :_BOX_VALUES].unflatten(-1, (_BOXES_PER_CELL, 5))
    cell_sides = image_size / image_size.new_tensor([len(columns), len(rows)])
    return corners((cells + codes[..., :2]) * cell_sides, codes[..., 2:4] ** 2 * image_size)


def image_losses(outputs: Tensor, truth: GroundTruth) -> Losses:
    """Returns the paper's sums of squared errors, for one image's (rows, columns, 5B + K) outputs."""
    rows, columns, _ = outputs.shape
    grid_size = truth.image_size.new_tensor([columns, rows])
    boxes = decode(outputs.detach(), truth.image_size).flatten(0, 1)
    codes, class_probabilities = outputs.flatten(0, 1).tensor_split([_BOX_VALUES], 1)
    codes = codes.unflatten(1, (_BOXES_PER_CELL, 5))

    # An object belongs to the cell of its centre. A cell keeps only its first object.
    centres, sides = centres_and_sides(truth.boxes)
    centres, sides = centres / truth.image_size, sides / truth.image_size
    cell_xy = torch.minimum((centres * grid_size).floor(), grid_size - 1)
    cells = (cell_xy[:, 1] * columns + cell_xy[:, 0]).long()
    kept = ~(cells[:, None] == cells).tril(-1).any(1)
    centres, sides = centres[kept], sides[kept]
    cell_xy, cells = cell_xy[kept], cells[kept]

    # Of the cell's boxes, the one that overlaps the object most is responsible, or else the nearest.
    ious = box_iou(boxes[cells], truth.boxes[kept, None])[..., 0]
    predicted = torch.cat(centres_and_sides(boxes[cells] / truth.image_size.repeat(2)), 2)
    distances = (predicted - torch.cat([centres, sides], 1)[:, None]).square().sum(2)
    chosen = torch.where(ious.any(1), ious.argmax(1), distances.argmin(1))
    responsible = codes[cells, chosen]
    background = ~truth.in_ignored_region(boxes.flatten(0, 1)).view(-1, _BOXES_PER_CELL)
    background[cells, chosen] = False

    box_targets = torch.cat([centres * grid_size - cell_xy, sides.sqrt()], 1)
    confidence_targets = ious.gather(1, chosen[:, None])[:, 0]
    class_targets = functional.one_hot(truth.classes[kept], class_probabilities.shape[1])
    return {
        "box": _COORDINATE_WEIGHT * (responsible[:, :4] - box_targets).square().sum(),
        "object": (responsible[:, 4] - confidence_targets).square().sum(),
        "background": _BACKGROUND_WEIGHT * codes[..., 4][background].square().sum(),
        "class": (class_probabilities[cells] - class_targets).square().sum(),
    }
