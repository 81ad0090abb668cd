"""The task of training a detector on labelled images."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import asdict, replace

from tracklane.training import trained
from tracklane.training.datasets.images import classes_in, fingerprint
from tracklane.training.detectors import family_class
from tracklane.training.parts.backbones import ORIGINAL, freeze_early_layers, timm_name
from tracklane.training.parts.network import Design, Network
from tracklane.training.scores import Scores
from tracklane.training.settings import Recipe, apply_changes
from tracklane.training.train import sizing, transfer
from tracklane.training.train.batches import Batches, Examples
from tracklane.training.train.bundling import describe, write_bundle
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.job import Job, check_sides
from tracklane.training.train.splits import MAX_VALIDATION_IMAGES, TrainingData, read_training_data
from tracklane.training.train.task import Task

MIN_SIDE = 64
_MAX_VALIDATION_WITH_SEARCH = 24
"""Fewer images validate a network that needs selective search, which is slow."""


class DetectionTask(Task[Network, Scores]):
    """Trains one of the families of detectors, from a backbone or from an earlier model of that family."""

    def __init__(self, job: Job, data: TrainingData | None = None) -> None:
        """`data` is the job's data set, if the caller has read it already."""
        self.job = job
        self.data = data = data or read_training_data(job.data, job.split)
        self.labels = sorted(classes_in(data.training))
        self.example_count = len(data.training)
        self.fingerprint = fingerprint(data.training)
        self.examples = functools.cache(functools.partial(Examples, data.training, self.labels))

    def create_network(self, stored_settings: Mapping[str, Any]) -> tuple[Network, Recipe]:
        job, start = self.job, self.job.starting_model
        family = family_class(job.family)
        recipe = family.PAPER_RECIPE if job.paper else family.RECIPE
        with job.building():
            if start:
                earlier = transfer.load_detector(start, job.family)
                design = replace(earlier.design, size=job.size or earlier.design.size)
                recipe = replace(recipe, lr=recipe.lr * transfer.LR_FACTOR)
            else:
                design = self._design(family)
            design, recipe = apply_changes((design, recipe), stored_settings or job.changes)
            check_sides(design.size, MIN_SIDE)
            pretrained = not (job.from_scratch or start or stored_settings)
            network = family(design, len(self.labels), pretrained=pretrained).eval()
            if start:
                sources = transfer.match_classes(start.manifest.labels, self.labels)
                transfer.transfer_weights(earlier.state_dict(), network, sources)
            if not job.from_scratch:
                freeze_early_layers(network)
            if not network.search:
                with torch.no_grad():  # Layers that do not fit together show only when they run.
                    network(torch.zeros(1, *sizing.input_spec(network).sizes[0], 3, dtype=torch.uint8))
        return network, recipe

    def batches(self, network: Network, recipe: Recipe, context: DistributedContext) -> Batches:
        return Batches(self.examples(network), recipe, self.job.seed, context)

    def finish(self, network: Network, out: Path, gpu: int | None, seconds: float) -> Scores:
        network.eval().fit_after_training(self.examples(network), seconds)
        network.cpu()
        description = trained.Description(family=self.job.family, design=network.design)
        manifest = describe(network, self.labels, f"{self.job.family} on {network.design.backbone}", out)
        count = _MAX_VALIDATION_WITH_SEARCH if network.search else MAX_VALIDATION_IMAGES
        save = functools.partial(trained.save, network, description)
        return write_bundle(manifest, save, self.data.validation[:count], out, gpu, export=not network.search)

    def _design(self, family: type[Network]) -> Design:
        """Returns the paper's design or one fitted to the images, on the backbone that the user chose."""
        job, images = self.job, self.data.training
        if job.paper:
            design = family.paper_design(job.size or family.PAPER_SIZE, len(self.labels))
        else:
            size = job.size or sizing.default_size(family, images)
            design = family.default_design(size, sizing.object_shapes(size, family.FIT, images))
        if not job.backbone:
            return design
        if job.backbone.lower() != ORIGINAL:
            return replace(design, backbone=timm_name(job.backbone))
        # The original backbone works only with the paper's stride and input.
        paper = asdict(family.paper_design(family.PAPER_SIZE, 1))
        tied_to_backbone = paper.keys() & {"backbone", "stride", "warp"}
        return replace(design, **{name: paper[name] for name in tied_to_backbone})
