"""A strict stand-in for `torch.cuda`, whose tensors stay on the CPU.

A graph records every operator on its stream, and replays them on the same buffers. As on a real GPU, a
capture is ruined when any thread synchronises the device, frees its memory or uses the capturing stream.
"""

import contextlib
import itertools
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support.fake_cuda import require


class FakeTorch:
    """The `torch` module, with the fake device as its `cuda`."""

    def __init__(self):
        self.cuda = FakeTorchCuda()

    def __getattr__(self, name):
        return getattr(torch, name)

    def device(self, device_type, number):
        return torch.device("cpu")

    def empty(self, shape, dtype, pin_memory):
        return torch.empty(shape, dtype=dtype)

    def ones(self, count, device):
        if self.cuda.kernel_error:
            raise RuntimeError(self.cuda.kernel_error)
        return torch.ones(count)


class FakeTorchCuda:
    """The `torch.cuda` module. Its public attributes let a test cause faults and see what happened."""

    def __init__(self):
        self.available = True
        self.kernel_error = ""
        self.during_capture = lambda: None
        self.replays = 0
        self.streams_used = set()
        self.faults = []
        """What ruined a capture."""
        self._capture = None
        self._pool = itertools.cycle(range(1, 33))
        self._handles = itertools.count(100)

    def is_available(self):
        return self.available

    def create_stream(self):
        """Stands in for the driver's function."""
        return next(self._handles)

    def Stream(self, device):
        return SimpleNamespace(cuda_stream=next(self._pool))

    def ExternalStream(self, stream_ptr, device):
        return SimpleNamespace(cuda_stream=stream_ptr)

    def Event(self, blocking):
        return SimpleNamespace(record=lambda: None, synchronize=lambda: None)

    def CUDAGraph(self):
        return _Graph(self)

    def graph_pool_handle(self):
        return object()

    def device(self, device):
        return contextlib.nullcontext()

    def stream(self, stream):
        self.streams_used.add(stream.cuda_stream)
        if self._capture == stream.cuda_stream:
            self.faults.append("work on the capturing stream")
        return contextlib.nullcontext()

    def synchronize(self, device=None):
        if self._capture:
            self.faults.append("synchronize")

    def empty_cache(self):
        if self._capture:
            self.faults.append("empty_cache")

    @contextlib.contextmanager
    def graph(self, cuda_graph, pool, stream, capture_error_mode):
        require(capture_error_mode == "thread_local", "other threads could not even allocate")
        require(not self._capture, "two captures at once")
        self._capture, faults = stream.cuda_stream, len(self.faults)
        try:
            self.during_capture()
            with cuda_graph:
                yield
        finally:
            self._capture = None
        if len(self.faults) > faults:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


class _Graph(TorchDispatchMode):
    """A CUDA graph, which records operators while it is entered."""

    def __init__(self, cuda):
        super().__init__()
        self._cuda, self._operators = cuda, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self._operators.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        self._cuda.replays += 1
        for function, args, kwargs, result in self._operators:
            for buffer, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(buffer, torch.Tensor) and buffer.data_ptr() != new.data_ptr():
                    buffer.copy_(new)
