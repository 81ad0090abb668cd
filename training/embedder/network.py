"""The embedder's network, and its contrastive loss."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.appearance import LENGTH
from tracklane.engines.manifest import Size
from tracklane.training.parts.backbones import DEFAULT_BACKBONE, Backbone, open_backbone
from tracklane.training.parts.trainable import Losses, Trainable
from tracklane.training.settings import Augmentation, Fraction, Recipe, Settings

RECIPE = Recipe(
    backbone_lr_factor=0.3,
    batch=64,
    augmentation=Augmentation(colour="none", zoom_out=1.1, min_crop=0.85, crop_overlaps=()),
)
_STRIDES = (4, 8)
"""The feature maps that are used. Later ones know more of what a thing is, and less of which one."""
_STRIPES = 8
_COLOUR_CHANNELS = 32
_OUTPUTS = LENGTH // 2
"""As many as an appearance vector takes without projecting them."""
MIN_HEIGHT = _STRIPES * _STRIDES[-1]


class EmbedderDesign(Settings, frozen=True, kw_only=True):
    """An embedder's architecture and loss. network.json, checkpoints and `--set` know its fields by name."""

    backbone: str = DEFAULT_BACKBONE
    size: Size
    """The input size, to which crops are stretched."""
    temperature: Annotated[float, Meta(ge=0.03, le=1)] = 0.1
    apart_weight: Annotated[float, Meta(ge=0.01, le=1)] = 0.3
    """How much two tracks count as two objects if they were never seen together. One may have come back."""
    invented: Fraction = 0.35
    """The chance of each of the two ways in which a track is made into an object that does not exist."""


class _Layers(nn.Module):
    """Maps normalised (batch, 3, height, width) pixels to vectors: features, pooled in horizontal stripes."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        # ImageNet teaches a backbone to disregard shades, so these layers learn them from the pixels.
        self.colours = nn.Sequential(
            nn.AvgPool2d(2),
            *(
                layer
                for inputs in (3, _COLOUR_CHANNELS)
                for layer in (
                    nn.Conv2d(inputs, _COLOUR_CHANNELS, 1),
                    nn.BatchNorm2d(_COLOUR_CHANNELS),
                    nn.ReLU(),
                )
            ),
        )
        self.foreground = nn.Conv2d(backbone.channels[-1], 1, 1)
        features = _STRIPES * (sum(backbone.channels) + _COLOUR_CHANNELS)
        self.head = nn.Sequential(
            nn.BatchNorm1d(features),
            nn.Linear(features, _OUTPUTS, bias=False),
            nn.BatchNorm1d(_OUTPUTS, affine=False),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.backbone.feature_maps(pixels)
        foreground = self.foreground(maps[-1]).sigmoid()
        pooled = [_pool(features, foreground) for features in (*maps, self.colours(pixels))]
        vectors: Tensor = self.head(torch.cat(pooled, 1))
        return vectors


def _pool(features: Tensor, foreground: Tensor) -> Tensor:
    """Returns each channel's mean over the foreground of each stripe, (batch, channels * stripes)."""
    height, width = features.shape[2:]
    weights = functional.interpolate(foreground, (height, width), mode="bilinear")
    sums, totals = (
        functional.avg_pool2d(each, (height // _STRIPES, width)) for each in (features * weights, weights)
    )
    return (sums / (totals + 1e-3)).flatten(1)


class Embedder(Trainable):
    """Gives each crop, uint8 RGB (batch, height, width, 3), a vector of unit length."""

    MAX_GPU_BATCH = 256
    design: EmbedderDesign

    def __init__(self, design: EmbedderDesign, pretrained: bool = False) -> None:
        """Builds the network. `pretrained` downloads the backbone's weights."""
        super().__init__()
        if design.size.height % MIN_HEIGHT:
            raise ValueError(f"the input's height must be a multiple of {MIN_HEIGHT}")
        self.design = design
        self.layers = _Layers(open_backbone(design.backbone, _STRIDES, pretrained, None))

    def in_backbone(self, parameter_name: str) -> bool:
        return parameter_name.startswith("layers.backbone.")

    def forward(self, crops: Tensor, truths: Tensor | None = None) -> Losses | Tensor:
        """Returns the loss, given `truths` as `contrastive_loss` takes them, or without them the vectors."""
        vectors = functional.normalize(self.layers(self.layers.backbone.normalise(crops)).float())
        return vectors if truths is None else {"contrast": contrastive_loss(vectors, truths, self.design)}


def contrastive_loss(vectors: Tensor, truths: Tensor, design: EmbedderDesign) -> Tensor:
    """Returns how badly each crop picks out another crop of its object from among those of other objects.

    `vectors` are (batch, N) and of unit length. `truths` are (batch, 4): each crop's object, and its track's
    recording, first frame and last frame.
    """
    identity, recording, first, last = truths.T
    is_same = identity[:, None] == identity
    were_together = (recording[:, None] == recording) & (first[:, None] <= last) & (first <= last[:, None])
    weights = torch.where(were_together, 1, design.apart_weight) * ~is_same
    with torch.autocast(vectors.device.type, enabled=False):
        odds = ((vectors @ vectors.T - 1) / design.temperature).exp()
    rivals = (odds * weights).sum(dim=1, keepdim=True)
    is_pair = is_same & ~torch.eye(len(identity), dtype=torch.bool, device=identity.device)
    return (torch.log(odds + rivals) - odds.log())[is_pair].mean()
