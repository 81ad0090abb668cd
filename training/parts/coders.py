"""How a box is written relative to an anchor. Each `decode` inverts its `encode`. Shapes broadcast."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_LARGEST_EXPONENT = math.log(1000 / 16)
"""Takes the smallest anchor to the largest picture, and keeps an untrained network's boxes finite."""


def centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


class DeltaCoder(NamedTuple):
    """Of the R-CNN family and SSD: a shift in units of the anchor's sides, and the logarithm of a growth."""

    shift_weight: float = 1
    growth_weight: float = 1

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        (centres, sides), (origins, units) = centres_and_sides(boxes), centres_and_sides(anchors)
        shifts, growths = (centres - origins) / units, (sides / units).log()
        return torch.cat([self.shift_weight * shifts, self.growth_weight * growths], -1)

    def decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        origins, units = centres_and_sides(anchors)
        shifts, growths = deltas[..., :2] / self.shift_weight, deltas[..., 2:] / self.growth_weight
        return corners(origins + shifts * units, units * growths.clamp(max=_LARGEST_EXPONENT).exp())


PLAIN, WEIGHTED = DeltaCoder(), DeltaCoder(10, 5)


def encode_in_cell(boxes: Tensor, anchors: Tensor, strides: Tensor) -> Tensor:
    """Of YOLOv2 and v3: the centre's place in the anchor's cell, from 0 to 1, and the growth as above."""
    (centres, sides), (origins, units) = centres_and_sides(boxes), centres_and_sides(anchors)
    return torch.cat([(centres - origins) / strides + 0.5, (sides / units).log()], -1)


def decode_in_cell(codes: Tensor, anchors: Tensor, strides: Tensor) -> Tensor:
    origins, units = centres_and_sides(anchors)
    sides = units * codes[..., 2:].clamp(max=_LARGEST_EXPONENT).exp()
    return corners(origins + (codes[..., :2] - 0.5) * strides, sides)
