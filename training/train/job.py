"""The options of one training, and the network, recipe and budget that follow from them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import asdict, replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, Size
from tracklane.training.datasets.images import LabelledImage, classes_in
from tracklane.training.detectors import family_class
from tracklane.training.parts.backbones import ORIGINAL, freeze_early_layers, timm_name
from tracklane.training.parts.network import Design, Network
from tracklane.training.settings import Recipe, apply_changes
from tracklane.training.train import sizing
from tracklane.training.train.loop import Budget

DEFAULT_MINUTES = 10
_MIN_SIDE = 64


class Job(NamedTuple):
    """The options of `tracklane train`. Checkpoints store them under these names."""

    family: str
    data: Path
    split: str | None = None
    backbone: str | None = None
    paper: bool = False
    from_scratch: bool = False
    size: Size | None = None
    minutes: float | None = None
    epochs: int | None = None
    precision: str | None = None
    seed: int = 0
    changes: Mapping[str, Any] = {}
    """The values of `--set`, by name."""

    def create_network(
        self, images: Sequence[LabelledImage], stored_settings: Mapping[str, Any]
    ) -> tuple[Network, Recipe]:
        """Builds the network for these training images, and returns it with its recipe.

        `stored_settings` are a checkpoint's, or empty. They override this release's defaults and `--set`.
        """
        family = family_class(self.family)
        try:
            defaults = self._design(family, images), family.PAPER_RECIPE if self.paper else family.RECIPE
            design, recipe = apply_changes(defaults, stored_settings or self.changes)
            if not all(_MIN_SIDE <= side <= MAX_SIDE for side in design.size):
                raise ValueError(f"the input's sides must be from {_MIN_SIDE} to {MAX_SIDE}")
            # A checkpoint holds every weight, so resuming downloads none.
            pretrained = not (self.from_scratch or stored_settings)
            network = family(design, len(classes_in(images)), pretrained=pretrained).eval()
            if not self.from_scratch:
                freeze_early_layers(network)
            if not network.search:
                with torch.no_grad():  # Layers that do not fit together show only when they run.
                    network(torch.zeros(1, *sizing.input_spec(network).sizes[0], 3, dtype=torch.uint8))
        except (ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"{self.family} cannot be built with these settings: {cause}.") from None
        return network, recipe

    def budget(self, recipe: Recipe, image_count: int, world_size: int) -> Budget:
        """Returns how long to train. The recipe's epochs count only if the user gave no length."""
        epochs = self.epochs if self.epochs or self.minutes else recipe.epochs
        if not epochs:
            return Budget(seconds=60 * (self.minutes or DEFAULT_MINUTES))
        images_per_step = recipe.batch * recipe.accumulation_steps * world_size
        steps = math.ceil(epochs * image_count / images_per_step)
        return Budget(steps=steps, seconds=60 * (self.minutes or math.inf))

    def _design(self, family: type[Network], images: Sequence[LabelledImage]) -> Design:
        """Returns the paper's design or one fitted to the images, on the backbone that the user chose."""
        if self.paper:
            design = family.paper_design(self.size or family.PAPER_SIZE, len(classes_in(images)))
        else:
            size = self.size or sizing.default_size(family, images)
            design = family.default_design(size, sizing.object_shapes(size, family.FIT, images))
        if not self.backbone:
            return design
        if self.backbone.lower() != ORIGINAL:
            return replace(design, backbone=timm_name(self.backbone))
        # The original backbone works only with the paper's stride and input.
        paper = asdict(family.paper_design(family.PAPER_SIZE, 1))
        tied_to_backbone = paper.keys() & {"backbone", "stride", "warp"}
        return replace(design, **{name: paper[name] for name in tied_to_backbone})
