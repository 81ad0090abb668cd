"""Anchors, the reference boxes that predictions start from: their shapes, and their places on a feature map.

YOLO's papers call them priors, and SSD's default boxes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor

from tracklane.training.parts.coders import corners

_Side = Annotated[float, Meta(gt=0)]
Shapes = Annotated[tuple[tuple[_Side, _Side], ...], Meta(min_length=1)]
"""Pairs of width and height, in pixels of the network's input."""

ASPECT_RATIOS = (0.5, 1, 2)
"""Faster R-CNN's ratios of width to height."""
_MAX_CELLS_PER_OBJECT = 6
"""An object belongs to the finest pyramid level on which it spans no more cells than this."""
_K_MEANS_ITERATIONS = 50


def anchor_shapes(sizes: Iterable[float], ratios: Sequence[float] = ASPECT_RATIOS) -> Shapes:
    """Returns a shape for each size (the square root of its area) and each ratio of width to height."""
    return tuple((size * math.sqrt(ratio), size / math.sqrt(ratio)) for size in sizes for ratio in ratios)


def tile_anchors(shapes: Shapes, feature_map: Tensor, stride: float) -> Tensor:
    """Puts each shape at the centre of each cell of a map. Returns (rows * columns * shapes, 4) boxes."""
    rows, columns = (torch.arange(side, device=feature_map.device) + 0.5 for side in feature_map.shape[-2:])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) * stride
    return corners(centres[:, :, None], torch.tensor(shapes, device=feature_map.device)).reshape(-1, 4)


def per_anchor(feature_map: Tensor, values: int) -> Tensor:
    """Rearranges a predictor's output into one row for each anchor, in the order of `tile_anchors`.

    Takes (batch, shapes * values, rows, columns), and returns float32 (batch, anchors, values).
    """
    return feature_map.float().permute(0, 2, 3, 1).reshape(feature_map.shape[0], -1, values)


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """Returns the (N, M) IoUs of (N, 2) and (M, 2) widths and heights, as if all had one centre."""
    intersection = torch.minimum(first[:, None], second).prod(-1)
    return intersection / (first.prod(-1)[:, None] + second.prod(-1) - intersection)


def k_means(shapes: Tensor, count: int) -> Shapes:
    """Clusters (N, 2) widths and heights by the distance 1 - IoU. Returns the means, smallest first."""
    log_sizes = shapes.prod(1).sqrt().log()
    # Starting evenly over the range of sizes gives a rare small or large class a cluster of its own.
    starts = torch.linspace(log_sizes.quantile(0.02), log_sizes.quantile(0.98), count)
    means = shapes[(log_sizes - starts[:, None]).abs().argmin(1)]
    for _ in range(_K_MEANS_ITERATIONS):
        nearest = shape_iou(shapes, means).argmax(1)
        means = means.scatter_reduce(0, nearest[:, None].expand(-1, 2), shapes, "mean", include_self=False)
    by_area = sorted(means.tolist(), key=math.prod)
    return tuple((round(width, 2), round(height, 2)) for width, height in by_area)


def k_means_by_level(shapes: Tensor, strides: Sequence[int], count: int) -> tuple[Shapes, ...]:
    """Finds `count` anchor shapes for each pyramid level, from the (N, 2) shapes that suit its stride.

    A level with too few objects to cluster gets shapes of four cells, in a range of aspect ratios.
    """
    size_limits = torch.tensor(strides[:-1]) * _MAX_CELLS_PER_OBJECT
    levels = torch.bucketize(shapes.prod(1).sqrt(), size_limits)
    ratios = torch.logspace(-1, 1, count, base=2).tolist()
    by_level = []
    for level, stride in enumerate(strides):
        on_level = shapes[levels == level]
        if len(on_level) > count:
            by_level.append(k_means(on_level, count))
        else:
            by_level.append(anchor_shapes([4 * stride], ratios))
    return tuple(by_level)


def choose_grid_stride(shapes: Tensor) -> Literal[16, 32]:
    """Picks the stride of a detector with one grid, for objects of these (N, 2) widths and heights.

    Such a detector cannot place an object that is smaller than a cell.
    """
    return 16 if shapes.prod(1).sqrt().quantile(0.05) < 32 else 32
