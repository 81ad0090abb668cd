"""The sizes at which a network sees pictures and their objects, in training and in service.

A `fit` is "letterbox", which keeps a picture's shape and pads it, or "stretch", which fills the input.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tracklane.engines.manifest import InputSpec, Size
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.parts.network import Network

STRIDE = 32
"""The coarsest stride of any network, in pixels. The sides of letterboxed inputs are multiples of it."""
PADDING = 114
"""The grey level of padding."""
_MAX_DEFAULT_SIDE = 640
_CAMERA_ASPECTS = (4 / 3, 1, 16 / 9)
_MAX_SHAPES = 20_000


def default_size(family: type[Network], images: Sequence[LabelledImage]) -> Size:
    """Returns the smallest input that shows the small classes well, since each pixel costs time."""
    relative_sides = defaultdict(list)
    for image in images:
        for item in image.annotations:
            if item.counts:
                left, top, right, bottom = item.box
                side = math.sqrt((right - left) * (bottom - top))
                relative_sides[item.label].append(side / max(image.size))
    small = np.quantile([np.median(sides) for sides in relative_sides.values()], 0.25, method="lower")
    wanted = np.clip(family.OBJECT_PIXELS / small, family.MIN_DEFAULT_SIDE, _MAX_DEFAULT_SIDE)
    longer_side = STRIDE * round(wanted / STRIDE)
    square = Size(longer_side, longer_side)
    if family.FIT == "letterbox":
        return square
    aspect = float(np.median([image.size.width / image.size.height for image in images]))
    return round_up_to_stride(content_size(square, "letterbox", Size(1000, round(1000 * aspect))))


def content_size(input_size: Size, fit: str, picture: Size, zoom: float = 1) -> Size:
    """Returns the size that a picture is scaled to, without padding, and multiplied by `zoom`.

    A letterboxed picture's longer and shorter sides are fitted to those of `input_size`, so portrait and
    landscape pictures get the same scale.
    """
    if fit == "stretch":
        picture = input_size
    factor = zoom * min(min(input_size) / min(picture), max(input_size) / max(picture))
    return Size(*(max(1, round(side * factor)) for side in picture))


def round_up_to_stride(size: Size) -> Size:
    """Rounds each side up to a multiple of `STRIDE`, and to at least two strides."""
    return Size(*(max(2, math.ceil(side / STRIDE)) * STRIDE for side in size))


def object_shapes(input_size: Size, fit: str, images: Sequence[LabelledImage]) -> Tensor:
    """Returns a sample of the objects' (N, 2) float32 widths and heights, in the input's pixels.

    They are jittered a little, as augmentation will jitter them.
    """
    shapes = []
    for image in images:
        content = content_size(input_size, fit, image.size)
        x_scale, y_scale = content.width / image.size.width, content.height / image.size.height
        boxes = (item.box for item in image.annotations if item.counts)
        shapes += [((right - left) * x_scale, (bottom - top) * y_scale) for left, top, right, bottom in boxes]
    random = np.random.default_rng(0)
    sample = random.choice(shapes, min(_MAX_SHAPES, 20 * len(shapes))).clip(2)
    return torch.tensor(sample * random.lognormal(0, 0.1, sample.shape), dtype=torch.float32)


def input_spec(network: Network) -> InputSpec:
    """Returns the input of the network's bundle. A letterboxed one has a size for each usual camera shape."""
    size = network.design.size
    if network.FIT == "stretch":
        return InputSpec("stretch", (size,))
    landscape = [
        round_up_to_stride(content_size(size, "letterbox", Size(900, round(900 * aspect))))
        for aspect in _CAMERA_ASPECTS
    ]
    portrait = [each.turned(1) for each in landscape]
    return InputSpec(
        "letterbox",
        sizes=tuple(dict.fromkeys(landscape + portrait)),
        padding=PADDING,
        step=STRIDE,
        largest=Size(network.max_side, network.max_side),
        batched=network.search is None,
    )
