"""What an engine must pass before it is used. Engines have been known to be wrong without any error."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement
from tracklane.engines.backends import Runner
from tracklane.engines.bundle import GRAPH_FILE, Bundle
from tracklane.engines.detector import Pixels, fit_batch
from tracklane.engines.errors import CheckFailed, ModelError
from tracklane.engines.graphs.int8 import read_ranges, to_int8
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_pictures

MIN_AGREEMENT = {"fp32": 0.98, "fp16": 0.9, "bf16": 0.85, "int8": 0.75}
_MIN_AGREEMENT_WITH_PROPOSALS = 0.9
"""Choosing and pooling proposals is not continuous, so even in fp32 single boxes differ between back ends."""
_MIN_INDEPENDENCE = 0.99


class Checker:
    """Compares a model's engines with its float32 results on the CPU."""

    @classmethod
    def on_samples(cls, bundle: Bundle, runner: Runner) -> "Checker":
        """For when the user's pictures are not at hand. INT8 ranges may suit only those, and their accuracy
        was judged when they were set. So here an INT8 engine has to agree with its own graph."""
        graph = None
        if runner.precision == "int8":
            to_int8(
                graph := onnx.load(bundle.graph),
                read_ranges(bundle),
                bool(bundle.manifest.build_for("tensorrt")),
            )
        return cls(bundle, sample_pictures(), graph)

    def __init__(
        self, bundle: Bundle, pictures: Sequence[Pixels], graph: onnx.ModelProto | None = None
    ) -> None:
        """`pictures` are real ones, RGB, of any size. The reference is `graph`, else the bundle's."""
        self._manifest, self._pictures = bundle.manifest, pictures
        self._run_reference = _open_reference(bundle, graph)

    def check(self, runner: Runner, size: Size) -> float:
        """The engine's agreement with the reference. Raises `CheckFailed` with the reason."""

        def refusal(reason: str) -> CheckFailed:
            return CheckFailed(f"The {size} engine of {runner.description} is refused: {reason}.")

        weak, pictures = self._manifest.thresholds.weak, fit_batch(self._manifest.input, self._pictures, size)
        expected = self._run_reference(pictures)
        if not np.isfinite(expected[..., 4]).all():
            raise ModelError(
                f"The model {self._manifest.name} failed on a sample picture: its output is not numbers."
            )

        # A graph without convolutions or matrix products has no layer to judge by.
        actual = runner.layer_precisions(size)
        if actual and (not actual[runner.precision] or (runner.precision == "fp32" and len(actual) > 1)):
            found = " and ".join(sorted(actual))
            raise refusal(f"it was to compute in {runner.precision}, but its layers use {found}")

        batches = np.array_split(pictures, -(-len(pictures) // runner.max_batch))
        rows = np.concatenate([runner.run(batch) for batch in batches])
        # Batches of one size run the same kernels, so only a row's place and its neighbours differ.
        for twins in ([0] * len(batches[0]), [len(batches[0]) - 1] * len(batches[0])):
            if (measured := agreement(runner.run(pictures[twins]), rows[twins], weak)) < _MIN_INDEPENDENCE:
                raise refusal(f"a picture's result depends on its batch (agreement {measured:.3f})")

        least = MIN_AGREEMENT[runner.precision]
        if self._manifest.proposes:
            least = min(least, _MIN_AGREEMENT_WITH_PROPOSALS)
        alone = runner.run(pictures[-1:])  # A batch of one often has kernels of its own.
        if (measured := agreement([*rows, *alone], [*expected, expected[-1]], weak)) < least:
            raise refusal(f"its agreement with the reference is {measured:.3f}, and must be {least}")
        return measured


def _open_reference(bundle: Bundle, graph: onnx.ModelProto | None) -> Callable[[Pixels], NDArray[np.float32]]:
    """ONNX Runtime, or torch on the CPU for a model that has no graph."""
    if bundle.has_graph:
        bundle.verify(GRAPH_FILE)
        return Reference(graph or bundle.graph).run
    from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner

    return TorchCpuRunner(bundle).run
