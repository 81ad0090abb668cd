"""The torch back end: the float32 reference on a CPU, and CUDA graphs on a GPU, by default in FP16."""

import queue
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from engines import gpus
from engines.bundle import TOP_CANDIDATES, Bundle
from engines.errors import UserError
from engines.importers import get_importer
from engines.manifest import Size
from engines.runners import Runner

_PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16"}
_recording = threading.Lock()
"""torch records one pass at a time in a process, whichever model it is of."""


def open_torch_runner(bundle: Bundle, device: int | None) -> Runner:
    if device is None and not (gpus.gpu_names() and torch.cuda.is_available()):
        return TorchCpuRunner(bundle)
    if not torch.cuda.is_available():
        raise UserError(f"torch {torch.__version__} cannot use the GPU. `tracklane doctor` says what to do.")
    return TorchCudaRunner(bundle, device or 0)


class TorchCpuRunner:
    description = "torch on the CPU (fp32)"
    precision = "fp32"
    on_gpu = False
    lanes = 1
    max_batch = 8

    def __init__(self, bundle: Bundle) -> None:
        self._module = get_importer(bundle.manifest.importer).load_module(bundle).eval()
        if not bundle.manifest.input.batched:
            self.max_batch = 1

    def prepare(self, size: Size) -> None:
        """There is nothing to compile."""

    @torch.inference_mode()
    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(self._module(torch.tensor(pictures)))

    def layer_precisions(self, size: Size) -> Counter[str]:
        return Counter(_PRECISIONS[weight.dtype] for weight in self._module.parameters() if weight.ndim > 1)

    def close(self) -> None:
        """It holds nothing on a GPU."""


class _Recording(NamedTuple):
    """A pass of one shape, and the buffers that it always uses."""

    replay: Callable[[], object]
    host_in: torch.Tensor
    device_in: torch.Tensor
    device_out: torch.Tensor
    host_out: torch.Tensor


class _Lane:
    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.done = torch.cuda.Event(blocking=True)  # Waiting on the stream would spin a core.
        self.memory = torch.cuda.graph_pool_handle()  # Its recordings never run at once, so they share.
        self.recordings: dict[tuple[int, ...], _Recording] = {}


class TorchCudaRunner(TorchCpuRunner):
    """Replays recorded passes, since launching a detector's kernels from Python takes longer than they do."""

    on_gpu = True
    lanes = 2
    max_batch = 32

    def __init__(self, bundle: Bundle, device: int) -> None:
        super().__init__(bundle)
        build = bundle.manifest.build_for("torch")
        self.precision = (build and build.precision) or "fp16"
        self.description = f"torch on {gpus.gpu_name(device)} ({self.precision})"
        self._device = torch.device("cuda", device)
        if self.precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False  # It would round float32 to the digits of float16.
        dtype = torch.float32 if self.precision == "fp32" else torch.float16
        self._module.to(self._device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.cuda.synchronize(self._device)
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for _ in range(self.lanes):
            self._idle.put(_Lane(self._device))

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
        for _ in range(self.lanes):
            self._idle.get().recordings.clear()
        del self._module
        torch.cuda.empty_cache()

    def _record(self, lane: _Lane, shape: tuple[int, ...]) -> _Recording:
        with _recording:
            device_in = torch.zeros(shape, dtype=torch.uint8, device=self._device)
            example = self._forward(device_in)  # Libraries choose kernels and allocate on the first pass.
            host_in, host_out = (
                torch.empty(like.shape, dtype=like.dtype, pin_memory=True) for like in (device_in, example)
            )
            if not self._module.recordable:
                return _Recording(
                    lambda: example.copy_(self._forward(device_in)), host_in, device_in, example, host_out
                )
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, lane.memory, lane.stream, capture_error_mode="thread_local"):
                device_out = self._forward(device_in)
            return _Recording(graph.replay, host_in, device_in, device_out, host_out)

    def _forward(self, pictures: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = self._module(pictures).float()
        if rows.shape[1] <= TOP_CANDIDATES:
            return rows
        return rows.gather(1, rows[..., 4:5].topk(TOP_CANDIDATES, dim=1).indices.expand(-1, -1, 6))
