"""What the user asked for, and the images, design and length that follow from it."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import asdict, replace

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import MAX_SIDE, Size
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.files import MissingSplit
from tracklane.training.datasets.images import LabelledImage, classes_in
from tracklane.training.detectors import family_class
from tracklane.training.parts.backbones import ORIGINAL, freeze_early_layers, timm_name
from tracklane.training.parts.network import Design, Network
from tracklane.training.settings import Recipe, changed
from tracklane.training.train import sizing
from tracklane.training.train.loop import Length

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 10
MAX_CLASSES, MAX_CHECKED = 2000, 300
_MIN_SIDE, _MIN_KEPT_ASIDE = 64, 3


class Job(NamedTuple):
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

    def images(self) -> tuple[list[LabelledImage], list[LabelledImage]]:
        """Those to train on, and those to set the thresholds and draw the plots by: never the test split."""
        dataset = Dataset(self.data)
        images = dataset.read(self.split, ("train", "trainval"))
        if (count := len(classes_in(images))) > MAX_CLASSES:
            raise UserError(f"{self.data} has {count} classes, and at most {MAX_CLASSES} can be trained.")
        trained = {image.path for image in images}
        checked = _shuffled([image for image in _validation(dataset) if image.path not in trained])
        if not classes_in(checked):
            images, checked = _keep_aside(images)
        checked.insert(0, checked.pop(next(n for n, image in enumerate(checked) if classes_in([image]))))
        return images, checked

    def network(self, images: Sequence[LabelledImage], stored: Mapping[str, Any]) -> tuple[Network, Recipe]:
        """The `stored` settings of a checkpoint hold, whatever this release would choose."""
        family, classes = family_class(self.family), len(classes_in(images))
        try:
            usual = self._design(family, images), family.PAPER_RECIPE if self.paper else family.RECIPE
            design, recipe = changed(usual, stored or self.changes)
            if not all(_MIN_SIDE <= side <= MAX_SIDE for side in design.size):
                raise ValueError(f"the input's sides must be from {_MIN_SIDE} to {MAX_SIDE}")
            # A checkpoint holds every weight, so resuming downloads none.
            network = family(design, classes, pretrained=not (self.from_scratch or stored)).eval()
            if not self.from_scratch:
                freeze_early_layers(network)
            if not network.search:
                with torch.no_grad():
                    network(torch.zeros(1, *sizing.input_spec(network).sizes[0], 3, dtype=torch.uint8))
        except (ValueError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"{self.family} cannot be built with these settings: {cause}.") from None
        return network, recipe

    def length(self, recipe: Recipe, images: int, processes: int) -> Length:
        if not (epochs := self.epochs or (None if self.minutes else recipe.epochs)):
            return Length(seconds=60 * (self.minutes or DEFAULT_MINUTES))
        steps = math.ceil(epochs * images / (recipe.batch * recipe.passes * processes))
        return Length(steps, 60 * (self.minutes or math.inf))

    def _design(self, family: type[Network], images: Sequence[LabelledImage]) -> Design:
        if self.paper:
            design = family.paper(self.size or family.PAPER_SIZE, len(classes_in(images)))
        else:
            size = self.size or sizing.default_size(family, images)
            design = family.fitted(size, sizing.object_shapes(size, family.FIT, images))
        if not self.backbone:
            return design
        if self.backbone.lower() != ORIGINAL:
            return replace(design, backbone=timm_name(self.backbone))
        # The original takes and gives only what it does in the paper.
        paper = asdict(family.paper(family.PAPER_SIZE, 1))
        return replace(
            design, **{name: paper[name] for name in paper.keys() & {"backbone", "stride", "warp"}}
        )


def _validation(dataset: Dataset) -> list[LabelledImage]:
    try:
        return dataset.read("val", may_be_empty=True) if dataset.choose(["val"]) else []
    except MissingSplit as error:
        log.warning("No validation split is used. %s", error)
        return []


def _keep_aside(images: list[LabelledImage]) -> tuple[list[LabelledImage], list[LabelledImage]]:
    shuffled, count = _shuffled(images), min(len(images) // 10, MAX_CHECKED)
    aside, rest = shuffled[:count], shuffled[count:]
    if count >= _MIN_KEPT_ASIDE and classes_in(aside) and classes_in(rest) == classes_in(images):
        log.info("%d images are kept aside to check the model on.", count)
        return rest, aside
    log.warning("No images can be kept aside, so the scores will be those of the training images.")
    return images, shuffled


def _shuffled(images: list[LabelledImage]) -> list[LabelledImage]:
    return [images[n] for n in np.random.default_rng(0).permutation(len(images))]
