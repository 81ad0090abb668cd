"""The task of `tracklane train embedder`."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from tracklane.engines.appearance import Vector, appearance_vector
from tracklane.engines.crop_model import fit_crops
from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.engines.importers.torch_network import write_crop_bundle
from tracklane.engines.manifest import MIN_SIDE, Manifest, Size, crop_manifest
from tracklane.training import trained
from tracklane.training.embedder.batches import TrackBatches
from tracklane.training.embedder.network import MIN_HEIGHT, RECIPE, Embedder, EmbedderDesign
from tracklane.training.embedder.ranking import Found, compare, query_and_gallery, ranks_of
from tracklane.training.embedder.tracks import Track
from tracklane.training.parts.backbones import DEFAULT_BACKBONE, freeze_early_layers, timm_name
from tracklane.training.settings import Recipe, apply_changes
from tracklane.training.staging import staging
from tracklane.training.train import transfer
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.job import Job, check_sides
from tracklane.training.train.task import Task

log = logging.getLogger(__name__)

MIN_TRACKS = 4
MIN_TRACKS_TO_CHECK = 100
_HELD_OUT_EVERY = 10
_MIN_BATCH = 4
"""Two crops each of two objects."""


class Check(NamedTuple):
    """How well the tracks that were held out of training are found again, among all tracks."""

    held_out: int
    """How many there were. With none, the rest are None."""
    by_colour: Found | None = None
    with_embedder: Found | None = None


class EmbedderTask(Task[Embedder, Check]):
    """Trains an embedder on tracks, from a backbone or from an earlier embedder."""

    def __init__(self, job: Job, tracks: Sequence[Track]) -> None:
        if len(tracks) < MIN_TRACKS:
            raise UserError(
                f"An embedder needs at least {MIN_TRACKS} tracks, and better hundreds, but there are "
                f"{len(tracks)}. Give more footage, or see with `tracklane detect` what the model finds."
            )
        self.job = job
        self._training = list(tracks)
        self._held_out: list[Track] = []
        if len(tracks) >= MIN_TRACKS_TO_CHECK:
            self._held_out = self._training[::_HELD_OUT_EVERY]
            del self._training[::_HELD_OUT_EVERY]
        self.example_count = sum(len(track.crops) for track in self._training)
        outline = [(track.recording, track.first, track.last, len(track.crops)) for track in tracks]
        self.fingerprint = hashlib.sha256(msgspec.json.encode(outline)).hexdigest()

    def create_network(self, stored_settings: Mapping[str, Any]) -> tuple[Embedder, Recipe]:
        job, start = self.job, self.job.starting_model
        if start:
            design = msgspec.convert(transfer.describe_start(start, job.family).design, EmbedderDesign)
            recipe = replace(RECIPE, lr=RECIPE.lr * transfer.LR_FACTOR)
        else:
            backbone = timm_name(job.backbone or DEFAULT_BACKBONE)
            design = EmbedderDesign(backbone=backbone, size=default_size(self._training))
            recipe = replace(RECIPE, backbone_lr_factor=1) if job.from_scratch else RECIPE
        design = replace(design, size=job.size or design.size)
        design, recipe = apply_changes((design, recipe), stored_settings or job.changes)
        with job.building():
            check_sides(design.size, MIN_SIDE)
            if recipe.batch < _MIN_BATCH:
                raise ValueError(f"a batch must have at least {_MIN_BATCH} crops")
            network = Embedder(design, pretrained=not (job.from_scratch or start or stored_settings))
            if start:
                transfer.transfer_weights(trained.read_weights(start), network, torch.empty(0, 0))
        if not job.from_scratch:
            freeze_early_layers(network)
        return network, recipe

    def batches(self, network: Embedder, recipe: Recipe, context: DistributedContext) -> TrackBatches:
        return TrackBatches(self._training, network.design, recipe, self.job.seed, context)

    def finish(self, network: Embedder, out: Path, gpu: int | None, seconds: float) -> Check:
        design, backbone = network.design, network.cpu().eval().layers.backbone
        origin = f"embedder on {design.backbone}"
        manifest = crop_manifest("embedder", name=out.resolve().name, origin=origin, size=design.size)
        with staging(out) as folder:
            trained.save(network, trained.Description(family=self.job.family, design=design), folder)
            mean, std = backbone.mean.flatten().tolist(), backbone.std.flatten().tolist()
            write_crop_bundle(network.layers, folder, manifest, mean=mean, std=std)
        return self._check(network, manifest) if self._held_out else Check(0)

    def _check(self, network: Embedder, manifest: Manifest) -> Check:
        def by_colour(crops: list[Pixels]) -> Vector:
            return np.array([appearance_vector(crop) for crop in crops])

        @torch.no_grad()
        def with_embedder(crops: list[Pixels]) -> Vector:
            rows = network(torch.from_numpy(fit_crops(manifest, crops))).numpy()
            return np.array(list(map(appearance_vector, crops, rows)))

        parts = [query_and_gallery(track.crops) for track in (*self._held_out, *self._training)]
        queries, gallery = [first for first, _ in parts[: len(self._held_out)]], [last for _, last in parts]
        found = (Found.of(ranks_of(compare(queries, gallery, each))) for each in (by_colour, with_embedder))
        return Check(len(queries), *found)


def default_size(tracks: Sequence[Track]) -> Size:
    """Returns an input that is upright if the objects are, as people are, and else square."""
    aspect = np.median([crop.shape[1] / crop.shape[0] for track in tracks for crop in track.crops])
    return Size(MIN_HEIGHT, MIN_HEIGHT // 2 if aspect < 0.7 else MIN_HEIGHT)
