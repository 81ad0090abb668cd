"""What YOLOv2 and v3 share: decoding their predictions, assigning ground truth to them, and the reorg."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from tracklane.training.parts.anchors import Shapes, per_anchor, shape_iou, tile_anchors
from tracklane.training.parts.coders import centres_and_sides, decode_in_cell, encode_in_cell
from tracklane.training.parts.ground_truth import GroundTruth

CENTRE, SIDES, OBJECTNESS, CLASSES = slice(0, 2), slice(2, 4), 4, slice(5, None)
"""Where the parts of a prediction lie along the last axis of `YoloGrid.outputs`."""


def reorg(features: Tensor, stride: int = 2) -> Tensor:
    """Darknet's reorg layer, which makes a map `stride` times coarser and moves its values into channels.

    The result has the shape of space-to-depth but scrambles positions, which Darknet's weights depend on.
    """
    batch, channels, height, width = features.shape
    blocks = features.reshape(batch, -1, stride, width, stride).permute(0, 2, 4, 1, 3)
    return blocks.reshape(batch, channels * stride**2, height // stride, width // stride)


class YoloTargets(NamedTuple):
    """The training targets of one image, of whose N anchors P are positive."""

    positives: Tensor
    """(P,) indices of the anchors that are responsible for an object."""
    matched: Tensor
    """(P,) index of each positive's ground-truth box. Of two objects on one anchor, it is the later."""
    codes: Tensor
    """(P, 4) targets for `YoloGrid.codes`."""
    classes: Tensor
    """(P, K) floats, with a 1 for the class of every object on the anchor."""
    background: Tensor
    """(N,) mask of the anchors whose objectness should be 0."""


class _Level(NamedTuple):
    """One pyramid level: the predictor's raw output map, its anchor shapes, and its stride in pixels."""

    outputs: Tensor
    shapes: Shapes
    stride: int


class YoloGrid:
    """A batch's decoded predictions: for each of N anchors on all levels, a box, objectness and classes."""

    def __init__(self, maps: Sequence[Tensor], shapes: Sequence[Shapes], strides: Sequence[int]) -> None:
        """Takes each level's (batch, shapes * (5 + K), rows, columns) map, anchor shapes and stride."""
        self._levels = [_Level(*level) for level in zip(maps, shapes, strides, strict=True)]
        outputs, anchors, anchor_strides = [], [], []
        for level in self._levels:
            outputs.append(per_anchor(level.outputs, level.outputs.shape[1] // len(level.shapes)))
            anchors.append(tile_anchors(level.shapes, level.outputs, level.stride))
            anchor_strides.append(torch.full_like(anchors[-1][:, :1], level.stride))
        self.outputs = torch.cat(outputs, 1)
        """(batch, N, 5 + K) predictions, before any activation."""
        self.anchors = torch.cat(anchors)
        """(N, 4) boxes."""
        self.strides = torch.cat(anchor_strides)
        """(N, 1) stride of each anchor's level."""
        self.codes = torch.cat([self.outputs[..., CENTRE].sigmoid(), self.outputs[..., SIDES]], 2)
        """(batch, N, 4) predicted boxes, as `encode_in_cell` expresses them."""
        self.boxes = decode_in_cell(self.codes, self.anchors, self.strides)
        """(batch, N, 4) predicted boxes."""

    def scores(self, softmax: bool) -> Tensor:
        """Returns (batch, N, K) objectness times class probability.

        YOLOv2's classes exclude each other through a softmax. YOLOv3's each have a sigmoid.
        """
        logits = self.outputs[..., CLASSES]
        objectness = self.outputs[..., OBJECTNESS : OBJECTNESS + 1].sigmoid()
        return objectness * (logits.softmax(2) if softmax else logits.sigmoid())

    @torch.no_grad()
    def assign(self, index: int, truth: GroundTruth, ignore_iou: float) -> YoloTargets:
        """Returns the targets for the batch's image at `index`.

        An anchor that is not positive is ignored if its box overlaps an object by more than `ignore_iou`.
        """
        responsible = self._responsible_anchors(truth.boxes)
        positives, positive_of_object = responsible.unique(return_inverse=True)
        object_indices = torch.arange(len(responsible), device=positives.device)
        matched = torch.zeros_like(positives).scatter_reduce(0, positive_of_object, object_indices, "amax")

        num_classes = self.outputs[..., CLASSES].shape[2]
        one_hot = functional.one_hot(truth.classes, num_classes).float()
        classes = one_hot.new_zeros(len(positives), num_classes).index_add(0, positive_of_object, one_hot)

        boxes = self.boxes[index]
        background = ~((box_iou(boxes, truth.boxes) > ignore_iou).any(1) | truth.in_ignored_region(boxes))
        background[positives] = False
        return YoloTargets(
            positives=positives,
            matched=matched,
            codes=encode_in_cell(truth.boxes[matched], self.anchors[positives], self.strides[positives]),
            classes=classes.clamp(max=1),
            background=background,
        )

    def _responsible_anchors(self, boxes: Tensor) -> Tensor:
        """Returns an anchor index for each of (M, 4) boxes: the best by shape IoU, in its centre's cell."""
        centres, sides = centres_and_sides(boxes)
        anchors_at_centre = []
        level_start = 0
        for level in self._levels:
            rows, columns = level.outputs.shape[2:]
            per_cell = len(level.shapes)
            column, row = (centres / level.stride).long().unbind(1)
            cells = row.clamp(max=rows - 1) * columns + column.clamp(max=columns - 1)
            anchors_at_centre += [level_start + cells * per_cell + n for n in range(per_cell)]
            level_start += rows * columns * per_cell
        all_shapes = sides.new_tensor([shape for level in self._levels for shape in level.shapes])
        best_shape = shape_iou(sides, all_shapes).argmax(1, keepdim=True)
        return torch.stack(anchors_at_centre, 1).gather(1, best_shape)[:, 0]
