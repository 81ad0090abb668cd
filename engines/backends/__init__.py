"""The inference back ends, and `open_runner`, which is the one way to open a model for inference."""

from tracklane.engines.backends.candidates import list_candidates
from tracklane.engines.backends.fallback import FallbackRunner
from tracklane.engines.backends.tensorrt import tensorrt_module
from tracklane.engines.bundle import Bundle
from tracklane.engines.runner import Runner

__all__ = ["Runner", "open_runner", "tensorrt_module"]


def open_runner(bundle: Bundle, backend: str = "auto", device: int | None = None) -> Runner:
    """Opens the fastest back end that works, or the one that is named. `device` is a GPU's number.

    Each engine is checked before its first use. A named back end is never swapped for another.
    """
    bundle.manifest.require_network("it cannot run on single pictures")
    return FallbackRunner(bundle, list_candidates(bundle, backend, device))
