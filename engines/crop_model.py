"""Runs a second-stage model, which is a classifier or an embedder, on crops of objects."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.manifest import Manifest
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
        spec, step = self.manifest.input, self.runner.max_batch
        batches = (crops[start : start + step] for start in range(0, len(crops), step))
        return np.concatenate([self.runner.run(fit_batch(spec, batch, spec.sizes[0])) for batch in batches])
