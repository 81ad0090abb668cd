"""Runs a bundle on the CPU with torch."""

from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray

from tracklane.engines.bundle import Bundle
from tracklane.engines.importers import load_torch_module
from tracklane.engines.manifest import Size

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16"}


class TorchCpuRunner:
    """A `Runner` that calls the model's torch module on the CPU, in float32."""

    description = "torch on the CPU (fp32)"
    precision = "fp32"
    on_gpu = False
    lanes = 1
    max_batch = 8

    def __init__(self, bundle: Bundle) -> None:
        self._module = load_torch_module(bundle)
        if not bundle.manifest.input.batched:
            self.max_batch = 1

    def prepare(self, size: Size) -> None:
        """Does nothing, since there is nothing to compile."""

    @torch.inference_mode()
    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(self._module(torch.tensor(pictures)))

    def layer_precisions(self, size: Size) -> Counter[str]:
        return Counter(_PRECISIONS[weight.dtype] for weight in self._module.parameters() if weight.ndim > 1)

    def close(self) -> None:
        """Does nothing, since this runner holds nothing on a GPU."""
