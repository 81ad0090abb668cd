"""What a detector is taught about one picture."""

from typing import NamedTuple

import torch
from torch import Tensor


class Truth(NamedTuple):
    boxes: Tensor
    """(objects, 4)."""
    classes: Tensor
    """(objects,), from 0. Background is not a class."""
    extent: Tensor
    """Width and height of the picture. The rest of the input is padding."""
    ignored: Tensor = torch.zeros(0, 4)
    """Crowds and difficult objects, which are neither to be found nor background."""
    proposals: Tensor = torch.zeros(0, 4)
    """From selective search, for the detectors that use it."""

    def to(self, device: torch.device) -> "Truth":
        return Truth(*(part.to(device) for part in self))

    def excuses(self, boxes: Tensor) -> Tensor:
        """Which of (N, 4) boxes lie mostly within something that is ignored."""
        starts = torch.maximum(boxes[:, None, :2], self.ignored[:, :2])
        ends = torch.minimum(boxes[:, None, 2:], self.ignored[:, 2:])
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(-1, keepdim=True)
        return ((ends - starts).clamp(min=0).prod(-1) > areas / 2).any(1)
