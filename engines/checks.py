"""What an engine must pass before it is used. Engines have been known to be wrong without any error."""

from collections.abc import Sequence

import numpy as np
import onnx

from engines.agreement import agreement
from engines.bundle import Bundle
from engines.detector import Pixels, fit_batch
from engines.errors import UserError
from engines.graphs.int8 import read_ranges, to_int8
from engines.manifest import Size
from engines.reference import Reference
from engines.runners import Runner
from engines.samples import sample_pictures

LEAST_AGREEMENT = {"fp32": 0.98, "fp16": 0.9, "bf16": 0.85, "int8": 0.75}
_LEAST_INDEPENDENCE = 0.99


class CheckFailed(UserError):
    pass


class Checker:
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
        self._reference = Reference(graph or bundle.graph)

    def check(self, runner: Runner, size: Size) -> float:
        """The engine's agreement with the reference. Raises `CheckFailed` with the reason."""

        def refusal(reason: str) -> CheckFailed:
            return CheckFailed(f"The {size} engine of {runner.description} is refused: {reason}.")

        actual = runner.layer_precisions(size)
        if not actual[runner.precision] or (runner.precision == "fp32" and len(actual) > 1):
            found = " and ".join(sorted(actual)) or "nothing known"
            raise refusal(f"it was to compute in {runner.precision}, but its layers use {found}")

        weak, pictures = self._manifest.thresholds.weak, fit_batch(self._manifest.input, self._pictures, size)
        batches = np.array_split(pictures, -(-len(pictures) // runner.max_batch))
        rows = np.concatenate([runner.run(batch) for batch in batches])
        # Batches of one size run the same kernels, so only a row's place and its neighbours differ.
        for twins in ([0] * len(batches[0]), [len(batches[0]) - 1] * len(batches[0])):
            if (measured := agreement(runner.run(pictures[twins]), rows[twins], weak)) < _LEAST_INDEPENDENCE:
                raise refusal(f"a picture's result depends on its batch (agreement {measured:.3f})")

        expected, least = self._reference.run(pictures), LEAST_AGREEMENT[runner.precision]
        alone = runner.run(pictures[-1:])  # A batch of one often has kernels of its own.
        if (measured := agreement([*rows, *alone], [*expected, expected[-1]], weak)) < least:
            raise refusal(f"its agreement with the reference is {measured:.3f}, and must be {least}")
        return measured
