"""From uint8 pictures to feature maps: the papers' own networks, or any of timm's."""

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
"""The name of whichever backbone a family's paper has."""
DEFAULT_BACKBONE = "resnet18.a1_in1k"
_FROZEN_STRIDE = 4
_PROBE = (96, 128)
# Transformers take only the size that they were trained at, unless they are told.
_ANY_SIZE: dict[tuple[str, ...], dict[str, Any]] = {
    ("vision_transformer", "deit", "eva"): {"dynamic_img_size": True},
    ("swin_transformer", "swin_transformer_v2"): {"strict_img_size": False},
}


class NoWeights(UserError):
    pass


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        body: nn.Module,
        channels: Sequence[int],
        mean: Sequence[float] = timm.data.IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = timm.data.IMAGENET_DEFAULT_STD,
    ) -> None:
        """`body` returns one map for each of `channels`, the finest first."""
        super().__init__()
        self.body, self.channels = body, list(channels)
        self.register_buffer("mean", 255 * torch.tensor(mean).reshape(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).reshape(3, 1, 1))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return self.maps(self.normalised(pictures))

    def normalised(self, pictures: Tensor) -> Tensor:
        """From (batch, height, width, 3). The cast comes first, since TensorRT cannot transpose uint8."""
        return (pictures.float().permute(0, 3, 1, 2) - self.mean) / self.std

    def maps(self, pixels: Tensor) -> list[Tensor]:
        return list(self.body(pixels.to(self.mean.dtype)))


class Stages(nn.ModuleList):
    """Runs its parts in turn, and returns what each gave."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [pixels := stage(pixels) for stage in self]


def open_backbone(
    name: str, strides: Sequence[int] | None, pretrained: bool, original: Callable[[], Backbone] | None
) -> Backbone:
    """With a map at each of `strides`, or else only its last. The originals start from random weights."""
    if name == ORIGINAL and original:
        return original()
    body = _TimmBody(timm_name(name), strides, pretrained)
    return Backbone(body, body.channels, body.settings.mean, body.settings.std)


def freeze_early_layers(network: nn.Module) -> None:
    """Stops training a pretrained backbone's first layers, which suit any pictures and cost the most."""
    for module in network.modules():
        if isinstance(module, _TimmBody):
            module.freeze_early_layers()


def timm_name(given: str) -> str:
    name = given.strip().lower().removeprefix("timm/")
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise UserError(f"timm has no backbone {given!r}.{suggestion(architecture, timm.list_models())}")
    if tag and name not in (known := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(f"timm has no weights {tag!r} for {architecture}.{suggestion(name, known)}")
    return name


class _TimmBody(nn.Module):
    def __init__(self, name: str, strides: Sequence[int] | None, pretrained: bool) -> None:
        super().__init__()
        self.settings: Any = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        options: dict[str, Any] = {"features_only": True}
        for modules, more in _ANY_SIZE.items():
            options |= more if timm.models.is_model_in_modules(name, modules) else {}
        try:
            with torch.device("meta"):
                outline: Any = timm.create_model(name, **options)
        except (RuntimeError, AssertionError):
            raise UserError(f"timm's {name} gives no feature maps. Choose another backbone.") from None
        stages = dict(zip(outline.feature_info.reduction(), outline.feature_info.out_indices, strict=True))
        if missing := [stride for stride in strides or () if stride not in stages]:
            raise UserError(
                f"This detector needs a map of stride {missing[0]}, and {name} has only {list(stages)}."
            )
        wanted = list(strides or [max(stages)])
        taken = sorted({*wanted, *({_FROZEN_STRIDE} & stages.keys())})
        if pretrained:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": self._download(name)}}
        model: Any = timm.create_model(name, out_indices=[stages[stride] for stride in taken], **options)
        self.model, self._first = model, taken.index(wanted[0])
        self.channels: list[int] = model.feature_info.channels()[self._first :]
        self._has_early_map = _FROZEN_STRIDE in taken
        self._probe(name, strides)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.model(pixels)[self._first :]
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return [each.permute(0, 3, 1, 2) if channels_last else each for each in maps]

    def _download(self, name: str) -> str:
        """By its file's name, or timm would fall back on a pickle."""
        try:
            return hf_hub_download(self.settings.hf_hub_id or f"timm/{name}", "model.safetensors")
        except OSError:
            raise NoWeights(
                f"Cannot download the weights of {name} from Hugging Face. "
                "Choose another backbone, or start from random weights with --from-scratch."
            ) from None

    def freeze_early_layers(self) -> None:
        """Gradients show which layers lead to the first map."""
        if self._has_early_map:
            was_training = self.training
            self.eval().model(torch.zeros(1, 3, *_PROBE))[0].sum().backward()
            for parameter in self.parameters():
                parameter.requires_grad, parameter.grad = parameter.grad is None, None
            self.train(was_training)

    def _probe(self, name: str, strides: Sequence[int] | None) -> None:
        """Refuses a backbone whose maps do not follow the picture's size."""
        pixels = torch.zeros(1, 3, *_PROBE)
        try:
            sides = [tuple(each.shape[2:]) for each in self.eval()(pixels)]
        except (RuntimeError, AssertionError, ValueError):
            raise UserError(f"{name} takes pictures of only one size. Choose another backbone.") from None
        if strides and sides != [(_PROBE[0] // stride, _PROBE[1] // stride) for stride in strides]:
            raise UserError(f"The maps of {name} do not cover the whole picture. Choose another backbone.")
        self.train()
