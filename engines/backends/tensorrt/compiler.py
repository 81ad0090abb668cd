"""Builds TensorRT engines.

The precision is put into the graph and the network is strongly typed, which is the one way that
TensorRT 10, TensorRT 11 and TensorRT-RTX share.
"""

import functools
import hashlib
import importlib
import logging
from pathlib import Path
from typing import Any

import onnx

from tracklane.engines.backends.tensorrt import tensorrt_module
from tracklane.engines.bundle import GRAPH_FILE, GRAPH_INPUT, TOP_CANDIDATES, Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.files import write_to_cache
from tracklane.engines.graphs.edit import set_shape
from tracklane.engines.graphs.ends import keep_top
from tracklane.engines.graphs.half import to_half
from tracklane.engines.graphs.int8 import read_ranges, to_int8
from tracklane.engines.manifest import Size
from tracklane.engines.store import cache_folder

log = logging.getLogger(__name__)

DEFAULT_PRECISION = "fp16"
ANY_RTX_GPU = "any RTX GPU"
"""The target of an engine that TensorRT-RTX builds without a GPU."""
_OPTIMAL_BATCH = 8
_MAX_BATCH = 16


class Library:
    """The installed TensorRT, or else TensorRT-RTX, with the logger that its calls need."""

    def __init__(self) -> None:
        module = tensorrt_module()
        if module is None:
            raise UserError("TensorRT is not installed. Install Tracklane with its extra: '.[tensorrt]'.")
        try:
            self.api: Any = importlib.import_module(module)
        except ImportError as error:
            raise UserError(f"TensorRT is installed but does not load: {error}") from None
        self.is_rtx = module == "tensorrt_rtx"
        self.name = f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {self.api.__version__}"
        if not self.is_rtx and int(self.api.__version__.partition(".")[0]) < 10:
            raise UserError(f"{self.name} is too old: Tracklane needs 10 or 11.")
        severity = self.api.ILogger.Severity

        class Logger(self.api.ILogger):  # type: ignore[name-defined,misc]
            """Logs TensorRT's messages, and keeps its latest error."""

            error = ""

            def log(self, level: Any, message: str) -> None:
                if level in (severity.INTERNAL_ERROR, severity.ERROR):
                    self.error = " ".join(message.split())
                log.debug("TensorRT: %s", message)

        self.logger = Logger()

    def target(self, gpu: str) -> str:
        """Returns the library version and GPU name that an engine is tied to, as stored in `Build.target`."""
        return f"{self.name} for {gpu}"

    def last_error(self) -> str:
        """Returns the latest error that TensorRT logged, and forgets it."""
        cause, self.logger.error = self.logger.error, ""
        return cause or "it gave no reason"


library = functools.cache(Library)
"""Returns the process's one `Library`. TensorRT keeps the first logger that it is given for good."""


def engine_file(size: Size) -> str:
    """Returns the path, within a bundle, of the engine for `size`."""
    return f"engines/tensorrt-{size}.engine"


def max_batch(bundle: Bundle) -> int:
    """Returns the largest batch that the bundle's engines are built for."""
    return _MAX_BATCH if bundle.manifest.input.batched else 1


def cache_file(*identity: object, suffix: str) -> Path:
    """Returns the path in the cache of the engine or timing file that `identity` describes."""
    return cache_folder() / "tensorrt" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}{suffix}"


def engine_graph(bundle: Bundle, size: Size, precision: str) -> onnx.ModelProto:
    """Returns the ONNX graph for TensorRT: fixed to `size`, in `precision`, with a detector's top-k."""
    bundle.verify(GRAPH_FILE)
    model = onnx.load(bundle.graph)
    set_shape(model.graph.input[0], ["batch" if bundle.manifest.input.batched else 1, *size, 3])
    if bundle.manifest.task == "detector":
        keep_top(model, TOP_CANDIDATES)
    if precision == "int8":
        to_int8(model, read_ranges(bundle), signed=True)
    if precision != "fp32":
        to_half(model)
    return model


def compile_engine(bundle: Bundle, size: Size, precision: str, gpu: str) -> bytes:
    """Builds and serialises an engine for batches of 1 to `max_batch` pictures of `size`.

    `gpu` is the GPU's name. Its context must be current, unless it is `ANY_RTX_GPU`.
    """
    tensorrt = library()
    trt = tensorrt.api
    builder = trt.Builder(tensorrt.logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, tensorrt.logger)
    if not parser.parse(engine_graph(bundle, size, precision).SerializeToString()):
        cause = " ".join(str(parser.get_error(0)).split()) if parser.num_errors else tensorrt.last_error()
        raise UserError(f"{tensorrt.name} cannot read {bundle.manifest.name}: {cause}")

    largest = max_batch(bundle)
    optimal = min(_OPTIMAL_BATCH, largest)
    profile = builder.create_optimization_profile()
    profile.set_shape(GRAPH_INPUT, (1, *size, 3), (optimal, *size, 3), (largest, *size, 3))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # Lets the layers' precision be checked.
    config.clear_flag(trt.BuilderFlag.TF32)  # It would round float32 to the digits of float16.
    timings_file = cache_file(tensorrt.target(gpu), suffix=".timings")
    timings = config.create_timing_cache(timings_file.read_bytes() if timings_file.exists() else b"")
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")  # The cached one is damaged, or does not fit.
        config.set_timing_cache(timings, False)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UserError(f"{tensorrt.name} cannot build {bundle.manifest.name}: {tensorrt.last_error()}")
    write_to_cache(timings_file, bytes(timings.serialize()))
    return bytes(plan)
