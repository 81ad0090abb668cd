"""Darknet's layers in torch. Each is made from its section and the shapes of the layers before it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracklane.training.darknet.cfg import Section
from tracklane.training.parts.coders import decode_in_cell
from tracklane.training.parts.grid import Grid, reorg

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": lambda: nn.LeakyReLU(0.1),
    "linear": nn.Identity,
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "swish": nn.SiLU,
}
# Options of Darknet's forks that change what a layer computes, each with the value that does not.
_UNSUPPORTED = {
    **dict.fromkeys(("antialiasing", "assisted_excitation", "background", "binary", "bin_output"), "0"),
    **dict.fromkeys(("cbn", "coordconv", "dontload", "dontloadscales", "extra", "flatten", "flipped"), "0"),
    **dict.fromkeys(("maxpool_depth", "new_coords", "reverse", "rotate", "stretch", "sway", "xnor"), "0"),
    **dict.fromkeys(("alpha", "beta", "scale"), "1"),
    **dict.fromkeys(("share_index", "stride_x", "stride_y", "tree", "weights_type"), "none"),
    "coords": "4",
}


class Shape(NamedTuple):
    channels: int
    stride: float


class Layer(NamedTuple):
    module: nn.Module
    shape: Shape
    sources: Sequence[int] = (-1,)
    """Its inputs, counted back from it."""


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Head(nn.Module):
    """[region] or [yolo]: from a predictor's map to boxes and scores."""

    def __init__(self, section: Section, before: Shape) -> None:
        super().__init__()
        self.classes, self._stride = section.whole("classes", 20), round(before.stride)
        values, is_region = section.numbers("anchors"), section.kind == "region"
        unit = self._stride if is_region else 1  # YOLOv2 counts in cells.
        priors = [
            (unit * width, unit * height) for width, height in zip(values[::2], values[1::2], strict=False)
        ]
        mask = section.numbers("mask", range(section.whole("num", 1)))
        if not all(0 <= number < len(priors) for number in mask):
            raise section.refusal(f"uses more anchors than the {len(priors)} that it lists")
        self._priors = tuple(priors[int(number)] for number in mask)
        self._exclusive = is_region and bool(section.whole("softmax", 0, least=0))
        self._reach = section.numbers("scale_x_y", [1])[0]
        if before.channels != (needed := len(mask) * (5 + self.classes)):
            raise section.refusal(f"needs {needed} filters before it, and there are {before.channels}")

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        grid = Grid([features], [self._priors], [self._stride])
        if self._reach == 1:
            return grid.boxes, grid.scores(self._exclusive)
        codes = torch.cat([(grid.codes[..., :2] - 0.5) * self._reach + 0.5, grid.codes[..., 2:]], 2)
        return decode_in_cell(codes, grid.anchors, grid.strides), grid.scores(self._exclusive)


def make_layer(section: Section, earlier: Sequence[Shape]) -> Layer:
    """`earlier` starts with the picture's shape."""
    if section.kind not in _MAKERS:
        raise section.refusal("is not a supported layer")
    for name, value in section.options.items():
        if _UNSUPPORTED.get(name, value) not in (value, value.removesuffix(".0")):
            raise section.refusal(f"has {name}={value}, which is not supported")
    return _MAKERS[section.kind](section, earlier)


def _activation(section: Section, default: str) -> nn.Module:
    if (name := section.options.get("activation", default)) not in _ACTIVATIONS:
        raise section.refusal(f"has activation={name}, which is not supported")
    return _ACTIVATIONS[name]()


def _sources(section: Section, name: str, earlier: Sequence[Shape]) -> list[int]:
    count = len(earlier) - 1
    sources = [int(number if number < 0 else number - count) for number in section.numbers(name)]
    if not all(-count <= source < 0 for source in sources):
        raise section.refusal(f"has {name}={section.options[name]}, which is not a layer before it")
    return sources


def _convolution(section: Section, earlier: Sequence[Shape]) -> Layer:
    (channels, before), normalised = earlier[-1], section.whole("batch_normalize", 0, least=0)
    filters, size, stride, groups, dilation = (
        section.whole(name, 1) for name in ("filters", "size", "stride", "groups", "dilation")
    )
    padding = size // 2 if section.whole("pad", 0, least=0) else section.whole("padding", 0, least=0)
    if channels % groups or filters % groups:
        raise section.refusal(f"cannot part {channels} channels and {filters} filters into {groups} groups")
    convolution = nn.Conv2d(
        channels, filters, size, stride, padding * dilation, dilation, groups, not normalised
    )
    norm = nn.BatchNorm2d(filters, eps=1e-6) if normalised else nn.Identity()
    return Layer(
        nn.Sequential(convolution, norm, _activation(section, "logistic")), Shape(filters, before * stride)
    )


def _max_pool(section: Section, earlier: Sequence[Shape]) -> Layer:
    """Darknet pads by size - 1 in all, and puts an odd cell at the right and bottom."""
    stride = section.whole("stride", 1)
    size = section.whole("size", stride)
    if section.whole("padding", size - 1, least=0) != size - 1:
        raise section.refusal("has a padding of its own, which is not supported")
    pool = nn.Sequential(nn.MaxPool2d(size, stride, (size - 1) // 2))
    if size % 2 == 0 and (size, stride) != (2, 2):
        pool.insert(0, nn.ConstantPad2d((0, 1, 0, 1), -1e4))
    return Layer(pool, earlier[-1]._replace(stride=earlier[-1].stride * stride))


def _route(section: Section, earlier: Sequence[Shape]) -> Layer:
    sources = _sources(section, "layers", earlier)
    groups, group = section.whole("groups", 1), section.whole("group_id", 0, least=0)
    if len({earlier[source].stride for source in sources}) > 1 or group >= groups:
        raise section.refusal("joins layers of different sizes, or takes a group that is not there")
    shape = Shape(sum(earlier[source].channels // groups for source in sources), earlier[sources[0]].stride)
    return Layer(
        _Function(lambda *maps: torch.cat([each.chunk(groups, 1)[group] for each in maps], 1)), shape, sources
    )


def _shortcut(section: Section, earlier: Sequence[Shape]) -> Layer:
    sources, activation = [-1, *_sources(section, "from", earlier)], _activation(section, "linear")
    if len({earlier[source] for source in sources}) > 1:
        raise section.refusal("adds layers of different shapes, which is not supported")
    return Layer(_Function(lambda first, *others: activation(sum(others, first))), earlier[-1], sources)


def _upsample(section: Section, earlier: Sequence[Shape]) -> Layer:
    (channels, before), factor = earlier[-1], section.whole("stride", 2)
    return Layer(
        _Function(lambda each: functional.interpolate(each, scale_factor=factor)),
        Shape(channels, before / factor),
    )


def _reorg(section: Section, earlier: Sequence[Shape]) -> Layer:
    (channels, before), stride = earlier[-1], section.whole("stride", 1)
    return Layer(_Function(lambda each: reorg(each, stride)), Shape(channels * stride**2, before * stride))


def _head(section: Section, earlier: Sequence[Shape]) -> Layer:
    return Layer(Head(section, earlier[-1]), earlier[-1])


_MAKERS: dict[str, Callable[[Section, Sequence[Shape]], Layer]] = {
    "conv": _convolution,
    "convolutional": _convolution,
    "dropout": lambda _, earlier: Layer(nn.Identity(), earlier[-1]),
    "max": _max_pool,
    "maxpool": _max_pool,
    "region": _head,
    "reorg": _reorg,
    "route": _route,
    "shortcut": _shortcut,
    "upsample": _upsample,
    "yolo": _head,
}
