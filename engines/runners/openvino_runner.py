"""The CPU back end."""

import sys
import threading
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from engines.bundle import GRAPH_FILE, Bundle
from engines.store import cache_folder

# Importing OpenVINO sends a usage event, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402


class OpenVinoRunner:
    """Each lane has its own cores and takes a batch's pictures in turn.

    On a CPU that is as fast as a batched engine, and engines of one fixed shape beat dynamic ones.
    """

    max_batch = 8

    def __init__(self, bundle: Bundle) -> None:
        bundle.verify(GRAPH_FILE)
        self._graph = bundle.graph
        self._core = openvino.Core()
        cores = joblib.cpu_count(only_physical_cores=False)
        self.lanes: int = min(cores, max(2, cores // 4))
        self._settings = {
            "CACHE_DIR": str(cache_folder() / "openvino"),
            "NUM_STREAMS": self.lanes,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # The decoder shares these cores.
        }
        precision = self._core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
        self.description = f"openvino on the CPU ({precision})"
        self._engines: dict[tuple[int, ...], Any] = {}
        self._compiling = threading.Lock()
        self._lane = threading.local()

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        shape = pictures.shape[1:]
        requests = vars(self._lane).setdefault("requests", {})
        if shape not in requests:
            requests[shape] = self._engine(shape).create_infer_request()
        request = requests[shape]
        return np.concatenate([request.infer(picture[None], share_inputs=True)[0] for picture in pictures])

    def _engine(self, shape: tuple[int, ...]) -> Any:
        with self._compiling:
            if shape not in self._engines:
                model = self._core.read_model(self._graph)
                model.reshape([1, *shape])
                self._engines[shape] = self._core.compile_model(model, "CPU", self._settings)
                # The bindings set up NumPy on first use, and deadlock if two threads get there together.
                self._engines[shape](np.zeros((1, *shape), np.uint8))
            return self._engines[shape]
