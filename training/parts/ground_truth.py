"""The ground truth of one training image, as tensors."""

from typing import NamedTuple

import torch
from torch import Tensor


class GroundTruth(NamedTuple):
    """One image's ground truth, with M objects. Boxes are float32 corners in pixels of the input."""

    boxes: Tensor
    """(M, 4) boxes of the objects."""
    classes: Tensor
    """(M,) int64 classes of the objects, from 0. Background is not a class."""
    image_size: Tensor
    """(2,) width and height of the image, in pixels. The rest of the input is padding."""
    ignored: Tensor = torch.zeros(0, 4)
    """(N, 4) boxes of crowds and difficult objects, which are neither to be found nor background."""
    proposals: Tensor = torch.zeros(0, 4)
    """(N, 4) boxes from selective search, for the detectors that use it."""

    def to(self, device: torch.device) -> "GroundTruth":
        return GroundTruth(*(part.to(device) for part in self))

    def in_ignored_region(self, boxes: Tensor) -> Tensor:
        """Returns an (N,) mask of the (N, 4) boxes that have more than half their area in one ignored box."""
        top_left = torch.maximum(boxes[:, None, :2], self.ignored[:, :2])
        bottom_right = torch.minimum(boxes[:, None, 2:], self.ignored[:, 2:])
        intersections = (bottom_right - top_left).clamp(min=0).prod(-1)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(-1, keepdim=True)
        return (intersections > areas / 2).any(1)
