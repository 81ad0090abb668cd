"""RoI pooling and RoIAlign, which cut a 7x7 piece of features out for each region of interest.

torchvision's operators do that in torch. TensorRT has no RoI pooling, and RoIAlign only as a plug-in, so an
exported graph gets the same values from plain operators.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, roi_align, roi_pool

from tracklane.training.parts.selection import gather_rows

POOLED_SIDE = 7
"""The number of bins along each side of a region."""
_WINDOWS = (1, 2, 4, 8)
"""The sides, in cells, of the windows whose maxima an exported graph tabulates."""
MAX_POOLED_CELLS = POOLED_SIDE * (2 * _WINDOWS[-1] - 1)
"""The longest side of a region, in cells, that an exported graph's max-pooling covers."""


class RoiPooler(NamedTuple):
    """Pools each region from the one feature map that suits its size."""

    strides: Sequence[int]
    """The stride of each map. Each is twice the one before."""
    sampling_ratio: int
    """RoIAlign's number of samples along each side of a bin. 0 selects RoI max-pooling."""
    canonical_box_size: float = 224
    """A region of this size, in pixels, is pooled from the map of stride 16."""

    def __call__(self, maps: Sequence[Tensor], regions: Tensor | Sequence[Tensor]) -> Tensor:
        """Returns (all regions, channels, 7, 7) features, for each image's (R, 4) regions within it."""
        if torch.onnx.is_in_onnx_export():
            assert isinstance(regions, Tensor)
            return self.with_plain_operators(maps, regions)
        # torchvision takes each region with the index of its image in front.
        rois = torch.cat([functional.pad(boxes, (1, 0), value=index) for index, boxes in enumerate(regions)])
        strides = self.stride_for(rois[:, 1:])
        pooled = maps[0].new_zeros(len(rois), maps[0].shape[1], POOLED_SIDE, POOLED_SIDE)
        for features, stride in zip(maps, self.strides, strict=True):
            on_level = strides == stride
            if self.sampling_ratio:
                bins = roi_align(
                    features.float(), rois[on_level], POOLED_SIDE, 1 / stride, self.sampling_ratio
                )
            else:
                bins = roi_pool(features.float(), rois[on_level], POOLED_SIDE, 1 / stride)
            pooled[on_level] = bins.to(pooled.dtype)
        return pooled

    def stride_for(self, regions: Tensor) -> Tensor:
        """Returns for (..., 4) regions the stride of FPN's level floor(4 + log2(size / canonical size))."""
        areas = box_area(regions)
        strides = torch.full_like(areas, self.strides[0])
        for stride in self.strides[1:]:
            strides = strides.masked_fill(areas >= (self.canonical_box_size * stride / 16) ** 2, stride)
        return strides

    def with_plain_operators(self, maps: Sequence[Tensor], regions: Tensor) -> Tensor:
        """Pools (batch, R, 4) regions as an exported graph does. Max-pooling takes only one map."""
        if self.sampling_ratio:
            return self._roi_align(maps, regions)
        (features,) = maps
        return _roi_max_pool(features, regions / self.strides[0])

    def _roi_align(self, maps: Sequence[Tensor], regions: Tensor) -> Tensor:
        """Computes RoIAlign with `grid_sample`.

        The maps are laid one below the other in an atlas, so that one call serves the regions of all levels.
        """
        batch, channels, height, width = maps[0].shape
        coarser = [functional.pad(features, (0, width - features.shape[3])) for features in maps[1:]]
        atlas = torch.cat([maps[0], *coarser], 2)
        strides = self.stride_for(regions)[..., None]
        level_scale = self.strides[0] / strides  # The size of each region's map, relative to the finest.
        samples = POOLED_SIDE * self.sampling_ratio
        left, top, right, bottom = (regions / strides).split(1, -1)

        def sample_positions(
            start: Tensor, end: Tensor, finest_cells: int, offset: Tensor | int, atlas_cells: int
        ) -> Tensor:
            """Returns (batch, R, samples) positions along one axis, as fractions of the atlas."""
            steps = (torch.arange(samples, device=regions.device) + 0.5) / samples
            cells = finest_cells * level_scale
            positions = start + (end - start).clamp(min=1) * steps
            in_atlas = (torch.minimum(positions, cells - 1) + 0.5 + offset) / atlas_cells
            # A sample beyond its own map is sent off the atlas, where it reads 0.
            return in_atlas.masked_fill(positions > cells, 2)

        x = sample_positions(left, right, width, 0, width)
        rows_above = 2 * height * (1 - level_scale)  # The heights of the finer maps: a geometric series.
        y = sample_positions(top, bottom, height, rows_above, atlas.shape[2])
        grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1).flatten(1, 2)
        bins = functional.grid_sample(atlas, 2 * grid - 1, align_corners=False)
        if self.sampling_ratio > 1:
            bins = functional.avg_pool2d(bins, self.sampling_ratio)
        by_region = bins.reshape(batch, channels, -1, POOLED_SIDE * POOLED_SIDE).transpose(1, 2)
        return by_region.reshape(-1, channels, POOLED_SIDE, POOLED_SIDE)


