"""The interface of a back end, and the one way to open a model for inference."""

import importlib.util
from collections import Counter
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.bundle import Bundle
from tracklane.engines.manifest import Size


class Runner(Protocol):
    """Runs a bundle's graph. Up to `lanes` threads call `run` at once, which is how transfer, compute
    and the caller's own work overlap."""

    description: str
    precision: str
    on_gpu: bool
    lanes: int
    max_batch: int

    def prepare(self, size: Size) -> None:
        """Compiles for a picture size, unless it has. That may take minutes, in which other sizes still run.

        `run` does it when it must.
        """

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


def open_runner(bundle: Bundle, backend: str = "auto", device: int | None = None) -> Runner:
    """Opens the fastest back end that works, or the one that is named. `device` is a GPU's number.

    Each engine is checked before its first use. A named back end is never swapped for another.
    """
    from tracklane.engines.backends.candidates import list_candidates
    from tracklane.engines.backends.fallback import FallbackRunner

    return FallbackRunner(bundle, list_candidates(bundle, backend, device))
