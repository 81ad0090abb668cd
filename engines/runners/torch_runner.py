"""The torch back end: the float32 reference on a CPU, and FP16 CUDA graphs on a GPU."""

import queue
import threading
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from engines.runners import Runner


def open_torch_runner(module: torch.nn.Module) -> Runner:
    return TorchCudaRunner(module) if torch.cuda.is_available() else TorchCpuRunner(module)


class TorchCpuRunner:
    description = "torch on the CPU (f32)"
    lanes = 1
    max_batch = 8

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module.eval()

    @torch.inference_mode()
    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(self._module(torch.tensor(pictures)))


class _Recording(NamedTuple):
    """A forward pass of one shape, and the buffers that it always uses."""

    graph: torch.cuda.CUDAGraph
    staging: torch.Tensor
    pictures: torch.Tensor
    output: torch.Tensor


class _Lane:
    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.memory = torch.cuda.graph_pool_handle()  # Its recordings never run at once, so they share.
        self.recordings: dict[tuple[int, ...], _Recording] = {}


class TorchCudaRunner:
    """Replays recorded passes, since launching a detector's kernels from Python takes longer than they do."""

    lanes = 2
    max_batch = 32

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module.eval().cuda().half().to(memory_format=torch.channels_last)
        torch.cuda.synchronize()
        self.description = f"torch on {torch.cuda.get_device_name()} (f16)"
        self._recording = threading.Lock()
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for _ in range(self.lanes):
            self._idle.put(_Lane())

    @torch.inference_mode()
    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        count = len(pictures)
        # Batches are rounded up to a power of two, so that few passes are recorded.
        shape = (1 << (count - 1).bit_length(), *pictures.shape[1:])
        lane = self._idle.get()
        try:
            with torch.cuda.stream(lane.stream):
                if shape not in lane.recordings:
                    lane.recordings[shape] = self._record(lane, shape)
                graph, staging, on_device, output = lane.recordings[shape]
                staging.numpy()[:count] = pictures
                on_device[:count].copy_(staging[:count], non_blocking=True)
                graph.replay()
                return output[:count].cpu().numpy()
        finally:
            self._idle.put(lane)

    def _record(self, lane: _Lane, shape: tuple[int, ...]) -> _Recording:
        with self._recording:
            staging = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
            pictures = torch.zeros(shape, dtype=torch.uint8, device="cuda")
            self._module(pictures)  # Libraries choose kernels and allocate on the first pass.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, lane.memory, lane.stream, capture_error_mode="thread_local"):
                output = self._module(pictures)
            return _Recording(graph, staging, pictures, output)
