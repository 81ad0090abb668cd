"""YOLO (Redmon et al. 2016): each cell of a grid regresses two boxes and one class, without anchors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.engines.manifest import Scoring, Size
from tracklane.training.parts import originals
from tracklane.training.parts.anchors import single_stride
from tracklane.training.parts.backbones import ORIGINAL, open_backbone
from tracklane.training.parts.coders import centres_and_sides, corners
from tracklane.training.parts.layers import Stack, leaky, normalised_leaky, predictor
from tracklane.training.parts.network import GridDesign, Losses, Network, summed
from tracklane.training.parts.truth import Truth
from tracklane.training.settings import Augmentation, Count, Recipe, sgd

_BOXES, _COORDINATE_WEIGHT, _BACKGROUND_WEIGHT = 2, 5, 0.5
_FIRST_GUESSES = [0.5, 0.5, 0.3, 0.3, 0, 0.5, 0.5, 0.6, 0.6, 0]


class YoloV1Design(GridDesign, frozen=True, kw_only=True):
    layers: str
    fully_connected: Count | None = None
    """The paper's hidden layer learns each cell apart, which takes far more pictures than most people have.
    Without it, one convolution predicts for all cells."""


class YoloV1(Network):
    FIT = "stretch"
    OBJECT_PIXELS = 23
    RECIPE = Recipe(batch=2)
    PAPER_RECIPE = sgd(
        rate=1e-3,
        batch=16,
        passes=4,
        epochs=135,
        drops=(75 / 135, 105 / 135),
        augmentation=Augmentation(zoom_out=1.2, least_crop=0.8),
    )
    PAPER_SIZE = Size(448, 448)

    @classmethod
    def fitted(cls, size: Size, shapes: Tensor) -> YoloV1Design:
        stride = single_stride(shapes)
        return YoloV1Design(size=size, stride=stride, layers=f"{8 * stride}@3 {8 * stride}@3")

    @classmethod
    def paper(cls, size: Size, classes: int) -> YoloV1Design:
        return YoloV1Design(
            backbone=ORIGINAL,
            size=size,
            layers="1024@3 1024@3/2 1024@3 1024@3",
            fully_connected=4096,
            scoring=Scoring(0.001, 0.5, 300),
        )

    def __init__(self, design: YoloV1Design, classes: int, pretrained: bool = False) -> None:
        super().__init__(design, classes)
        self.backbone = open_backbone(design.backbone, (design.stride,), pretrained, originals.extraction)
        width, guesses = design.fully_connected, _FIRST_GUESSES + [1 / classes] * classes
        self.layers = Stack(self.backbone.channels[0], design.layers, leaky if width else normalised_leaky)
        self.hidden, self.output = nn.Sequential(), nn.Sequential(predictor(self.layers.channels, guesses))
        if width:
            features = self.layers(self.backbone.eval()(torch.zeros(1, *design.size, 3))[0])
            cells = features.shape[2:]
            self.hidden.extend(
                [nn.Flatten(), nn.Linear(features.numel(), width), nn.LeakyReLU(0.1), nn.Dropout()]
            )
            last = nn.Linear(width, len(guesses) * cells.numel())
            last.bias = nn.Parameter(torch.tensor(guesses).repeat_interleave(cells.numel()))
            self.output = nn.Sequential(last, nn.Unflatten(1, (len(guesses), *cells)))
            self.train()

    def predict(self, pictures: Tensor) -> Tensor:
        """(batch, rows, columns, 5B + K). A box is its centre within the cell, the square roots of its sides
        as shares of the picture, and its confidence."""
        outputs: Tensor = self.output(self.hidden(self.layers(self.backbone(pictures)[0])))
        return outputs.float().permute(0, 2, 3, 1)

    def losses(self, pictures: Tensor, truths: Sequence[Truth]) -> Losses:
        return summed(map(loss, self.predict(pictures), truths), len(truths))

    def detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.predict(pictures)
        boxes = decode(outputs, outputs.new_tensor(self.design.size[::-1]))
        scores = outputs[..., 4 : 5 * _BOXES : 5, None].clamp(0, 1) * outputs[..., None, 5 * _BOXES :].clamp(
            0, 1
        )
        return boxes.flatten(1, 3), scores.flatten(1, 3)


def decode(outputs: Tensor, extent: Tensor) -> Tensor:
    """(..., rows, columns, B, 4) boxes in a picture of this width and height."""
    rows, columns = (torch.arange(side, device=outputs.device) for side in outputs.shape[-3:-1])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)[:, :, None]
    codes = outputs[..., : 5 * _BOXES].unflatten(-1, (_BOXES, 5))
    cell_sides = extent / extent.new_tensor([len(columns), len(rows)])
    return corners((cells + codes[..., :2]) * cell_sides, codes[..., 2:4] ** 2 * extent)


def loss(outputs: Tensor, truth: Truth) -> Losses:
    """Summed squared errors for one picture."""
    counts = truth.extent.new_tensor([outputs.shape[1], outputs.shape[0]])
    boxes = decode(outputs.detach(), truth.extent).flatten(0, 1)
    codes, classes = outputs.flatten(0, 1).tensor_split([5 * _BOXES], 1)
    codes = codes.unflatten(1, (_BOXES, 5))

    # The cell of an object's centre owns it. A cell owns only its first object.
    centres, sides = (each / truth.extent for each in centres_and_sides(truth.boxes))
    places = torch.minimum((centres * counts).floor(), counts - 1)
    cells = (places[:, 1] * counts[0] + places[:, 0]).long()
    first = ~(cells[:, None] == cells).tril(-1).any(1)
    centres, sides, places, cells = centres[first], sides[first], places[first], cells[first]

    # Of its boxes, the one that overlaps the object most is responsible, else the nearest.
    overlaps = box_iou(boxes[cells], truth.boxes[first, None])[..., 0]
    guesses = torch.cat(centres_and_sides(boxes[cells] / truth.extent.repeat(2)), 2)
    distances = (guesses - torch.cat([centres, sides], 1)[:, None]).square().sum(2)
    chosen = torch.where(overlaps.any(1), overlaps.argmax(1), distances.argmin(1))
    responsible, background = codes[cells, chosen], ~truth.excuses(boxes.flatten(0, 1)).view(-1, _BOXES)
    background[cells, chosen] = False

    wanted = torch.cat([centres * counts - places, sides.sqrt()], 1)
    return {
        "box": _COORDINATE_WEIGHT * (responsible[:, :4] - wanted).square().sum(),
        "object": (responsible[:, 4] - overlaps.gather(1, chosen[:, None])[:, 0]).square().sum(),
        "background": _BACKGROUND_WEIGHT * codes[..., 4][background].square().sum(),
        "class": (classes[cells] - functional.one_hot(truth.classes[first], classes.shape[1])).square().sum(),
    }
