"""Exports a torch module as a bundle's ONNX graph."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from tracklane.engines.agreement import agreement_measure
from tracklane.engines.bundle import GRAPH_FILE, GRAPH_INPUT, GRAPH_OUTPUTS
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.edit import OPSET
from tracklane.engines.manifest import InputSpec, Task
from tracklane.engines.reference import Reference

_MIN_AGREEMENT = 0.99


def export_graph(
    module: torch.nn.Module,
    folder: Path,
    spec: InputSpec,
    pictures: NDArray[np.uint8],
    weak: float,
    expected: NDArray[np.float32] | None = None,
    task: Task = "detector",
) -> None:
    """Writes `module` into `folder` as a graph for any batch, and for any size that `spec` allows.

    The module must have a bundle's input and output. Raises `UserError` unless the graph's results on
    `pictures` agree with `expected`, which are by default the module's own. `weak` is as for `agreement`.
    """
    if expected is None:
        with torch.no_grad():
            expected = module(torch.tensor(pictures)).numpy()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    dynamic_axes: dict[int, object] = {0: torch.export.Dim.DYNAMIC}
    if spec.step:
        dynamic_axes |= dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.zeros(2, *spec.sizes[0], 3, dtype=torch.uint8),),
            input_names=[GRAPH_INPUT],
            output_names=[GRAPH_OUTPUTS[task]],
            opset_version=OPSET,
            dynamic_shapes=(dynamic_axes,),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold the paths of this machine.
    program.save(folder / GRAPH_FILE, external_data=False)
    measured = agreement_measure(task, weak)(Reference(folder / GRAPH_FILE).run(pictures), expected)
    if measured < _MIN_AGREEMENT:
        raise UserError(f"its exported graph differs from its results in torch (agreement {measured:.3f}).")
