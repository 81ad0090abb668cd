"""The interface of a back end, and the choice between them."""

import importlib.util
import logging
from collections import Counter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from engines import gpus
from engines.bundle import Bundle
from engines.errors import UserError
from engines.manifest import Size

log = logging.getLogger(__name__)


class Runner(Protocol):
    """Runs a bundle's graph. Up to `lanes` threads call `run` at once, which is how transfer, compute
    and the caller's own work overlap."""

    description: str
    precision: str
    on_gpu: bool
    lanes: int
    max_batch: int

    def prepare(self, size: Size) -> None:
        """Compiles for a picture size, unless it has. That may take minutes. `run` does it when it must."""

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The graph's output for 1 to `max_batch` pictures, or at least its `TOP_CANDIDATES` best rows.

        The caller owns both arrays.
        """

    def layer_precisions(self, size: Size) -> Counter[str]:
        """How many layers really compute in each precision."""

    def close(self) -> None:
        """Frees what it holds on a GPU."""


def tensorrt_module() -> str | None:
    """The name of the one that is installed: TensorRT, else TensorRT-RTX."""
    return next(filter(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx")), None)


def usable_backends() -> list[str]:
    """The fastest first."""
    if not gpus.gpu_names():
        return ["openvino", "torch"]
    if tensorrt_module() and importlib.util.find_spec("pycuda"):
        return ["tensorrt", "torch", "openvino"]
    import torch

    return ["torch", "openvino"] if torch.cuda.is_available() else ["openvino", "torch"]


def torch_only(bundle: Bundle, backend: str) -> bool:
    """Refuses any other back end for such a model."""
    if not bundle.has_graph and backend not in ("auto", "torch"):
        raise UserError(f"{bundle.manifest.name} has no ONNX graph, so only --backend torch can run it.")
    return not bundle.has_graph


def _choose_backend(bundle: Bundle, backend: str) -> str:
    """`auto` is the one that the bundle was built for, if that is usable, else the fastest."""
    if torch_only(bundle, backend):
        return "torch"
    if backend != "auto":
        return backend
    usable, build = usable_backends(), bundle.manifest.build
    return build.backend if build and build.backend in usable else usable[0]


def open_runner(bundle: Bundle, backend: str = "auto", device: int | None = None) -> Runner:
    """A back end that is asked for by name is never swapped for another. `device` is a GPU's number."""
    if device is not None:
        gpus.gpu_name(device)
    backend = _choose_backend(bundle, backend)
    if (build := bundle.manifest.build) and build.backend != backend:
        log.info("The bundle's engines are for %s, so %s runs its graph instead.", build.backend, backend)
    if backend == "openvino":
        from engines.runners.openvino_runner import OpenVinoRunner

        return OpenVinoRunner(bundle)
    if backend == "torch":
        from engines.runners.torch_runner import open_torch_runner

        return open_torch_runner(bundle, device)
    from engines.runners.tensorrt_runner import TensorRtRunner

    return TensorRtRunner(bundle, device or 0)
