"""The backbones of the detectors' papers, with random weights. `ConvStack` explains their notation."""

from torch import Tensor, nn

from tracklane.training.parts.backbones import Backbone, Stages
from tracklane.training.parts.layers import ConvStack, conv_bn_leaky, conv_leaky, conv_relu, kaiming_init

_VGG_TO_CONV4_3 = "64@3 64@3 M 128@3 128@3 M 256@3 256@3 256@3 M 512@3 512@3 512@3"
_VGG_CONV5 = "M 512@3 512@3 512@3"


def alexnet() -> Backbone:
    """R-CNN's backbone: AlexNet up to pool5, as Caffe has it."""

    def convolution(channels: int, filters: int, size: int, groups: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(channels, filters, size, padding=size // 2, groups=groups)
        return list(conv_relu(kaiming_init(layer)))

    pool, norm = nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5)
    layers = nn.Sequential(
        ConvStack(3, "96@11/4v", conv_relu),
        pool,
        norm,
        *convolution(96, 256, 5, groups=2),
        pool,
        norm,
        *convolution(256, 384, 3),
        *convolution(384, 384, 3, groups=2),
        *convolution(384, 256, 3, groups=2),
        pool,
    )
    return Backbone(Stages([layers]), channels=[256])


def vgg16() -> Backbone:
    """Fast and Faster R-CNN's backbone: VGG-16 up to conv5_3, at stride 16."""
    return Backbone(Stages([ConvStack(3, f"{_VGG_TO_CONV4_3} {_VGG_CONV5}", conv_relu)]), channels=[512])


def dilated_vgg16() -> Backbone:
    """SSD's backbone: VGG-16 with fc6 and fc7 as convolutions. Its maps are conv4_3 and conv7."""
    conv6 = kaiming_init(nn.Conv2d(512, 1024, 3, padding=6, dilation=6))
    to_conv7 = nn.Sequential(
        ConvStack(512, _VGG_CONV5, conv_relu),
        nn.MaxPool2d(3, stride=1, padding=1),
        *conv_relu(conv6),
        ConvStack(1024, "1024@1", conv_relu),
    )
    return Backbone(Stages([ConvStack(3, _VGG_TO_CONV4_3, conv_relu), to_conv7]), channels=[512, 1024])


def extraction() -> Backbone:
    """YOLOv1's backbone: the twenty convolutions that its authors pretrained, at stride 32."""
    layers = (
        "64@7/2 M 192@3 M 128@1 256@3 256@1 512@3 M "
        "256@1 512@3 256@1 512@3 256@1 512@3 256@1 512@3 512@1 1024@3 M "
        "512@1 1024@3 512@1 1024@3"
    )
    return Backbone(Stages([ConvStack(3, layers, conv_leaky)]), channels=[1024])


def darknet19() -> Backbone:
    """YOLOv2's backbone, with maps at strides 16 and 32."""
    to_stride_16 = "32@3 M 64@3 M 128@3 64@1 128@3 M 256@3 128@1 256@3 M 512@3 256@1 512@3 256@1 512@3"
    to_stride_32 = "M 1024@3 512@1 1024@3 512@1 1024@3"
    stages = [ConvStack(3, to_stride_16, conv_bn_leaky), ConvStack(512, to_stride_32, conv_bn_leaky)]
    return Backbone(Stages(stages), channels=[512, 1024])


class _Residual(ConvStack):
    """Darknet-53's residual block."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, f"{channels // 2}@1 {channels}@3", conv_bn_leaky)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = super().forward(features)
        return features + residual


def darknet53() -> Backbone:
    """YOLOv3's backbone, with maps at strides 8, 16 and 32."""

    def stage(filters: int, blocks: int) -> nn.Sequential:
        downsample = ConvStack(filters // 2, f"{filters}@3/2", conv_bn_leaky)
        return nn.Sequential(downsample, *(_Residual(filters) for _ in range(blocks)))

    stem = ConvStack(3, "32@3", conv_bn_leaky)
    to_stride_8 = nn.Sequential(stem, stage(64, 1), stage(128, 2), stage(256, 8))
    return Backbone(Stages([to_stride_8, stage(512, 8), stage(1024, 4)]), channels=[256, 512, 1024])
