"""The papers' own backbones."""

from torch import Tensor, nn

from tracklane.training.parts.backbones import Backbone, Stages
from tracklane.training.parts.layers import Stack, initialised, leaky, normalised_leaky, relu

_VGG_TO_CONV4_3 = "64@3 64@3 M 128@3 128@3 M 256@3 256@3 256@3 M 512@3 512@3 512@3"
_VGG_CONV5 = "M 512@3 512@3 512@3"


def alexnet() -> Backbone:
    """To pool5, as Caffe has it."""

    def convolution(channels: int, filters: int, size: int, groups: int = 1) -> list[nn.Module]:
        return [*relu(initialised(nn.Conv2d(channels, filters, size, padding=size // 2, groups=groups)))]

    pool, norm = nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5)
    layers = [Stack(3, "96@11/4v", relu), pool, norm, *convolution(96, 256, 5, groups=2), pool, norm]
    layers += [*convolution(256, 384, 3), *convolution(384, 384, 3, 2), *convolution(384, 256, 3, 2), pool]
    return Backbone(Stages([nn.Sequential(*layers)]), [256])


def vgg16() -> Backbone:
    """To conv5_3."""
    return Backbone(Stages([Stack(3, f"{_VGG_TO_CONV4_3} {_VGG_CONV5}", relu)]), [512])


def dilated_vgg16() -> Backbone:
    """SSD's: conv4_3, and the fully connected layers as the convolutions conv6 and conv7."""
    conv6 = initialised(nn.Conv2d(512, 1024, 3, padding=6, dilation=6))
    rest = [Stack(512, _VGG_CONV5, relu), nn.MaxPool2d(3, 1, 1), *relu(conv6), Stack(1024, "1024@1", relu)]
    return Backbone(Stages([Stack(3, _VGG_TO_CONV4_3, relu), nn.Sequential(*rest)]), [512, 1024])


def extraction() -> Backbone:
    """The twenty convolutions of YOLOv1 that were pretrained."""
    layers = "64@7/2 M 192@3 M 128@1 256@3 256@1 512@3 M " + 4 * "256@1 512@3 " + "512@1 1024@3 M "
    return Backbone(Stages([Stack(3, layers + 2 * "512@1 1024@3 ", leaky)]), [1024])


def darknet19() -> Backbone:
    def group(filters: int, repeats: int) -> str:
        return f" M {filters}@3" + repeats * f" {filters // 2}@1 {filters}@3"

    fine = Stack(3, "32@3" + group(64, 0) + group(128, 1) + group(256, 1) + group(512, 2), normalised_leaky)
    return Backbone(Stages([fine, Stack(512, group(1024, 2), normalised_leaky)]), [512, 1024])


class _Residual(Stack):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, f"{channels // 2}@1 {channels}@3", normalised_leaky)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = super().forward(features)
        return features + change


def darknet53() -> Backbone:
    def stage(filters: int, repeats: int) -> nn.Sequential:
        blocks = (_Residual(filters) for _ in range(repeats))
        return nn.Sequential(Stack(filters // 2, f"{filters}@3/2", normalised_leaky), *blocks)

    fine = nn.Sequential(Stack(3, "32@3", normalised_leaky), stage(64, 1), stage(128, 2), stage(256, 8))
    return Backbone(Stages([fine, stage(512, 8), stage(1024, 4)]), [256, 512, 1024])
