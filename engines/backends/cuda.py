"""Access to a GPU through PyCUDA, for the TensorRT back end."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tracklane.engines.errors import UserError
from tracklane.engines.gpus import gpu_name


class Gpu:
    """One GPU and its CUDA context. That is the primary context, since TensorRT uses no other."""

    def __init__(self, device: int) -> None:
        self.name = gpu_name(device)
        try:
            self.cuda: Any = importlib.import_module("pycuda.driver")
        except ImportError as error:
            raise UserError(f"PyCUDA does not load ({error}). Install the extra: '.[tensorrt]'.") from None
        self.cuda.init()
        self._context = self.cuda.Device(device).retain_primary_context()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the GPU's context current. Each thread needs this around every call to CUDA or TensorRT."""
        self._context.push()
        try:
            yield
        finally:
            self.cuda.Context.pop()


open_gpu = functools.cache(Gpu)
"""Returns the `Gpu` of a device number. It lasts as long as the process, since it holds TensorRT's state."""
