"""The classifier's network: any of timm's models, with a new last layer."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from tracklane.engines.manifest import Size
from tracklane.training.parts.backbones import Backbone, pretrained_options, timm_name
from tracklane.training.parts.trainable import ClassRows, Losses, Trainable
from tracklane.training.settings import Augmentation, Fraction, Recipe, Settings

BACKBONE = "mobilenetv3_large_100.ra_in1k"
RECIPE = Recipe(
    lr=2e-3,
    backbone_lr_factor=0.3,
    weight_decay=0.05,
    batch=16,
    augmentation=Augmentation(colour="harsh", zoom_out=1.25, min_crop=0.65, crop_overlaps=()),
)
_FROZEN_STRIDE = 4


class ClassifierDesign(Settings, frozen=True, kw_only=True):
    """The architecture of a classifier. network.json, checkpoints and `--set` know its fields by name."""

    backbone: str = BACKBONE
    """The name of one of timm's models."""
    size: Size
    """The input size, to which crops are stretched."""
    dropout: Fraction = 0.2
    smoothing: Fraction = 0.1
    """Label smoothing, which limits the harm of a picture in the wrong folder."""


class Classifier(Trainable):
    """Gives each crop, uint8 RGB (batch, height, width, 3), one of K classes."""

    MAX_GPU_BATCH = 128
    design: ClassifierDesign

    def __init__(self, design: ClassifierDesign, classes: int, pretrained: bool = False) -> None:
        """Builds the network for this number of classes. `pretrained` downloads the backbone's weights."""
        super().__init__()
        self.design = design
        name = timm_name(design.backbone)
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        options = pretrained_options(name) if pretrained else {}
        if config.fixed_input_size:
            options["img_size"] = tuple(design.size)
        try:
            body = timm.create_model(name, num_classes=0, **options).eval()
            with torch.no_grad():
                width = body(torch.zeros(1, 3, *design.size)).shape[1]
        except (AssertionError, TypeError) as error:
            raise ValueError(f"{name} does not take {design.size} ({error})") from None
        self.backbone = Backbone(body, [width], config.mean, config.std)
        self.logits = nn.Linear(width, classes)
        # Random weights here would send noise back into the pretrained layers during the first steps.
        nn.init.zeros_(self.logits.weight)
        nn.init.zeros_(self.logits.bias)

    def layers(self) -> nn.Module:
        """Returns the part that maps normalised (batch, 3, height, width) pixels to (batch, K) logits."""
        layers = nn.Sequential(self.backbone.body, nn.Dropout(self.design.dropout), self.logits)
        layers[1].train(self.training)
        return layers

    def class_layers(self) -> dict[nn.Module, ClassRows]:
        return {self.logits: ClassRows()}

    def freeze_early_layers(self) -> None:
        """Stops training a convolutional backbone's first layers, which suit any images and cost the most."""
        body: Any = self.backbone.body
        stages = [
            each["module"]
            for each in getattr(body, "feature_info", ())
            if each["reduction"] <= _FROZEN_STRIDE
        ]
        names = [name for name, _ in body.named_parameters()]
        inside = [index for index, name in enumerate(names) if stages and name.startswith(f"{stages[-1]}.")]
        for name in names[: max(inside, default=-1) + 1]:
            body.get_parameter(name).requires_grad = False

    def forward(self, crops: Tensor, classes: Tensor | None = None) -> Losses | Tensor:
        """Returns the loss for the crops' (batch,) classes, or without them (batch, K) probabilities."""
        logits: Tensor = self.layers()(self.backbone.normalise(crops)).float()
        if classes is None:
            return logits.softmax(1)
        return {"class": functional.cross_entropy(logits, classes, label_smoothing=self.design.smoothing)}
