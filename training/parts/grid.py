"""The predictions of YOLOv2 and v3: for each prior in each cell, a box, its objectness and its classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.training.parts.anchors import Shapes, per_anchor, shape_iou, tile
from tracklane.training.parts.coders import centres_and_sides, decode_in_cell, encode_in_cell
from tracklane.training.parts.truth import Truth


def reorg(features: Tensor, stride: int = 2) -> Tensor:
    """Darknet's. It has the shape of space-to-depth but scrambles positions, which its weights need."""
    batch, channels, height, width = features.shape
    blocks = features.reshape(batch, -1, stride, width, stride).permute(0, 2, 4, 1, 3)
    return blocks.reshape(batch, channels * stride**2, height // stride, width // stride)


class Assignment(NamedTuple):
    slots: Tensor
    """The predictions that answer for an object. Of two objects that want one, the later gives the box."""
    objects: Tensor
    """Each slot's index in the truth."""
    codes: Tensor
    """What each slot's `Grid.codes` should be."""
    classes: Tensor
    """(slots, classes), with a 1 for each object that wanted the slot."""
    background: Tensor
    """Which of all predictions are to say that there is no object."""


class Grid:
    def __init__(self, maps: Sequence[Tensor], priors: Sequence[Shapes], strides: Sequence[int]) -> None:
        self._levels = list(zip(maps, priors, strides, strict=True))
        self.outputs = torch.cat(
            [per_anchor(each, each.shape[1] // len(priors[n])) for n, each in enumerate(maps)], 1
        )
        """(batch, N, 5 + classes), before any activation."""
        tiled = [tile(shapes, each, stride) for each, shapes, stride in self._levels]
        self.anchors = torch.cat(tiled)
        self.strides = torch.cat([torch.full_like(each[:, :1], strides[n]) for n, each in enumerate(tiled)])
        self.codes = torch.cat([self.outputs[..., :2].sigmoid(), self.outputs[..., 2:4]], 2)
        self.boxes = decode_in_cell(self.codes, self.anchors, self.strides)

    def scores(self, exclusive: bool) -> Tensor:
        """(batch, N, classes). YOLOv2's classes are `exclusive`, YOLOv3's independent."""
        logits = self.outputs[..., 5:]
        return self.outputs[..., 4:5].sigmoid() * (logits.softmax(2) if exclusive else logits.sigmoid())

    @torch.no_grad()
    def assign(self, picture: int, truth: Truth, good_iou: float) -> Assignment:
        """An object goes to the prior most like its shape, in the cell of its centre. Other predictions that
        overlap an object by more than `good_iou` are left alone."""
        centres, sides = centres_and_sides(truth.boxes)
        options, start = [], 0
        for each, shapes, stride in self._levels:
            rows, columns = each.shape[2:]
            column, row = (centres / stride).long().unbind(1)
            cells = row.clamp(max=rows - 1) * columns + column.clamp(max=columns - 1)
            options += [start + cells * len(shapes) + n for n in range(len(shapes))]
            start += rows * columns * len(shapes)
        priors = sides.new_tensor([shape for _, shapes, _ in self._levels for shape in shapes])
        wanted = torch.stack(options, 1).gather(1, shape_iou(sides, priors).argmax(1, keepdim=True))[:, 0]
        slots, places = wanted.unique(return_inverse=True)
        numbers = torch.arange(len(wanted), device=slots.device)
        objects = torch.zeros_like(slots).scatter_reduce(0, places, numbers, "amax")
        hot = functional.one_hot(truth.classes, self.outputs.shape[2] - 5).float()
        classes = hot.new_zeros(len(slots), hot.shape[1]).index_add(0, places, hot).clamp(max=1)

        boxes = self.boxes[picture]
        background = ~((box_iou(boxes, truth.boxes) > good_iou).any(1) | truth.excuses(boxes))
        background[slots] = False
        codes = encode_in_cell(truth.boxes[objects], self.anchors[slots], self.strides[slots])
        return Assignment(slots, objects, codes, classes, background)
