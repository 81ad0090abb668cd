"""The checks that an engine must pass before it is used, since engines can be wrong without any error."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement_measure
from tracklane.engines.bundle import GRAPH_FILE, Bundle
from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.errors import CheckFailed, ModelError
from tracklane.engines.graphs.int8 import RANGES_FILE, read_ranges, to_int8
from tracklane.engines.importers import load_torch_module
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.runner import Runner
from tracklane.engines.samples import samples_for

MIN_AGREEMENT = {"fp32": 0.98, "fp16": 0.9, "bf16": 0.85, "int8": 0.75}
"""The minimum agreement between an engine and the float32 reference, by the engine's precision."""
_MIN_AGREEMENT_WITH_PROPOSALS = 0.9
"""The minimum agreement for two-stage detectors. Choosing and pooling proposals is not continuous, so even in
fp32 single boxes differ between back ends."""
_MIN_INDEPENDENCE = 0.99
"""The minimum agreement between one picture's results in two different batches."""


class Checker:
    """Compares a model's engines with its float32 results on the CPU.

    Args:
        bundle: The model.
        pictures: Real RGB pictures of any size, on which to compare.
        graph: The graph that gives the reference results. By default it is the bundle's.
    """

    def __init__(
        self, bundle: Bundle, pictures: Sequence[Pixels], graph: onnx.ModelProto | None = None
    ) -> None:
        self._manifest = bundle.manifest
        self._pictures = pictures
        self._run_reference = _open_reference(bundle, graph)

    @classmethod
    def on_samples(cls, bundle: Bundle, runner: Runner) -> "Checker":
        """Makes a checker that uses the sample pictures, for when the user's own are not at hand.

        A bundle's own INT8 ranges may suit only the user's pictures, and their accuracy was judged when they
        were set. So here an engine that uses them has to agree with the quantised graph.
        """
        graph = None
        if runner.precision == "int8" and RANGES_FILE in bundle.manifest.checksums:
            graph = onnx.load(bundle.graph)
            to_int8(graph, read_ranges(bundle), signed=bundle.manifest.build_for("tensorrt") is not None)
        return cls(bundle, samples_for(bundle.manifest.task), graph)

    def check(self, runner: Runner, size: Size) -> float:
        """Checks the precision, batch independence and results of the runner's engine for `size`.

        Returns its agreement with the reference, from 0 to 1. Raises `CheckFailed` with the reason.
        """

        def refusal(reason: str) -> CheckFailed:
            return CheckFailed(f"The {size} engine of {runner.description} is refused: {reason}.")

        task = self._manifest.task
        agreement = agreement_measure(task, self._manifest.thresholds.weak)
        pictures = fit_batch(self._manifest.input, self._pictures, size)
        expected = self._run_reference(pictures)
        if not np.isfinite(expected[..., 4] if task == "detector" else expected).all():
            raise ModelError(
                f"The model {self._manifest.name} failed on a sample picture: its output is not numbers."
            )

        # A graph without convolutions or matrix products has no layer to judge by.
        actual = runner.layer_precisions(size)
        if actual and (not actual[runner.precision] or (runner.precision == "fp32" and len(actual) > 1)):
            found = " and ".join(sorted(actual))
            raise refusal(f"it was to compute in {runner.precision}, but its layers use {found}")

        batches = np.array_split(pictures, math.ceil(len(pictures) / runner.max_batch))
        rows = np.concatenate([runner.run(batch) for batch in batches])
        # Batches of one size run the same kernels, so only a row's place and its neighbours differ.
        batch_size = len(batches[0])
        for index in (0, batch_size - 1):
            copies = [index] * batch_size
            measured = agreement(runner.run(pictures[copies]), rows[copies])
            if measured < _MIN_INDEPENDENCE:
                raise refusal(f"a picture's result depends on its batch (agreement {measured:.3f})")

        required = MIN_AGREEMENT[runner.precision]
        if self._manifest.proposes:
            required = min(required, _MIN_AGREEMENT_WITH_PROPOSALS)
        alone = runner.run(pictures[-1:])  # A batch of one often has kernels of its own.
        measured = agreement([*rows, *alone], [*expected, expected[-1]])
        if measured < required:
            raise refusal(f"its agreement with the reference is {measured:.3f}, and must be {required}")
        return measured


def _open_reference(bundle: Bundle, graph: onnx.ModelProto | None) -> Callable[[Pixels], NDArray[np.float32]]:
    """Returns the function that gives the reference results: the graph's, or torch's where there is none."""
    if bundle.has_graph:
        bundle.verify(GRAPH_FILE)
        return Reference(graph or bundle.graph).run
    module = load_torch_module(bundle)
    import torch  # noqa: PLC0415  (only a model without a graph needs it)

    return torch.inference_mode()(lambda pictures: np.asarray(module(torch.tensor(pictures))))
