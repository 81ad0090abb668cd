"""Backbones, which turn images into feature maps: the common interface, and any of timm's behind it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from tracklane.engines.errors import UserError, suggestion

logging.getLogger("timm").setLevel(logging.ERROR)  # It lists the classifier's weights that go unused.

ORIGINAL = "original"
"""The backbone name that stands for whichever backbone a family's paper has."""
DEFAULT_BACKBONE = "resnet18.a1_in1k"
_FROZEN_STRIDE = 4
"""A pretrained backbone is frozen up to its feature map of this stride."""
_PROBE_SIZE = (96, 128)
"""Height and width of the blank image on which a backbone is tried out."""
_DYNAMIC_SIZE_OPTIONS: dict[tuple[str, ...], dict[str, Any]] = {
    ("vision_transformer", "deit", "eva"): {"dynamic_img_size": True},
    ("swin_transformer", "swin_transformer_v2"): {"strict_img_size": False},
}
"""Options, by timm's modules, without which a transformer takes only the size that it was trained at."""


class WeightsUnavailable(UserError):
    """A backbone's pretrained weights cannot be downloaded."""


class Backbone(nn.Module):
    """A feature extractor, together with the normalisation of its input."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        body: nn.Module,
        channels: Sequence[int],
        mean: Sequence[float] = timm.data.IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = timm.data.IMAGENET_DEFAULT_STD,
    ) -> None:
        """`body` returns one map for each of `channels`. `mean` and `std` are for RGB from 0 to 1."""
        super().__init__()
        self.body = body
        self.channels = list(channels)
        self.register_buffer("mean", 255 * torch.tensor(mean).reshape(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).reshape(3, 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Returns the feature maps of uint8 (batch, height, width, 3) images."""
        return self.feature_maps(self.normalise(images))

    def normalise(self, images: Tensor) -> Tensor:
        """Turns uint8 (batch, height, width, 3) into normalised float32 (batch, 3, height, width)."""
        # The cast comes first, since TensorRT cannot transpose uint8.
        return (images.float().permute(0, 3, 1, 2) - self.mean) / self.std

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """Returns the feature maps of what `normalise` gave, in the precision of the weights."""
        return list(self.body(pixels.to(self.mean.dtype)))


class Stages(nn.ModuleList):
    """Modules that run one after another, as in `nn.Sequential`, with the output of every one returned."""

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs = []
        for stage in self:
            features = stage(features)
            outputs.append(features)
        return outputs


def open_backbone(
    name: str, strides: Sequence[int] | None, pretrained: bool, original: Callable[[], Backbone] | None
) -> Backbone:
    """Builds the named backbone, with a feature map at each of `strides`, or for None only its last.

    `original` builds the backbone of the family's paper, which always starts from random weights.
    """
    if name == ORIGINAL and original:
        return original()
    body = _TimmBody(timm_name(name), strides, pretrained)
    return Backbone(body, body.channels, body.pretrained_cfg.mean, body.pretrained_cfg.std)


def freeze_early_layers(network: nn.Module) -> None:
    """Stops training a pretrained backbone's first layers, which suit any images and cost the most."""
    for module in network.modules():
        if isinstance(module, _TimmBody):
            module.freeze_early_layers()


def timm_name(given: str) -> str:
    """Returns timm's spelling of a backbone name that a user typed, or refuses it with a suggestion."""
    name = given.strip().lower().removeprefix("timm/")
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise UserError(f"timm has no backbone {given!r}.{suggestion(architecture, timm.list_models())}")
    if tag and name not in (known := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(f"timm has no weights {tag!r} for {architecture}.{suggestion(name, known)}")
    return name


def pretrained_options(name: str) -> dict[str, Any]:
    """Fetches a model's pretrained weights, and returns the options with which timm loads them."""
    config = timm.get_pretrained_cfg(name)
    try:
        # The file is named, or timm would fall back on a pickle.
        file = hf_hub_download((config and config.hf_hub_id) or f"timm/{name}", "model.safetensors")
    except OSError:
        raise WeightsUnavailable(
            f"Cannot download the weights of {name} from Hugging Face. "
            "Choose another backbone, or start from random weights with --from-scratch."
        ) from None
    return {"pretrained": True, "pretrained_cfg_overlay": {"file": file}}


class _TimmBody(nn.Module):
    """One of timm's models, cut down to the feature maps that a detector asks for."""

    def __init__(self, name: str, strides: Sequence[int] | None, pretrained: bool) -> None:
        super().__init__()
        self.pretrained_cfg: Any = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        options: dict[str, Any] = {"features_only": True}
        for modules, size_options in _DYNAMIC_SIZE_OPTIONS.items():
            if timm.models.is_model_in_modules(name, modules):
                options |= size_options
        stages = _stages_by_stride(name, options)
        if missing := [stride for stride in strides or () if stride not in stages]:
            raise UserError(
                f"This detector needs a map of stride {missing[0]}, and {name} has only {list(stages)}."
            )
        wanted = list(strides or [max(stages)])
        # The early map is computed even where it is not wanted, so that `freeze_early_layers` can find it.
        self._has_early_map = _FROZEN_STRIDE in stages
        computed = sorted({*wanted, _FROZEN_STRIDE} & stages.keys())
        if pretrained:
            options |= pretrained_options(name)
        out_indices = [stages[stride] for stride in computed]
        model: Any = timm.create_model(name, out_indices=out_indices, **options)
        self.model = model
        self._first_wanted = computed.index(wanted[0])
        self.channels: list[int] = model.feature_info.channels()[self._first_wanted :]
        self._check_map_sizes(name, strides)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.model(pixels)[self._first_wanted :]
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return [features.permute(0, 3, 1, 2) for features in maps]
        return maps

    def freeze_early_layers(self) -> None:
        """Freezes the layers up to the feature map at `_FROZEN_STRIDE`, found by a backward pass from it."""
        if not self._has_early_map:
            return
        was_training = self.training
        self.eval()
        self.model(torch.zeros(1, 3, *_PROBE_SIZE))[0].sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad = parameter.grad is None
            parameter.grad = None
        self.train(was_training)

    def _check_map_sizes(self, name: str, strides: Sequence[int] | None) -> None:
        """Refuses a backbone with a fixed input size, or feature maps that are not input size / stride."""
        height, width = _PROBE_SIZE
        try:
            maps = self.eval()(torch.zeros(1, 3, height, width))
        except (RuntimeError, AssertionError, ValueError):
            raise UserError(f"{name} takes pictures of only one size. Choose another backbone.") from None
        sizes = [tuple(features.shape[2:]) for features in maps]
        if strides and sizes != [(height // stride, width // stride) for stride in strides]:
            raise UserError(f"The maps of {name} do not cover the whole picture. Choose another backbone.")
        self.train()


def _stages_by_stride(name: str, options: dict[str, Any]) -> dict[int, int]:
    """Returns timm's index of the last feature map at each stride, without allocating any weights."""
    try:
        with torch.device("meta"):
            model: Any = timm.create_model(name, **options)
    except (RuntimeError, AssertionError):
        raise UserError(f"timm's {name} gives no feature maps. Choose another backbone.") from None
    return dict(zip(model.feature_info.reduction(), model.feature_info.out_indices, strict=True))
