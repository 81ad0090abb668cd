"""Box coders, which express a box relative to an anchor, as the target that a network regresses.

Boxes, anchors and their codes are all (..., 4), and broadcast together. Each decoding inverts its encoding.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)
"""The clamp on a decoded scale, which keeps an untrained network's boxes finite.

It still lets the smallest anchor grow to the size of the largest image.
"""


def centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Splits (..., 4) corners into (..., 2) centres and (..., 2) widths and heights."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    """The inverse of `centres_and_sides`."""
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


class DeltaCoder(NamedTuple):
    """The box coder of the R-CNN family and SSD.

    Its deltas are dx and dy, the centre's shift in units of the anchor's sides, then dw and dh, the
    logarithms of the scale from the anchor's sides to the box's. Each pair is multiplied by its weight.
    """

    shift_weight: float = 1
    scale_weight: float = 1

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """Returns the deltas that turn `anchors` into `boxes`."""
        centres, sides = centres_and_sides(boxes)
        anchor_centres, anchor_sides = centres_and_sides(anchors)
        shifts = (centres - anchor_centres) / anchor_sides
        log_scales = (sides / anchor_sides).log()
        return torch.cat([self.shift_weight * shifts, self.scale_weight * log_scales], -1)

    def decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """Returns the boxes that `deltas` make of `anchors`."""
        anchor_centres, anchor_sides = centres_and_sides(anchors)
        shifts = deltas[..., :2] / self.shift_weight
        log_scales = deltas[..., 2:] / self.scale_weight
        centres = anchor_centres + shifts * anchor_sides
        return corners(centres, anchor_sides * log_scales.clamp(max=_MAX_LOG_SCALE).exp())


UNWEIGHTED_CODER = DeltaCoder()
"""The coder of the RPN and of R-CNN's regressors."""
WEIGHTED_CODER = DeltaCoder(shift_weight=10, scale_weight=5)
"""The coder of the RoI head and of SSD, whose paper has the weights as variances of 0.1 and 0.2."""


def encode_in_cell(boxes: Tensor, anchors: Tensor, strides: Tensor) -> Tensor:
    """Encodes boxes as YOLOv2 and v3 do. `strides` is (..., 1): the side of each anchor's cell, in pixels.

    A code is the centre's x and y within the anchor's cell, from 0 to 1, then `DeltaCoder`'s dw and dh.
    """
    centres, sides = centres_and_sides(boxes)
    anchor_centres, anchor_sides = centres_and_sides(anchors)
    return torch.cat([(centres - anchor_centres) / strides + 0.5, (sides / anchor_sides).log()], -1)


def decode_in_cell(codes: Tensor, anchors: Tensor, strides: Tensor) -> Tensor:
    """The inverse of `encode_in_cell`."""
    anchor_centres, anchor_sides = centres_and_sides(anchors)
    sides = anchor_sides * codes[..., 2:].clamp(max=_MAX_LOG_SCALE).exp()
    return corners(anchor_centres + (codes[..., :2] - 0.5) * strides, sides)
