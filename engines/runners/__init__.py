"""The interface of a back end, and the choice between them."""

import ctypes
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from engines.bundle import Bundle
from engines.errors import UserError


class Runner(Protocol):
    """Runs a bundle's graph. Up to `lanes` threads call `run` at once, which is how transfer, compute
    and the caller's own work overlap."""

    description: str
    lanes: int
    max_batch: int

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The graph's output for 1 to `max_batch` pictures. The caller owns both arrays.

        The first call with a new picture size may take seconds to compile.
        """


def open_runner(bundle: Bundle, backend: str = "auto") -> Runner:
    """A back end that is asked for by name is never swapped for another."""
    if backend == "auto":
        backend = "torch" if _has_cuda() else "openvino"
    if backend == "openvino":
        from engines.runners.openvino_runner import OpenVinoRunner

        return OpenVinoRunner(bundle)
    if backend == "torch":
        from engines.importers import get_importer
        from engines.runners.torch_runner import open_torch_runner

        return open_torch_runner(get_importer(bundle.manifest.importer).load_module(bundle))
    raise UserError(f"This release has no {backend} back end. On an NVIDIA GPU, use --backend torch.")


def _has_cuda() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # Spares machines without a driver the seconds that torch takes to load.
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
