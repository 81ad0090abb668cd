"""How large a network sees the user's pictures, and their objects."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tracklane.engines.manifest import InputSpec, Size
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.parts.network import Network

STEP = 32
"""Sides of letterboxed inputs are multiples of the coarsest stride."""
PADDING = 114
_MAX_SIDE = 640
_CAMERA_ASPECTS = (4 / 3, 1, 16 / 9)
_MAX_SHAPES = 20_000


def default_size(family: type[Network], images: Sequence[LabelledImage]) -> Size:
    """The smallest that shows the small classes well, since each pixel costs training time and cameras."""
    shares = defaultdict(list)
    for image in images:
        for label, (left, top, right, bottom), *_ in filter(lambda item: item.counts, image.annotations):
            shares[label].append(math.sqrt((right - left) * (bottom - top)) / max(image.size))
    small = np.quantile([np.median(each) for each in shares.values()], 0.25, method="lower")
    side = STEP * round(np.clip(family.OBJECT_PIXELS / small, family.MIN_DEFAULT_SIDE, _MAX_SIDE) / STEP)
    if family.FIT == "letterbox":
        return Size(side, side)
    aspect = float(np.median([image.size.width / image.size.height for image in images]))
    return rounded_up(content_size(Size(side, side), "letterbox", Size(1000, round(1000 * aspect))))


def content_size(size: Size, fit: str, picture: Size, factor: float = 1) -> Size:
    """What a picture is scaled to, for a design's `size`."""
    if fit == "stretch":
        picture = size
    factor *= min(min(size) / min(picture), max(size) / max(picture))
    return Size(*(max(1, round(side * factor)) for side in picture))


def rounded_up(size: Size) -> Size:
    return Size(*(max(2, math.ceil(side / STEP)) * STEP for side in size))


def object_shapes(size: Size, fit: str, images: Sequence[LabelledImage]) -> Tensor:
    """(N, 2) widths and heights in the input, spread a little as augmentation will spread them."""
    shapes = []
    for image in images:
        content = content_size(size, fit, image.size)
        across, down = content.width / image.size.width, content.height / image.size.height
        boxes = (item.box for item in image.annotations if item.counts)
        shapes += [((right - left) * across, (bottom - top) * down) for left, top, right, bottom in boxes]
    random = np.random.default_rng(0)
    drawn = random.choice(shapes, min(_MAX_SHAPES, 20 * len(shapes))).clip(2)
    return torch.tensor(drawn * random.lognormal(0, 0.1, drawn.shape), dtype=torch.float32)


def input_spec(network: Network) -> InputSpec:
    size = network.design.size
    if network.FIT == "stretch":
        return InputSpec("stretch", (size,))
    lying = [
        rounded_up(content_size(size, "letterbox", Size(900, round(900 * each)))) for each in _CAMERA_ASPECTS
    ]
    sizes = tuple(dict.fromkeys(each.turned(turns) for turns in (0, 1) for each in lying))
    largest = Size(network.most_side, network.most_side)
    return InputSpec("letterbox", sizes, PADDING, STEP, largest, batched=network.search is None)
