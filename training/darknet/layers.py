"""Darknet's layers in torch. Each is built from its section and the shapes of the layers before it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.darknet.cfg import Section
from tracklane.training.parts.coders import decode_in_cell
from tracklane.training.parts.yolo_grid import CENTRE, SIDES, YoloGrid, reorg

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": lambda: nn.LeakyReLU(0.1),
    "linear": nn.Identity,
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "swish": nn.SiLU,
}
_NEUTRAL_VALUES = {
    **dict.fromkeys(("antialiasing", "assisted_excitation", "background", "binary", "bin_output"), "0"),
    **dict.fromkeys(("cbn", "coordconv", "dontload", "dontloadscales", "extra", "flatten", "flipped"), "0"),
    **dict.fromkeys(("maxpool_depth", "new_coords", "reverse", "rotate", "stretch", "sway", "xnor"), "0"),
    **dict.fromkeys(("alpha", "beta", "scale"), "1"),
    **dict.fromkeys(("share_index", "stride_x", "stride_y", "tree", "weights_type"), "none"),
    "coords": "4",
}
"""The unsupported options of Darknet and its forks, each with the one value at which it changes nothing."""


class MapShape(NamedTuple):
    """The shape of a layer's output, whatever the size of the input."""

    channels: int
    stride: float
    """Input pixels from one cell to the next."""


class Layer(NamedTuple):
    """A layer's module, the shape of its output, and where its inputs come from."""

    module: nn.Module
    shape: MapShape
    sources: Sequence[int] = (-1,)
    """The layers whose outputs it takes, counted back from it: -1 is the one before."""


class _Lambda(nn.Module):
    """A function without weights, as a module."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class YoloHead(nn.Module):
    """A `[region]` (YOLOv2) or `[yolo]` (YOLOv3) layer, which decodes a predictor's map."""

    def __init__(self, section: Section, input_shape: MapShape) -> None:
        super().__init__()
        self.num_classes = section.integer("classes", 20)
        self._stride = round(input_shape.stride)
        is_region = section.layer_type == "region"
        unit = self._stride if is_region else 1  # YOLOv2 gives its anchors in cells, and YOLOv3 in pixels.
        sides = [unit * value for value in section.numbers("anchors")]
        anchors = list(zip(sides[::2], sides[1::2], strict=False))
        mask = section.numbers("mask", range(section.integer("num", 1)))
        if not all(0 <= index < len(anchors) for index in mask):
            raise section.error(f"uses more anchors than the {len(anchors)} that it lists")
        self._anchors = tuple(anchors[int(index)] for index in mask)
        self._softmax = is_region and section.flag("softmax")
        self._scale_xy = section.numbers("scale_x_y", [1])[0]
        needed = len(mask) * (5 + self.num_classes)
        if input_shape.channels != needed:
            raise section.error(f"needs {needed} filters before it, and there are {input_shape.channels}")

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (batch, N, 4) boxes, as corners in input pixels, and their (batch, N, classes) scores."""
        grid = YoloGrid([features], [self._anchors], [self._stride])
        if self._scale_xy == 1:
            return grid.boxes, grid.scores(self._softmax)
        # `scale_x_y` widens the range of a centre around the middle of its cell.
        centres = (grid.codes[..., CENTRE] - 0.5) * self._scale_xy + 0.5
        codes = torch.cat([centres, grid.codes[..., SIDES]], 2)
        return decode_in_cell(codes, grid.anchors, grid.strides), grid.scores(self._softmax)


def build_layer(section: Section, earlier: Sequence[MapShape]) -> Layer:
    """Builds a section's layer. `earlier` has the shape of the image, then of each layer before this one."""
    if section.layer_type not in _BUILDERS:
        raise section.error("is not a supported layer")
    for name, value in section.options.items():
        if name in _NEUTRAL_VALUES and value.removesuffix(".0") != _NEUTRAL_VALUES[name]:
            raise section.error(f"has {name}={value}, which is not supported")
    return _BUILDERS[section.layer_type](section, earlier)


def _activation(section: Section, default: str) -> nn.Module:
    name = section.options.get("activation", default)
    if name not in _ACTIVATIONS:
        raise section.error(f"has activation={name}, which is not supported")
    return _ACTIVATIONS[name]()