class _BinWindows(NamedTuple):
    """The two max-pool windows, which may overlap, that together cover each RoI bin along one axis.

    Every tensor is (batch, R, 7).
    """

    starts: list[Tensor]
    """The first cell of the window at the bin's start, and that of the window at its end."""
    size_index: Tensor
    """The windows' size, as an index into `_WINDOWS`."""
    has_cells: Tensor
    """Whether the bin has any cell on the map."""


def _roi_max_pool(features: Tensor, regions: Tensor) -> Tensor:
    """Computes RoI max-pooling with a 2D sparse table, for (batch, R, 4) regions in feature-map cells.

    Four windows whose sides are powers of two cover any bin, and all such windows' maxima are tabulated.
    """
    _, channels, height, width = features.shape
    tables = [
        functional.max_pool2d(functional.pad(features, (0, across - 1, 0, down - 1)), (down, across), 1)
        for down in _WINDOWS
        for across in _WINDOWS
    ]
    table = torch.cat(tables, 2).flatten(2).transpose(1, 2)  # (batch, tables * height * width, channels)
    left, top, right, bottom = (regions + 0.5).floor().split(1, -1)
    columns, rows = _bin_windows(left, right, width), _bin_windows(top, bottom, height)
    table_tops = (rows.size_index[..., None] * len(_WINDOWS) + columns.size_index[:, :, None]) * height
    maxima = [
        gather_rows(table, ((table_tops + y[..., None]) * width + x[:, :, None]).flatten(1))
        for y in rows.starts
        for x in columns.starts
    ]
    pooled = torch.stack(maxima).amax(0)
    # An empty bin gives 0, as in torchvision.
    pooled = pooled * (rows.has_cells[..., None] & columns.has_cells[:, :, None]).flatten(1)[..., None]
    return pooled.reshape(-1, POOLED_SIDE, POOLED_SIDE, channels).permute(0, 3, 1, 2)


def _bin_windows(start: Tensor, end: Tensor, cells: int) -> _BinWindows:
    """Finds the windows for regions with these (batch, R, 1) first and last cells, on an axis of `cells`."""
    steps = torch.arange(POOLED_SIDE + 1, device=start.device)
    edges = steps * ((end - start + 1).clamp(min=1) / POOLED_SIDE)
    first = (start + edges[..., :-1].floor()).long()
    beyond = (start + edges[..., 1:].ceil()).long()
    last_cell = torch.full_like(first, cells - 1)
    span = torch.minimum(beyond, last_cell + 1) - first
    fits = torch.stack([(span >= window).long() for window in _WINDOWS[1:]], -1)
    # The largest window that fits, as a sum: 1 + 1 + 2 + 4 is 8.
    window = 1 + (fits * first.new_tensor(_WINDOWS[:-1])).sum(-1)
    starts = [torch.minimum(cell, last_cell).clamp(min=0) for cell in (first, first + span - window)]
    return _BinWindows(starts, size_index=fits.sum(-1), has_cells=span > 0)
