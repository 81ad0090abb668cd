"""Runs a bundle on a GPU with torch, as CUDA graphs and by default in float16."""

import logging
import queue
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tracklane.engines import gpus
from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner
from tracklane.engines.bundle import TOP_CANDIDATES, Bundle
from tracklane.engines.errors import UserError, cause_of

log = logging.getLogger(__name__)

_capture_lock = threading.Lock()
"""Held while a CUDA graph is captured, and for all that would ruin a capture from another thread: a second
capture, synchronising the device, and freeing device memory. It covers every model in the process."""
_spare_streams = defaultdict[int, list[torch.cuda.Stream]](list)
"""The streams of closed runners, by GPU. torch caches memory by stream, so they are reused, not destroyed."""


def require_gpu(device: int) -> None:
    """Raises `UserError` unless torch can compute on this GPU."""
    refusal = f"torch {torch.__version__} cannot use {gpus.gpu_name(device)}"
    if not torch.cuda.is_available():
        raise UserError(f"{refusal}: the driver is too old, or torch has no CUDA. {gpus.REQUIREMENTS}")
    try:
        # A card that is too old counts as available, and fails only at its first kernel.
        torch.ones(1, device=torch.device("cuda", device)).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{refusal} ({cause}). {gpus.REQUIREMENTS}") from None


class _Recording(NamedTuple):
    """A forward pass for one input shape, usually a captured CUDA graph, with its static I/O buffers."""

    replay: Callable[[], object]
    host_in: torch.Tensor
    device_in: torch.Tensor
    device_out: torch.Tensor
    host_out: torch.Tensor


class _Lane:
    """One concurrent inference slot: a CUDA stream, and the CUDA graphs captured on it, by input shape."""

    def __init__(self, device: int) -> None:
        # torch hands out its own 32 streams in turn, and a capture takes in all work on its stream.
        spare = _spare_streams[device]
        self.stream = spare.pop() if spare else torch.cuda.ExternalStream(gpus.create_stream(), device)
        self.done = torch.cuda.Event(blocking=True)  # Waiting on the stream would spin a core.
        self.memory = torch.cuda.graph_pool_handle()  # One pool, since its graphs never run at once.
        self.recordings: dict[tuple[int, ...], _Recording] = {}


class TorchCudaRunner(TorchCpuRunner):
    """A `Runner` that replays forward passes recorded as CUDA graphs.

    Launching a detector's kernels from Python would take longer than they run.
    """

    on_gpu = True
    lanes = 2
    max_batch = 32

    def __init__(self, bundle: Bundle, device: int, precision: str | None = None) -> None:
        require_gpu(device)
        super().__init__(bundle)
        build = bundle.manifest.build_for("torch")
        built = build.precision if build else None
        self.precision = precision or built or "fp16"
        self.description = f"torch on {gpus.gpu_name(device)} ({self.precision})"
        self._device_number = device
        self._device = torch.device("cuda", device)
        if self.precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False  # It would round float32 to the digits of float16.
        dtype = torch.float32 if self.precision == "fp32" else torch.float16
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        with _capture_lock, torch.cuda.device(self._device):
            self._module.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            torch.cuda.synchronize()  # The lanes' streams do not wait for the weights by themselves.
            for _ in range(self.lanes):
                self._idle.put(_Lane(device))

    @torch.inference_mode()
    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        count = len(pictures)
        # Batches are rounded up to a power of two, so that few passes are recorded.
        shape = (1 << (count - 1).bit_length(), *pictures.shape[1:])
        lane = self._idle.get()
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(lane.stream):
                if shape not in lane.recordings:
                    lane.recordings[shape] = self._record(lane, shape)
                replay, host_in, device_in, device_out, host_out = lane.recordings[shape]
                host_in.numpy()[:count] = pictures
                device_in[:count].copy_(host_in[:count], non_blocking=True)
                replay()
                host_out[:count].copy_(device_out[:count], non_blocking=True)
                lane.done.record()
                lane.done.synchronize()
                return np.array(host_out.numpy()[:count])
        finally:
            self._idle.put(lane)

    def close(self) -> None:
        lanes = [self._idle.get() for _ in range(self.lanes)]
        with _capture_lock:
            for lane in lanes:
                lane.recordings.clear()
                _spare_streams[self._device_number].append(lane.stream)
            del self._module
            torch.cuda.empty_cache()

    def _record(self, lane: _Lane, shape: tuple[int, ...]) -> _Recording:
        """Allocates the I/O buffers for an input `shape`, and captures the forward pass as a CUDA graph.

        If the module cannot be captured, the result's `replay` runs it eagerly instead.
        """
        with _capture_lock:
            device_in = torch.zeros(shape, dtype=torch.uint8, device=self._device)
            example = self._forward(device_in)  # Libraries choose kernels and allocate on the first pass.
            host_in = torch.empty(device_in.shape, dtype=device_in.dtype, pin_memory=True)
            host_out = torch.empty(example.shape, dtype=example.dtype, pin_memory=True)
            if self._module.recordable:
                try:
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph, lane.memory, lane.stream, capture_error_mode="thread_local"):
                        device_out = self._forward(device_in)
                    return _Recording(graph.replay, host_in, device_in, device_out, host_out)
                except RuntimeError as error:  # TensorRT, for one, may synchronise without our lock.
                    log.warning("Batches of %d run without a CUDA graph: %s", shape[0], cause_of(error))
                    lane.memory = torch.cuda.graph_pool_handle()
            return _Recording(
                replay=lambda: example.copy_(self._forward(device_in)),
                host_in=host_in,
                device_in=device_in,
                device_out=example,
                host_out=host_out,
            )

    def _forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """Runs the module, and keeps a detector's `TOP_CANDIDATES` best rows for each picture."""
        rows: torch.Tensor = self._module(pictures).float()
        if rows.ndim == 2 or rows.shape[1] <= TOP_CANDIDATES:
            return rows
        return rows.gather(1, rows[..., 4:5].topk(TOP_CANDIDATES, dim=1).indices.expand(-1, -1, 6))
