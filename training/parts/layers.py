"""Stacks of layers, written as the papers tabulate them.

`64@7/2` is a 7x7 convolution with 64 filters and stride 2, padded to keep its place; `256@3v` is not padded.
`M` is a 2x2 max-pool with stride 2.
"""

import re
from collections.abc import Callable, Sequence

from torch import nn

Style = Callable[[nn.Conv2d], Sequence[nn.Module]]
"""Completes a convolution with its normalisation and activation."""

_CONVOLUTION = re.compile(r"(\d+)@(\d+)(?:/(\d+))?(v?)")


def relu(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    return convolution, nn.ReLU(inplace=True)


def leaky(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    return convolution, nn.LeakyReLU(0.1, inplace=True)


def normalised_relu(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    convolution.bias = None
    return convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)


def normalised_leaky(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    convolution.bias = None
    return convolution, nn.BatchNorm2d(convolution.out_channels), nn.LeakyReLU(0.1, inplace=True)


class Stack(nn.Sequential):
    def __init__(self, channels: int, layers: str, style: Style) -> None:
        super().__init__()
        for layer in layers.split():
            if layer == "M":
                self.append(nn.MaxPool2d(2, ceil_mode=True))
            elif parts := _CONVOLUTION.fullmatch(layer):
                filters, size, stride = (int(number or 1) for number in parts.groups()[:3])
                convolution = nn.Conv2d(channels, filters, size, stride, 0 if parts[4] else size // 2)
                self.extend(style(initialised(convolution)))
                channels = filters
            else:
                raise ValueError(f"{layer!r} is not a layer such as 64@3/2")
        self.channels = channels
        """Of its output."""


def initialised(layer: nn.Conv2d) -> nn.Conv2d:
    """With torch's own initialisation, a deep stack without batch norm loses its signal."""
    nn.init.kaiming_normal_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def predictor(channels: int, biases: Sequence[float], size: int = 1) -> nn.Conv2d:
    """A last convolution, whose outputs start near `biases`."""
    layer = nn.Conv2d(channels, len(biases), size, padding=size // 2)
    nn.init.normal_(layer.weight, std=0.01 / size)
    layer.bias = nn.Parameter(layer.weight.new_tensor(biases))
    return layer


def fully_connected(inputs: int, width: int, dropout: float) -> nn.Sequential:
    """The fc6 and fc7 of AlexNet and VGG."""
    layers = ([nn.Linear(size, width), nn.ReLU(), nn.Dropout(dropout)] for size in (inputs, width))
    return nn.Sequential(nn.Flatten(), *(layer for group in layers for layer in group))
