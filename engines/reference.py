"""ONNX Runtime in float32: what an engine must agree with."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray


class Reference:
    def __init__(self, model: onnx.ModelProto | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors are raised as well.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Its own INT8 kernels overflow on some CPUs, so Q/DQ nodes are computed as they are written.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        source = model if isinstance(model, Path) else model.SerializeToString()
        self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def outputs(
        self, batch: NDArray[Any], more: dict[str, NDArray[Any]] | None = None
    ) -> list[NDArray[np.float32]]:
        """`batch` is the first input, and `more` the others by name."""
        return list(self._session.run(None, {self._session.get_inputs()[0].name: batch, **(more or {})}))

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """One at a time, so that no row can depend on another."""
        return np.concatenate([self.outputs(picture[None])[0] for picture in pictures])