def _sources(section: Section, name: str, earlier: Sequence[MapShape]) -> list[int]:
    """Returns the layers that the option `name` refers to, as negative offsets from this layer.

    A .cfg file may give either such offsets or absolute layer indices.
    """
    count = len(earlier) - 1
    sources = [int(number if number < 0 else number - count) for number in section.numbers(name)]
    if not all(-count <= source < 0 for source in sources):
        raise section.error(f"has {name}={section.options[name]}, which is not a layer before it")
    return sources


def _convolution(section: Section, earlier: Sequence[MapShape]) -> Layer:
    channels, input_stride = earlier[-1]
    batch_norm = section.flag("batch_normalize")
    filters = section.integer("filters", 1)
    size = section.integer("size", 1)
    stride = section.integer("stride", 1)
    groups = section.integer("groups", 1)
    dilation = section.integer("dilation", 1)
    padding = size // 2 if section.flag("pad") else section.integer("padding", 0, minimum=0)
    if channels % groups or filters % groups:
        raise section.error(f"cannot part {channels} channels and {filters} filters into {groups} groups")
    module = nn.Sequential(
        nn.Conv2d(channels, filters, size, stride, padding * dilation, dilation, groups, bias=not batch_norm),
        nn.BatchNorm2d(filters, eps=1e-6) if batch_norm else nn.Identity(),
        _activation(section, "logistic"),
    )
    return Layer(module, MapShape(filters, input_stride * stride))


def _max_pool(section: Section, earlier: Sequence[MapShape]) -> Layer:
    channels, input_stride = earlier[-1]
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    if section.integer("padding", size - 1, minimum=0) != size - 1:
        raise section.error("has a padding of its own, which is not supported")
    # Darknet pads by size - 1 in all, and puts an odd cell at the right and bottom.
    pool = nn.Sequential(nn.MaxPool2d(size, stride, (size - 1) // 2))
    if size % 2 == 0 and (size, stride) != (2, 2):
        pool.insert(0, nn.ConstantPad2d((0, 1, 0, 1), -1e4))
    return Layer(pool, MapShape(channels, input_stride * stride))


def _route(section: Section, earlier: Sequence[MapShape]) -> Layer:
    """Builds a layer that concatenates earlier outputs, or one group of the channels of each."""
    sources = _sources(section, "layers", earlier)
    groups = section.integer("groups", 1)
    group = section.integer("group_id", 0, minimum=0)
    strides = {earlier[source].stride for source in sources}
    if len(strides) > 1 or group >= groups:
        raise section.error("joins layers of different sizes, or takes a group that is not there")

    def concatenate(*maps: Tensor) -> Tensor:
        return torch.cat([features.chunk(groups, 1)[group] for features in maps], 1)

    channels = sum(earlier[source].channels // groups for source in sources)
    return Layer(_Lambda(concatenate), MapShape(channels, strides.pop()), sources)


def _shortcut(section: Section, earlier: Sequence[MapShape]) -> Layer:
    """Builds a residual connection, which adds earlier outputs to that of the layer before."""
    sources = [-1, *_sources(section, "from", earlier)]
    activation = _activation(section, "linear")
    if len({earlier[source] for source in sources}) > 1:
        raise section.error("adds layers of different shapes, which is not supported")
    return Layer(_Lambda(lambda first, *others: activation(sum(others, first))), earlier[-1], sources)


def _upsample(section: Section, earlier: Sequence[MapShape]) -> Layer:
    channels, input_stride = earlier[-1]
    factor = section.integer("stride", 2)
    module = _Lambda(lambda features: functional.interpolate(features, scale_factor=factor))
    return Layer(module, MapShape(channels, input_stride / factor))


def _reorg(section: Section, earlier: Sequence[MapShape]) -> Layer:
    channels, input_stride = earlier[-1]
    stride = section.integer("stride", 1)
    module = _Lambda(lambda features: reorg(features, stride))
    return Layer(module, MapShape(channels * stride**2, input_stride * stride))


def _dropout(section: Section, earlier: Sequence[MapShape]) -> Layer:
    return Layer(nn.Identity(), earlier[-1])


def _head(section: Section, earlier: Sequence[MapShape]) -> Layer:
    return Layer(YoloHead(section, earlier[-1]), earlier[-1])


_BUILDERS: dict[str, Callable[[Section, Sequence[MapShape]], Layer]] = {
    "conv": _convolution,
    "convolutional": _convolution,
    "dropout": _dropout,
    "max": _max_pool,
    "maxpool": _max_pool,
    "region": _head,
    "reorg": _reorg,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "yolo": _head,
}
