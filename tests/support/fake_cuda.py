"""A strict stand-in for `pycuda.driver`.

Work on a stream happens only when it is waited for, and memory holds rubbish until it is written. So a read
that comes too early gets NaN, as it might one day on a real GPU.
"""

import itertools
import threading
import weakref
from types import SimpleNamespace

import numpy as np


class Misuse(AssertionError):
    """A call that a real GPU would refuse, or get wrong."""

    pass


def require(condition, complaint):
    """Raises `Misuse` unless the condition holds."""
    if not condition:
        raise Misuse(complaint)


class FakeCuda:
    """The `pycuda.driver` module of a machine whose device memory is NumPy arrays."""

    event_flags = SimpleNamespace(BLOCKING_SYNC=1)

    def __init__(self):
        self.allocations_made = 0
        self.on_wait = lambda: None
        self._memory, self._pinned = {}, weakref.WeakValueDictionary()
        self._streams = weakref.WeakValueDictionary()
        self._addresses = itertools.count(2**32, 2**32)
        self._thread, self._started = threading.local(), False
        self.Context = SimpleNamespace(pop=lambda: self._stack().pop())

    def init(self):
        self._started = True

    def Device(self, number):
        require(self._started, "init() was not called")
        return SimpleNamespace(retain_primary_context=lambda: _Context(self, number))

    def Stream(self):
        self.need_context()
        stream = _Stream(next(self._addresses))
        self._streams[stream.handle] = stream
        return stream

    def Event(self, flags=0):
        self.need_context()
        return _Event(self)

    def mem_alloc(self, size):
        self.need_context()
        address = next(self._addresses)
        self._memory[address] = np.full(size, 255, np.uint8)
        self.allocations_made += 1
        return _Allocation(self, address)

    def pagelocked_empty(self, shape, dtype):
        self.need_context()
        array = np.empty(shape, dtype)
        self._pinned[id(array)] = array
        self.allocations_made += 1
        return array

    def memcpy_htod_async(self, dest, src, stream):
        host, device = self._transfer_buffers(src, dest)
        stream.pending.append(lambda: np.copyto(device, host))

    def memcpy_dtoh_async(self, dest, src, stream):
        host, device = self._transfer_buffers(dest, src)
        host[:] = 255
        stream.pending.append(lambda: np.copyto(host, device))

    # What follows is for the fake TensorRT and the tests.

    def launch(self, handle, source, source_shape, target, compute):
        """Queues `compute` on a stream, from the pictures at address `source` to the address `target`."""

        def kernel():
            pictures = self._bytes(source, np.prod(source_shape)).reshape(source_shape)
            result = compute(pictures).view(np.uint8).ravel()
            self._bytes(target, result.size)[:] = result

        self.need_context()
        self._streams[handle].pending.append(kernel)

    def need_context(self):
        require(self._stack(), "this thread has no current context")

    def leaks(self):
        """Returns the sorts of resource that are still held."""
        found = {
            "device": self._memory,
            "pinned": self._pinned,
            "streams": self._streams,
            "pushed": self._stack(),
        }
        return [name for name, held in found.items() if len(held)]

    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    def _bytes(self, address, count):
        require(int(address) in self._memory, "that device memory is not allocated")
        require(count <= self._memory[int(address)].size, "the device buffer is too small")
        return self._memory[int(address)][:count]

    def _transfer_buffers(self, host, address):
        """Returns the host's and the device's bytes of a copy, after checking both."""
        self.need_context()
        require(id(host if host.base is None else host.base) in self._pinned, "the host memory is not pinned")
        require(host.flags.c_contiguous, "the host memory is not contiguous")
        return host.view(np.uint8).ravel(), self._bytes(address, host.nbytes)


class _Context:
    def __init__(self, cuda, device):
        self._cuda, self.device = cuda, device

    def push(self):
        self._cuda._stack().append(self)


class _Stream:
    def __init__(self, handle):
        self.handle, self.pending = handle, []


class _Event:
    def __init__(self, cuda):
        self._cuda, self._stream, self._count = cuda, None, 0

    def record(self, stream):
        self._stream, self._count = stream, len(stream.pending)

    def synchronize(self):
        self._cuda.need_context()
        self._cuda.on_wait()
        while self._count:
            self._count -= 1
            self._stream.pending.pop(0)()


class _Allocation:
    def __init__(self, cuda, address):
        self._cuda, self._address = cuda, address

    def __int__(self):
        return self._address

    def free(self):
        self._cuda.need_context()
        del self._cuda._memory[self._address]
