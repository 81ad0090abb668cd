"""Common layers, and stacks of convolutions that are written down as the papers tabulate them."""

import re
from collections.abc import Callable, Sequence

from torch import nn

ConvBlock = Callable[[nn.Conv2d], Sequence[nn.Module]]
"""A function that completes a convolution with its normalisation and activation."""

_CONVOLUTION = re.compile(r"(?P<filters>\d+)@(?P<size>\d+)(?:/(?P<stride>\d+))?(?P<valid>v?)")


def conv_relu(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    return convolution, nn.ReLU(inplace=True)


def conv_leaky(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    return convolution, nn.LeakyReLU(0.1, inplace=True)


def conv_bn_relu(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    convolution.bias = None
    return convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)


def conv_bn_leaky(convolution: nn.Conv2d) -> Sequence[nn.Module]:
    convolution.bias = None
    return convolution, nn.BatchNorm2d(convolution.out_channels), nn.LeakyReLU(0.1, inplace=True)


class ConvStack(nn.Sequential):
    """Convolutions and max-pools, built from a text such as `64@7/2 M 256@3v`.

    `64@7/2` is a 7x7 convolution with 64 filters and stride 2, padded by half its size. A final `v` ("valid")
    leaves out the padding. `M` is a 2x2 max-pool with stride 2.
    """

    def __init__(self, in_channels: int, layers: str, block: ConvBlock) -> None:
        super().__init__()
        channels = in_channels
        for layer in layers.split():
            if layer == "M":
                self.append(nn.MaxPool2d(2, ceil_mode=True))
            elif match := _CONVOLUTION.fullmatch(layer):
                filters, size, stride = int(match["filters"]), int(match["size"]), int(match["stride"] or 1)
                padding = 0 if match["valid"] else size // 2
                self.extend(block(kaiming_init(nn.Conv2d(channels, filters, size, stride, padding))))
                channels = filters
            else:
                raise ValueError(f"{layer!r} is not a layer such as 64@3/2")
        self.out_channels = channels


def kaiming_init(layer: nn.Conv2d) -> nn.Conv2d:
    """Gives a convolution He's initial weights, and returns it.

    With torch's own initialisation, a deep stack without batch norm loses its signal.
    """
    nn.init.kaiming_normal_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def predictor(in_channels: int, biases: Sequence[float], size: int = 1) -> nn.Conv2d:
    """Builds a head's output convolution, with one channel for each initial bias and near-zero weights."""
    layer = nn.Conv2d(in_channels, len(biases), size, padding=size // 2)
    nn.init.normal_(layer.weight, std=0.01 / size)
    layer.bias = nn.Parameter(layer.weight.new_tensor(biases))
    return layer


def fully_connected(in_features: int, width: int, dropout: float) -> nn.Sequential:
    """Builds the two hidden layers that AlexNet and VGG call fc6 and fc7."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(in_features, width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Dropout(dropout),
    )
