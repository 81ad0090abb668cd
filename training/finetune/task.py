"""The task of `tracklane train finetune`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from transformers import AutoModelForObjectDetection
from transformers.utils.logging import disable_progress_bar

from tracklane.engines.bundle import Bundle
from tracklane.engines.manifest import InputSpec, Scoring, Size
from tracklane.training.finetune.network import TransformerDetector
from tracklane.training.finetune.new_classes import borrow_classes, calibrate_classes
from tracklane.training.parts.network import Design, Network
from tracklane.training.scores import Scores
from tracklane.training.settings import Augmentation, Recipe, apply_changes
from tracklane.training.train import sizing, transfer
from tracklane.training.train.batches import Examples
from tracklane.training.train.bundling import describe, write_bundle
from tracklane.training.train.detection import MIN_SIDE, DetectionTask
from tracklane.training.train.job import check_sides
from tracklane.training.train.splits import MAX_VALIDATION_IMAGES

RECIPE = Recipe(
    lr=1e-4,
    backbone_lr_factor=0,
    weight_decay=1e-4,
    batch=2,
    freeze_norms_at=0,
    augmentation=Augmentation(zoom_out=1.6, min_crop=0.6),
)
"""The backbone is frozen: its backward pass would take most of the time, and few images cannot improve it."""
_TORCH_FOLDER = "torch"
_NMS_IOU = 0.6


class FinetuneTask(DetectionTask):
    """Trains the transformers detector of the job's `starting_model` further, on the data's classes."""

    def create_network(self, stored_settings: Mapping[str, Any]) -> tuple[Network, Recipe]:
        job, start = self.job, self._start
        transfer.check_start(start, job.family)
        start.verify(_TORCH_FOLDER)
        disable_progress_bar()
        model = AutoModelForObjectDetection.from_pretrained(
            start.folder / _TORCH_FOLDER, use_safetensors=True
        )
        design = Design(
            backbone=model.config.model_type,
            size=job.size or self._default_size(),
            scoring=Scoring(min_score=0.001, nms_iou=_NMS_IOU, max_detections=300),
        )
        design, recipe = apply_changes((design, RECIPE), stored_settings or job.changes)
        with job.building():
            check_sides(design.size, MIN_SIDE)
            if not start.manifest.input.step and any(side % sizing.STRIDE for side in design.size):
                raise ValueError(f"the input's sides must be multiples of {sizing.STRIDE}")
            earlier = TransformerDetector(design, model).eval()
            with torch.no_grad():  # An input with fewer cells than the model has queries fails only here.
                earlier.detect(torch.zeros(1, *design.size, 3, dtype=torch.uint8))
            network = earlier.with_classes(self.labels).eval()
            if not stored_settings:
                known = transfer.match_classes(start.manifest.labels, self.labels)
                examples = Examples(self.data.training, self.labels, earlier)
                transfer.transfer_weights(
                    earlier.state_dict(), network, borrow_classes(earlier, examples, known)
                )
                calibrate_classes(network, examples, is_new=~known.any(1))
        if not recipe.backbone_lr_factor:
            for name, weights in network.named_parameters():
                weights.requires_grad &= not network.in_backbone(name)
        return network, recipe

    def finish(self, network: Network, out: Path, gpu: int | None, seconds: float) -> Scores:
        assert isinstance(network, TransformerDetector)
        earlier = self._start.manifest
        manifest = replace(
            describe(network, self.labels, f"{earlier.name}, fine-tuned", out),
            importer=earlier.importer,
            input=InputSpec("stretch", (network.design.size,), step=earlier.input.step),
            repeats_boxes=False,
        )
        validation = self.data.validation[:MAX_VALIDATION_IMAGES]
        return write_bundle(
            manifest, lambda folder: network.save(folder / _TORCH_FOLDER), validation, out, gpu
        )

    @property
    def _start(self) -> Bundle:
        assert self.job.starting_model, "`Job.check` requires one"
        return self.job.starting_model

    def _default_size(self) -> Size:
        """Returns the model's only size if it has one, since it knows objects at that scale."""
        sizes = self._start.manifest.input.sizes
        return sizes[0] if len(sizes) == 1 else sizing.default_size(TransformerDetector, self.data.training)
