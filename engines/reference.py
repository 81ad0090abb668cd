"""Runs a graph in plain float32 on the CPU, which gives the results that an engine must agree with."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Session = Callable[[NDArray[Any], dict[str, NDArray[Any]]], list[NDArray[np.float32]]]
"""From the first input, and the others by name, to the outputs."""


class Reference:
    """Uses ONNX Runtime, which is independent of every back end. A Python too new for that uses OpenVINO."""

    def __init__(self, model: onnx.ModelProto | Path) -> None:
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = (_onnx_runtime if importlib.util.find_spec("onnxruntime") else _openvino)(source)

    def outputs(
        self, batch: NDArray[Any], more: dict[str, NDArray[Any]] | None = None
    ) -> list[NDArray[np.float32]]:
        """`batch` is the first input, and `more` the others by name."""
        return self._session(batch, more or {})

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """One at a time, so that no row can depend on another."""
        return np.concatenate([self.outputs(picture[None])[0] for picture in pictures])


def _onnx_runtime(source: Path | bytes) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its own INT8 kernels overflow on some CPUs, so Q/DQ nodes are computed as they are written.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda batch, more: list(session.run(None, {session.get_inputs()[0].name: batch, **more}))


def _openvino(source: Path | bytes) -> Session:
    from tracklane.engines.backends.openvino.runner import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "LP_TRANSFORMS_MODE": "NO",
    }
    compiled = core.compile_model(core.read_model(source), "CPU", settings)
    return lambda batch, more: list(compiled({compiled.input(0): batch, **more}).to_tuple())
