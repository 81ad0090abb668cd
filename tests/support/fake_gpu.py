"""A machine with two fake GPUs, which TensorRT, PyCUDA and torch all see."""

import contextlib
import gc
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from tests.support import fake_tensorrt
from tests.support.fake_cuda import FakeCuda
from tests.support.fake_torch_cuda import FakeTorch
from tracklane.engines import gpus
from tracklane.engines.backends.cuda import open_gpu
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.backends.torch import cuda_runner as torch_cuda_runner


def install_tensorrt(monkeypatch, driver):
    """Puts the fake in place of `tensorrt`, running on `driver` and with no faults."""
    monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt)
    for name, value in (("_cuda", driver), ("_faults", set()), ("_builds", [])):
        monkeypatch.setattr(fake_tensorrt, name, value)


@contextlib.contextmanager
def fake_gpus(monkeypatch, cache):
    """Yields the fakes of `pycuda.driver` and `torch.cuda`. Nothing may be left on the device at the end."""
    driver, torch = FakeCuda(), FakeTorch()
    monkeypatch.setenv("TRACKLANE_CACHE", str(cache))
    monkeypatch.setattr(gpus, "gpu_names", lambda: ("Fake A", "Fake B"))
    monkeypatch.setattr(gpus, "driver_version", lambda: "580.1")
    monkeypatch.setattr(gpus, "create_stream", torch.cuda.create_stream)
    monkeypatch.setattr(torch_cuda_runner, "torch", torch)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(__spec__=ModuleSpec("pycuda", None)))
    monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
    install_tensorrt(monkeypatch, driver)
    tensorrt.library.cache_clear()
    yield SimpleNamespace(pycuda=driver, torch=torch.cuda)
    tensorrt.library.cache_clear()
    open_gpu.cache_clear()
    torch_cuda_runner._spare_streams.clear()
    if driver.leaks() or fake_tensorrt._alive:
        gc.collect()
    assert driver.leaks() == [] and not fake_tensorrt._alive
