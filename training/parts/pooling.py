"""Cuts a 7x7 piece of features out for each region.

torchvision's operators do that. TensorRT has no RoI pooling, and RoIAlign only as a plug-in, so an exported
graph gets the same values from plain operators.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, roi_align, roi_pool

from tracklane.training.parts.selection import take

SIDE = 7
_WINDOWS = (1, 2, 4, 8)
MAX_POOLED_CELLS = SIDE * (2 * _WINDOWS[-1] - 1)
"""The longest region that an exported graph's max-pooling covers."""


class Pooling(NamedTuple):
    strides: Sequence[int]
    """Of the maps. Each is twice the one before."""
    samples: int
    """RoIAlign's for each side of a bin. 0 is RoI max-pooling."""
    usual_side: float = 224
    """A region of this size is cut from the map of stride 16."""

    def __call__(self, maps: Sequence[Tensor], regions: Tensor | Sequence[Tensor]) -> Tensor:
        """(all regions, channels, 7, 7), from each picture's (N, 4) regions within it."""
        if torch.onnx.is_in_onnx_export():
            assert isinstance(regions, Tensor)
            return self.with_plain_operators(maps, regions)
        numbered = torch.cat([functional.pad(each, (1, 0), value=n) for n, each in enumerate(regions)])
        strides = self.stride_for(numbered[:, 1:])
        pooled = maps[0].new_zeros(len(numbered), maps[0].shape[1], SIDE, SIDE)
        for features, stride in zip(maps, self.strides, strict=True):
            here = strides == stride
            arguments = features.float(), numbered[here], SIDE, 1 / stride
            pieces = roi_align(*arguments, self.samples) if self.samples else roi_pool(*arguments)
            pooled[here] = pieces.to(pooled.dtype)
        return pooled

    def stride_for(self, regions: Tensor) -> Tensor:
        """FPN's level floor(4 + log2(size / 224)), as a stride."""
        areas = box_area(regions)
        strides = torch.full_like(areas, self.strides[0])
        for stride in self.strides[1:]:
            strides = strides.masked_fill(areas >= (self.usual_side * stride / 16) ** 2, stride)
        return strides

    def with_plain_operators(self, maps: Sequence[Tensor], regions: Tensor) -> Tensor:
        if self.samples:
            return self._aligned(maps, regions)
        (features,), (stride,) = maps, self.strides
        return _max_pooled(features, regions / stride)

    def _aligned(self, maps: Sequence[Tensor], regions: Tensor) -> Tensor:
        """The maps are laid one below the other, so that one sampling serves regions of all levels."""
        batch, channels, height, width = maps[0].shape
        coarser = (functional.pad(each, (0, width - each.shape[3])) for each in maps[1:])
        sheet = torch.cat([maps[0], *coarser], 2)
        strides = self.stride_for(regions)[..., None]
        shrinking, points = self.strides[0] / strides, SIDE * self.samples
        left, top, right, bottom = (regions / strides).split(1, -1)

        def along(start: Tensor, end: Tensor, cells: int, offset: Tensor | int, whole: int) -> Tensor:
            """A sample beyond its map is sent off the sheet, where it reads 0."""
            steps, limit = (torch.arange(points, device=regions.device) + 0.5) / points, cells * shrinking
            places = start + (end - start).clamp(min=1) * steps
            return ((torch.minimum(places, limit - 1) + 0.5 + offset) / whole).masked_fill(places > limit, 2)

        x = along(left, right, width, 0, width)
        y = along(top, bottom, height, 2 * height * (1 - shrinking), sheet.shape[2])
        grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1).flatten(1, 2)
        sampled = functional.grid_sample(sheet, 2 * grid - 1, align_corners=False)
        bins = functional.avg_pool2d(sampled, self.samples) if self.samples > 1 else sampled
        return (
            bins.reshape(batch, channels, -1, SIDE * SIDE).transpose(1, 2).reshape(-1, channels, SIDE, SIDE)
        )


def _max_pooled(features: Tensor, regions: Tensor) -> Tensor:
    """Four windows whose sides are powers of two cover any bin, and their maxima are tabulated."""
    _, channels, height, width = features.shape
    tables = [
        functional.max_pool2d(functional.pad(features, (0, across - 1, 0, down - 1)), (down, across), 1)
        for down in _WINDOWS
        for across in _WINDOWS
    ]
    table = torch.cat(tables, 2).flatten(2).transpose(1, 2)
    left, top, right, bottom = (regions + 0.5).floor().split(1, -1)

    def along(start: Tensor, end: Tensor, cells: int) -> tuple[list[Tensor], Tensor, Tensor]:
        """For each bin: where its two windows start, which size they have, and whether it has any cell."""
        edges = torch.arange(SIDE + 1, device=regions.device) * ((end - start + 1).clamp(min=1) / SIDE)
        first, beyond = (start + edges[..., :-1].floor()).long(), (start + edges[..., 1:].ceil()).long()
        last_cell = torch.full_like(first, cells - 1)
        span = torch.minimum(beyond, last_cell + 1) - first
        reached = torch.stack([(span >= window).long() for window in _WINDOWS[1:]], -1)
        window = 1 + (reached * first.new_tensor(_WINDOWS[:-1])).sum(-1)
        starts = [torch.minimum(place, last_cell).clamp(min=0) for place in (first, first + span - window)]
        return starts, reached.sum(-1), span > 0

    (xs, across, wide), (ys, down, high) = along(left, right, width), along(top, bottom, height)
    sheets = (down[..., None] * len(_WINDOWS) + across[:, :, None]) * height
    cells = (((sheets + y[..., None]) * width + x[:, :, None]).flatten(1) for y in ys for x in xs)
    pooled = torch.stack([take(table, each) for each in cells]).amax(0)
    pooled = pooled * (high[..., None] & wide[:, :, None]).flatten(1)[..., None]
    return pooled.reshape(-1, SIDE, SIDE, channels).permute(0, 3, 1, 2)
