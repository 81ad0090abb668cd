"""Opens the runner with which an inference worker serves a model."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends import Runner, open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.manifest import Size


class _IdleRunner:
    """The runner of the `motion` model, which has no lanes, since decoders run that model themselves.

    Workers still list the model in their heartbeats, so it is chosen and replaced like any other.
    """

    description = "OpenCV in the decoders"
    precision = "fp32"
    on_gpu = False
    lanes = 0
    max_batch = 1

    def prepare(self, size: Size) -> None:
        pass

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.zeros((len(pictures), 0, 6), np.float32)

    def layer_precisions(self, size: Size) -> Counter[str]:
        return Counter()

    def close(self) -> None:
        pass


def open_serving_runner(bundle: Bundle, backend: str, device: int | None) -> Runner:
    """Opens a model as `open_runner` does, but also takes the `motion` model."""
    return _IdleRunner() if bundle.manifest.is_motion else open_runner(bundle, backend, device)
