"""Runs a graph in plain float32 on the CPU, which gives the results that an engine must agree with."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

_Session = Callable[[NDArray[Any], dict[str, NDArray[Any]]], list[NDArray[np.float32]]]
"""A loaded graph. It takes the first input and the others by name, and returns all outputs."""


class Reference:
    """An ONNX graph, loaded to run in float32 on the CPU.

    It runs in ONNX Runtime, which is independent of every back end. Where that is not installed (a serving
    install, or a Python too new for it), it runs in OpenVINO with every loss of precision switched off.
    """

    def __init__(self, model: onnx.ModelProto | Path) -> None:
        source = model if isinstance(model, Path) else model.SerializeToString()
        load = _load_in_onnx_runtime if importlib.util.find_spec("onnxruntime") else _load_in_openvino
        self._session = load(source)

    def outputs(
        self, batch: NDArray[Any], other_inputs: dict[str, NDArray[Any]] | None = None
    ) -> list[NDArray[np.float32]]:
        """Runs any graph once, with `batch` as its first input, and returns all of its outputs."""
        return self._session(batch, other_inputs or {})

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Runs a bundle's graph as `Runner.run` does, but picture by picture, so that none sways another."""
        return np.concatenate([self.outputs(picture[None])[0] for picture in pictures])


def _load_in_onnx_runtime(source: Path | bytes) -> _Session:
    import onnxruntime  # noqa: PLC0415  (optional)

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its own INT8 kernels overflow on some CPUs, so Q/DQ nodes are computed as they are written.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda batch, others: list(session.run(None, {session.get_inputs()[0].name: batch, **others}))


def _load_in_openvino(source: Path | bytes) -> _Session:
    import openvino  # noqa: PLC0415  (heavy, and needed only without ONNX Runtime)

    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "LP_TRANSFORMS_MODE": "NO",
    }
    compiled = core.compile_model(core.read_model(source), "CPU", settings)
    return lambda batch, others: list(compiled({compiled.input(0): batch, **others}).to_tuple())
