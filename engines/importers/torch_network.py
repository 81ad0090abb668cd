"""Writes a torch classifier or embedder as a bundle."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tracklane.engines.bundle import Bundle, write_manifest
from tracklane.engines.detector import fit_batch
from tracklane.engines.graphs.ends import IMAGENET_MEAN, IMAGENET_STD
from tracklane.engines.graphs.export import export_graph
from tracklane.engines.manifest import Manifest
from tracklane.engines.samples import sample_crops


class _BundleModule(torch.nn.Module):
    """A network with the input and output of a classifier's or an embedder's graph."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, network: torch.nn.Module, classifies: bool, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.network = network
        self._classifies = classifies
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """Maps uint8 RGB (batch, height, width, 3) to probabilities or unit vectors, (batch, N)."""
        # The cast comes first, since TensorRT cannot transpose uint8.
        rows: torch.Tensor = self.network((pictures.float().permute(0, 3, 1, 2) - self.mean) / self.std)
        if self._classifies:
            return rows.softmax(-1)
        lengths: torch.Tensor = rows.norm(dim=-1, keepdim=True)
        return rows / (lengths + 1e-12)


def write_crop_bundle(
    network: torch.nn.Module,
    folder: Path,
    manifest: Manifest,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Bundle:
    """Exports a network into `folder`, and completes the bundle with whatever files are there already.

    Args:
        network: Maps normalised RGB, float32 (batch, 3, height, width), to a classifier's logits or an
            embedder's vectors, (batch, N). It is left on the CPU, in evaluation mode.
        folder: An existing folder.
        manifest: A result of `crop_manifest`.
        mean: What is subtracted from red, green and blue, on the scale of 0 to 255.
        std: What they are then divided by.
    """
    module = _BundleModule(network, manifest.task == "classifier", mean, std).cpu().eval()
    spec = manifest.input
    crops = fit_batch(spec, sample_crops()[:2], spec.sizes[0])
    export_graph(module, folder, spec, crops, manifest.thresholds.weak, task=manifest.task)
    write_manifest(folder, manifest)
    return Bundle.open(folder)
