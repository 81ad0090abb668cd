"""Opens the runner with which an inference worker serves a model."""

import contextlib
import hashlib
import threading
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends import Runner, open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size, crop_manifest
from tracklane.pipeline.domain.crops import MAX_CROP_SIDE
from tracklane.pipeline.second_stage.functions import FunctionAnswerer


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


class FunctionRunner(_IdleRunner):
    """The runner of a user's function, which is served as a classifier is, but answers for itself."""

    description = "Python, in a process of its own"
    lanes = 1
    max_batch = 4

    def __init__(self, name: str) -> None:
        self.answerer = FunctionAnswerer(name)
        threading.Thread(
            target=self._load, daemon=True
        ).start()  # One that hangs must not hold up the worker.

    def _load(self) -> None:
        with contextlib.suppress(UserError):  # Its first call reports that.
            self.answerer.load()

    def close(self) -> None:
        self.answerer.close()


def function_bundle(name: str) -> Bundle:
    """Returns a bundle without files, which describes a user's function to the decoders."""
    size = Size(MAX_CROP_SIDE, MAX_CROP_SIDE)
    manifest = crop_manifest(
        "classifier", name=Path(name).name, origin="a Python function", size=size, labels=()
    )
    return Bundle(Path(), manifest, hashlib.sha256(name.encode()).hexdigest()[:16])


def open_serving_runner(bundle: Bundle, backend: str, device: int | None) -> Runner:
    """Opens a model as `open_runner` does, but also takes the `motion` model."""
    return _IdleRunner() if bundle.manifest.is_motion else open_runner(bundle, backend, device)
