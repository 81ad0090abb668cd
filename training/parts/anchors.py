"""The boxes that predictions start from: their shapes, and their places on a feature map."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor

from tracklane.training.parts.coders import corners

_Side = Annotated[float, Meta(gt=0)]
Shapes = Annotated[tuple[tuple[_Side, _Side], ...], Meta(min_length=1)]
"""Widths and heights in pixels."""

RATIOS = (0.5, 1, 2)
_STRIDES_PER_OBJECT = 6
"""An object belongs to the finest level on which it spans fewer cells than this."""
_ROUNDS = 50


def shapes_of(sizes: Iterable[float], ratios: Sequence[float] = RATIOS) -> Shapes:
    return tuple((size * math.sqrt(ratio), size / math.sqrt(ratio)) for size in sizes for ratio in ratios)


def tile(shapes: Shapes, feature_map: Tensor, stride: float) -> Tensor:
    """(rows * columns * shapes, 4): each shape at the centre of each cell of the map."""
    rows, columns = (torch.arange(side, device=feature_map.device) + 0.5 for side in feature_map.shape[-2:])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1) * stride
    return corners(centres[:, :, None], torch.tensor(shapes, device=feature_map.device)).reshape(-1, 4)


def per_anchor(feature_map: Tensor, values: int) -> Tensor:
    """From (batch, shapes * values, rows, columns) to (batch, anchors, values), in the order of `tile`."""
    return feature_map.float().permute(0, 2, 3, 1).reshape(feature_map.shape[0], -1, values)


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """(N, M), for (N, 2) and (M, 2) shapes that share a centre."""
    shared = torch.minimum(first[:, None], second).prod(-1)
    return shared / (first.prod(-1)[:, None] + second.prod(-1) - shared)


def k_means(shapes: Tensor, count: int) -> Shapes:
    """The `count` most typical of (N, 2) shapes by the distance 1 - IoU, the smallest first."""
    sizes = shapes.prod(1).sqrt().log()
    # Starting evenly over the range of sizes gives a rare small or large class a cluster of its own.
    starts = torch.linspace(sizes.quantile(0.02), sizes.quantile(0.98), count)
    means = shapes[(sizes - starts[:, None]).abs().argmin(1)]
    for _ in range(_ROUNDS):
        nearest = shape_iou(shapes, means).argmax(1)
        means = means.scatter_reduce(0, nearest[:, None].expand(-1, 2), shapes, "mean", include_self=False)
    return tuple((round(w, 2), round(h, 2)) for w, h in sorted(means.tolist(), key=math.prod))


def k_means_by_level(shapes: Tensor, strides: Sequence[int], count: int) -> tuple[Shapes, ...]:
    """`count` for each level, from the shapes that suit its stride. One that few suit gets plain shapes."""
    limits = torch.tensor(strides[:-1]) * _STRIDES_PER_OBJECT
    levels = torch.bucketize(shapes.prod(1).sqrt(), limits)
    ratios = torch.logspace(-1, 1, count, base=2).tolist()
    return tuple(
        k_means(suited, count)
        if len(suited := shapes[levels == n]) > count
        else shapes_of([4 * stride], ratios)
        for n, stride in enumerate(strides)
    )


def single_stride(shapes: Tensor) -> Literal[16, 32]:
    """For a detector with one grid. It cannot place an object that is smaller than a cell."""
    return 16 if shapes.prod(1).sqrt().quantile(0.05) < 32 else 32
