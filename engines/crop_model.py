"""Runs a second-stage model, which is a classifier or an embedder, on crops of objects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.manifest import Framing, Manifest, Size
from tracklane.engines.runner import Runner


class CropModel:
    """A classifier or an embedder, with the preprocessing that all back ends share."""

    def __init__(self, manifest: Manifest, runner: Runner) -> None:
        self.manifest = manifest
        self.runner = runner

    def run(self, crops: Sequence[Pixels]) -> NDArray[np.float32]:
        """Returns a row for each of one or more RGB crops, which may have any sizes.

        A classifier's row holds the probability of each label. An embedder's is a vector of unit length.
        """
        step = self.runner.max_batch
        batches = (crops[start : start + step] for start in range(0, len(crops), step))
        rows = np.concatenate([self.runner.run(fit_crops(self.manifest, batch)) for batch in batches])
        # In 16 bits, the graph's own normalisation is good to only two or three digits.
        lengths = np.linalg.norm(rows, 1 if self.manifest.task == "classifier" else 2, axis=1, keepdims=True)
        return np.asarray(rows / lengths.clip(1e-12), np.float32)


def fit_crops(manifest: Manifest, crops: Sequence[Pixels]) -> Pixels:
    """Cuts and scales RGB crops of any sizes into a graph's input, (N, height, width, 3)."""
    size = manifest.input.sizes[0]
    if manifest.framing is None:
        return fit_batch(manifest.input, crops, size)
    return np.stack([_framed(crop, manifest.framing, size) for crop in crops])


def _framed(crop: Pixels, framing: Framing, size: Size) -> Pixels:
    """Scales the central part of a crop to `size`, with Pillow, as the libraries that train models do."""
    from PIL import Image  # noqa: PLC0415  (Only imported models need it.)

    height, width, _ = crop.shape
    # They scale the whole crop to these sides and then cut whole pixels. Half a pixel can change a label.
    sides = [round(side / framing.centre) for side in size]
    if framing.keeps_aspect:
        factor = max(sides[0] / height, sides[1] / width)
        sides = [int(side * factor + 1e-6) for side in (height, width)]
    whole = int if framing.rounds_down else round
    top, left = (whole((side - kept) / 2) for side, kept in zip(sides, size, strict=True))
    cut = np.array([left, top, left + size.width, top + size.height])
    part = cut * (width, height, width, height) / (sides[::-1] * 2)
    method = Image.Resampling.BICUBIC if framing.bicubic else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(crop).resize((size.width, size.height), method, tuple(part)))
