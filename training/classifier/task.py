"""The task of `tracklane train classifier`."""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from tracklane.engines.crop_model import fit_crops
from tracklane.engines.detector import Pixels
from tracklane.engines.importers.torch_network import write_crop_bundle
from tracklane.engines.manifest import MIN_SIDE, Size, crop_manifest
from tracklane.training import trained
from tracklane.training.classifier.batches import ClassBatches, balanced
from tracklane.training.classifier.network import BACKBONE, RECIPE, Classifier, ClassifierDesign
from tracklane.training.classifier.splits import read_classifier_data
from tracklane.training.classifier_scores import ClassifierScores, score_classifier
from tracklane.training.datasets.class_folders import ClassPicture
from tracklane.training.parts.backbones import DEFAULT_BACKBONE, WeightsUnavailable, timm_name
from tracklane.training.settings import Recipe, apply_changes
from tracklane.training.staging import staging
from tracklane.training.train import transfer
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.job import Job, check_sides
from tracklane.training.train.sizing import STRIDE
from tracklane.training.train.task import Task

log = logging.getLogger(__name__)

_SIDE = 160
"""The default input has the area of a square with this side."""
_MAX_ASPECT = 3


class ClassifierTask(Task[Classifier, ClassifierScores]):
    """Trains a classifier on class folders, from a backbone or from an earlier classifier."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._data = read_classifier_data(job.data, job.split)
        self._labels = sorted({picture.label for picture in self._data.training})
        self._epoch = balanced(self._data.training)
        self.example_count = len(self._epoch)
        content = [(picture.label, picture.digest) for picture in self._data.training]
        self.fingerprint = hashlib.sha256(msgspec.json.encode(content)).hexdigest()

    def create_network(self, stored_settings: Mapping[str, Any]) -> tuple[Classifier, Recipe]:
        job, start = self.job, self.job.starting_model
        if start:
            design = msgspec.convert(transfer.describe_start(start, job.family).design, ClassifierDesign)
            recipe = replace(RECIPE, lr=RECIPE.lr * transfer.LR_FACTOR)
        else:
            backbone = timm_name(job.backbone or BACKBONE)
            design = ClassifierDesign(backbone=backbone, size=default_size(self._data.training))
            recipe = replace(RECIPE, backbone_lr_factor=1) if job.from_scratch else RECIPE
        design = replace(design, size=job.size or design.size)
        design, recipe = apply_changes((design, recipe), stored_settings or job.changes)
        with job.building():
            check_sides(design.size, MIN_SIDE)
            network = self._build(design, pretrained=not (job.from_scratch or start or stored_settings))
            if start:
                sources = transfer.match_classes(start.manifest.labels, self._labels)
                transfer.transfer_weights(trained.read_weights(start), network, sources)
        if not job.from_scratch:
            network.freeze_early_layers()
        return network, recipe

    def batches(self, network: Classifier, recipe: Recipe, context: DistributedContext) -> ClassBatches:
        return ClassBatches(self._epoch, self._labels, network.design.size, recipe, self.job.seed, context)

    def finish(self, network: Classifier, out: Path, gpu: int | None, seconds: float) -> ClassifierScores:
        design = network.eval().design
        origin = f"classifier on {design.backbone}"
        manifest = crop_manifest(
            "classifier", name=out.resolve().name, origin=origin, size=design.size, labels=self._labels
        )

        @torch.no_grad()
        def classify(crops: list[Pixels]) -> NDArray[np.float32]:
            batch = torch.from_numpy(fit_crops(manifest, crops)).to(network.logits.weight.device)
            return np.asarray(network(batch).cpu())

        scores = score_classifier(classify, self._labels, self._data.validation)
        backbone = network.cpu().backbone
        with staging(out) as folder:
            trained.save(network, trained.Description(family=self.job.family, design=design), folder)
            mean, std = backbone.mean.flatten().tolist(), backbone.std.flatten().tolist()
            write_crop_bundle(network.layers().eval(), folder, manifest, mean=mean, std=std)
        return scores

    def _build(self, design: ClassifierDesign, pretrained: bool) -> Classifier:
        """Builds the network. If the default backbone cannot be had, the detectors' may be cached already."""
        try:
            return Classifier(design, len(self._labels), pretrained)
        except WeightsUnavailable:
            if self.job.backbone or "backbone" in self.job.changes:
                raise
        log.warning("The weights of %s cannot be downloaded. Trying %s.", design.backbone, DEFAULT_BACKBONE)
        return Classifier(replace(design, backbone=DEFAULT_BACKBONE), len(self._labels), pretrained)


def default_size(pictures: Sequence[ClassPicture]) -> Size:
    """Returns an input of the pictures' usual shape: upright for people, and wide for number plates."""
    aspect = np.median([picture.size.width / picture.size.height for picture in pictures])
    stretch = math.sqrt(np.clip(aspect, 1 / _MAX_ASPECT, _MAX_ASPECT))
    return Size(*(STRIDE * round(side / STRIDE) for side in (_SIDE / stretch, _SIDE * stretch)))
