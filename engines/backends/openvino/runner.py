"""Runs a bundle on the CPU with OpenVINO."""

import threading
from collections import Counter
from typing import Any

import joblib
import numpy as np
import openvino
import openvino.opset13
from numpy.typing import NDArray

from tracklane.engines.backends.openvino.engine_cache import Engine, cached_engine
from tracklane.engines.bundle import GRAPH_FILE, Bundle, checksum
from tracklane.engines.manifest import Size
from tracklane.engines.preset import preset_file

ENGINE_FILE = "engines/openvino.xml"
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "u8": "int8", "i8": "int8"}
_COMPUTE_LAYERS = ("Convolution", "FullyConnected", "MatMul")


class OpenVinoRunner:
    """A `Runner` on the CPU, with one OpenVINO stream and its own cores for each concurrent call (lane).

    A batch's pictures are inferred one at a time. On a CPU that is as fast as a batched engine, and engines
    of one fixed shape beat dynamic ones. `precision` overrides the precision that the bundle was built in,
    and "int8" then stands for the model's preset.
    """

    on_gpu = False
    max_batch = 8

    def __init__(self, bundle: Bundle, precision: str | None = None) -> None:
        build = None if precision else bundle.manifest.build_for("openvino")
        bundle.verify("engines/openvino." if build else GRAPH_FILE)
        self._bundle = bundle
        self._preset = preset_file(bundle.manifest) if precision == "int8" else None
        self._graph = bundle.folder / (ENGINE_FILE if build else GRAPH_FILE)
        self._core = openvino.Core()
        _set_up_numpy(self._core)
        cores = joblib.cpu_count(only_physical_cores=False)
        self.lanes: int = min(cores, max(2, cores // 4))
        native = _PRECISIONS[self._core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()]
        if bundle.manifest.proposes:
            native = "fp32"
        built = build.precision if build else None
        self.precision = precision or built or native
        if self.precision == "fp16" and not has_fp16():
            self.precision = native  # The bundle was built on another CPU.
        float_precision = native if self.precision == "int8" else self.precision
        self._settings = {
            "NUM_STREAMS": self.lanes,
            "INFERENCE_NUM_THREADS": cores,
            "INFERENCE_PRECISION_HINT": float_precision.replace("fp", "f"),
            "ENABLE_CPU_PINNING": False,  # The decoder shares these cores.
        }
        self.description = f"openvino on the CPU ({self.precision})"
        self._engines: dict[Size, Engine] = {}
        self._compiling = threading.Lock()
        self._thread_state = threading.local()

    def prepare(self, size: Size) -> None:
        if size in self._engines:
            return
        with self._compiling:
            if size not in self._engines:
                preset = self._preset and checksum(self._preset)
                identity = (self._bundle.digest, self._graph.name, preset, size)
                self._engines[size] = cached_engine(
                    self._core, identity, lambda: self._read_model(size), self._settings
                )

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        size = Size(*pictures.shape[1:3])
        # An inference request must not be shared, so each thread has its own for each size.
        requests = vars(self._thread_state).setdefault("requests", {})
        if size not in requests:
            self.prepare(size)
            requests[size] = self._engines[size].compiled.create_infer_request()
        request = requests[size]
        return np.concatenate([request.infer(picture[None], share_inputs=True)[0] for picture in pictures])

    def layer_precisions(self, size: Size) -> Counter[str]:
        self.prepare(size)
        layers = [layer.get_rt_info() for layer in self._engines[size].compiled.get_runtime_model().get_ops()]
        computing = (layer for layer in layers if layer["layerType"].astype(str) in _COMPUTE_LAYERS)
        return Counter(_PRECISIONS.get(layer["runtimePrecision"].astype(str), "other") for layer in computing)

    def close(self) -> None:
        """Does nothing, since this runner holds nothing on a GPU."""

    def _read_model(self, size: Size) -> Any:
        if self._preset:
            # It loads onnx, which a start with a cached engine does without.
            from tracklane.engines.graphs.preset import quantised_graph  # noqa: PLC0415

            graph = quantised_graph(self._graph, self._preset)
            model = self._core.read_model(graph.SerializeToString())
        else:
            model = self._core.read_model(self._graph)
        model.reshape([1, *size, 3])
        return model


def _set_up_numpy(core: Any) -> None:
    """Runs a trivial model, which makes OpenVINO's bindings set up NumPy.

    They do that in their first inference, and deadlock if two threads get there together.
    """
    pixel = openvino.opset13.parameter([1], np.uint8)
    model = openvino.Model([openvino.opset13.convert(pixel, np.float32)], [pixel])
    core.compile_model(model, "CPU")(np.zeros(1, np.uint8))


def has_fp16() -> bool:
    """Returns whether this CPU computes in float16."""
    return "FP16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
