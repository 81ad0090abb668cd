"""One loaded TensorRT engine, with the streams and buffers that run it."""

import queue
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends.cuda import Gpu
from tracklane.engines.backends.tensorrt.compiler import library
from tracklane.engines.bundle import GRAPH_INPUT
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size

LANES = 2
"""How many batches are in flight at once, so that one's transfer overlaps another's compute."""
# The inspector's words differ between versions: "Row major linear FP16 format", "Half", "Int8".
_STATED_TYPE = re.compile(r'"[^"]*type"\s*:\s*"([^"]*)"', re.IGNORECASE)
_PRECISION_WORDS = {
    "int8": r"\bint8\b",
    "fp16": r"\b(fp16|half|float16)\b",
    "fp32": r"\b(fp32|float|float32)\b",
}


class _Lane:
    """One concurrent inference slot: an execution context, a stream, and buffers for the largest batch."""

    def __init__(self, cuda: Any, engine: Any, shape: tuple[int, ...], output: str) -> None:
        self._cuda = cuda
        self._engine = engine
        self._context = engine.create_execution_context()
        if self._context is None:
            raise UserError(f"TensorRT cannot start the engine: {library().last_error()}")
        _ensure(self._context.set_input_shape(GRAPH_INPUT, shape))
        self._stream = cuda.Stream()
        self._done = cuda.Event(cuda.event_flags.BLOCKING_SYNC)  # Waiting on the stream would spin a core.
        self._host_in = cuda.pagelocked_empty(shape, np.uint8)
        self._host_out = cuda.pagelocked_empty(tuple(self._context.get_tensor_shape(output)), np.float32)
        self._device_in = cuda.mem_alloc(self._host_in.nbytes)
        self._device_out = cuda.mem_alloc(self._host_out.nbytes)
        _ensure(self._context.set_tensor_address(GRAPH_INPUT, int(self._device_in)))
        _ensure(self._context.set_tensor_address(output, int(self._device_out)))

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Uploads a batch, runs the engine on it, and waits for a copy of its output."""
        host_in, host_out = self._host_in[: len(pictures)], self._host_out[: len(pictures)]
        host_in[:] = pictures
        _ensure(self._context.set_input_shape(GRAPH_INPUT, pictures.shape))
        try:
            self._cuda.memcpy_htod_async(self._device_in, host_in, self._stream)
            _ensure(self._context.execute_async_v3(self._stream.handle))
            self._cuda.memcpy_dtoh_async(host_out, self._device_out, self._stream)
        finally:
            self._done.record(self._stream)
            self._done.synchronize()
        return np.array(host_out)

    def describe_layers(self) -> list[str]:
        """Returns each layer's description, as JSON."""
        # Under dynamic shapes, only a context with its shapes set knows the types.
        _ensure(self._context.set_input_shape(GRAPH_INPUT, self._host_in.shape))
        json = library().api.LayerInformationFormat.JSON
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context
        return [inspector.get_layer_information(index, json) for index in range(self._engine.num_layers)]

    def free(self) -> None:
        """Releases the lane's memory. The GPU's context must be current."""
        del self._context, self._engine
        self._device_in.free()
        self._device_out.free()
        del self._host_in, self._host_out, self._done, self._stream


class Session:
    """A `Runner` for one loaded engine, and so for one input size. `output` names the graph's output."""

    on_gpu = True
    lanes = LANES

    def __init__(self, gpu: Gpu, engine: Any, description: str, precision: str, output: str) -> None:
        self.description = description
        self.precision = precision
        self._gpu = gpu
        self._engine = engine
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        with gpu.current():
            _smallest, _optimal, largest = engine.get_tensor_profile_shape(GRAPH_INPUT, 0)
            for _ in range(LANES):
                self._idle.put(_Lane(gpu.cuda, engine, tuple(largest), output))
        self.max_batch: int = largest[0]

    def prepare(self, size: Size) -> None:
        """Does nothing, since the engine is already built."""

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        with self._lane() as lane:
            return lane.run(pictures)

    def layer_precisions(self, size: Size) -> Counter[str]:
        """Counts each layer under the narrowest type among its tensors and weights."""
        with self._lane() as lane:
            descriptions = lane.describe_layers()
        layers = Counter[str]()
        for description in descriptions:
            types = " ".join(_STATED_TYPE.findall(description)).lower()
            for precision, words in _PRECISION_WORDS.items():  # The narrowest comes first.
                if re.search(words, types):
                    layers[precision] += 1
                    break
        if self.precision == "fp32":
            del layers["int8"]  # Some versions describe the uint8 pictures and 8-bit masks so.
        return layers

    def close(self) -> None:
        """Waits for the batches in flight, and frees the engine."""
        with self._gpu.current():
            for _ in range(LANES):
                self._idle.get().free()
            del self._engine

    @contextmanager
    def _lane(self) -> Iterator[_Lane]:
        """Borrows an idle lane, with the GPU's context current."""
        lane = self._idle.get()
        try:
            with self._gpu.current():
                yield lane
        finally:
            self._idle.put(lane)


def _ensure(succeeded: bool) -> None:
    """Raises if a TensorRT call failed, which it tells only by its return value and its log."""
    if not succeeded:
        raise RuntimeError(f"TensorRT failed: {library().last_error()}")
