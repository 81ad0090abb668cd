"""Keeps the best boxes, in tensors whose shapes do not depend on the picture, as an engine needs them."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, nms

from tracklane.engines.bundle import TOP_CANDIDATES

DROPPED = -1e4
"""The score of a row that only fills a place."""
_MAX_IN_TENSORRT = 3840
_ROUNDS = 10


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest of (batch, N) scores in order, and their indices. Missing ones are DROPPED."""
    if not torch.onnx.is_in_onnx_export():
        return scores.topk(min(count, scores.shape[1]))
    count = min(count, _MAX_IN_TENSORRT)
    filled = torch.cat([scores, scores.new_full((scores.shape[0], count), DROPPED)], 1)
    values, indices = filled.topk(count)
    return values, indices * (values > DROPPED)


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """From (batch, N, values), the (batch, M) rows."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))


def survivors(boxes: Tensor, overlap: float) -> Tensor:
    """Non-maximum suppression: which of (batch, N, 4) boxes, the best first, no better survivor overlaps."""
    if torch.onnx.is_in_onnx_export():
        return survivors_in_rounds(boxes, overlap)
    kept = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
    for row, each in zip(kept, boxes, strict=True):
        row[nms(each, -torch.arange(len(each)).to(each), overlap)] = True
    return kept


def survivors_in_rounds(boxes: Tensor, overlap: float) -> Tensor:
    """Without the NMS operator, which TensorRT-RTX lacks. Each round settles one more link of every chain of
    boxes that suppress each other (Cluster-NMS, Zheng et al. 2020)."""
    ranks = torch.arange(boxes.shape[1], device=boxes.device)
    beats = ((box_iou(boxes, boxes) > overlap) & (ranks[:, None] < ranks)).float()
    kept: Tensor = 1 - beats.amax(1)
    for _ in range(_ROUNDS - 1):
        kept = 1 - (beats * kept[..., None]).amax(1)
    return kept > 0.5


def candidates(boxes: Tensor, scores: Tensor) -> Tensor:
    """A bundle's output: the best pairs of box and class, so that one box may get several labels.

    `scores` is (batch, N, classes). `boxes` is (batch, N, 4), or (batch, N, classes, 4).
    """
    classes = scores.shape[2]
    if shared := boxes.ndim == 3:
        # The best pairs are among the best boxes, which are far fewer to sort.
        highest, rows = best(scores.amax(2), TOP_CANDIDATES)
        boxes, scores = take(boxes, rows), take(scores, rows) * (highest > DROPPED)[..., None]
    values, pairs = best(scores.flatten(1), TOP_CANDIDATES)
    rows = pairs // classes
    chosen = take(boxes, rows) if shared else take(boxes.flatten(1, 2), pairs)
    return torch.cat([chosen, torch.stack([functional.relu(values), (pairs - rows * classes).float()], 2)], 2)
