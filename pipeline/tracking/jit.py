"""Numba, set up once for the tracker's inner loops."""

import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from tracklane.engines.store import cache_folder

# Machine code is kept beside the source, or in our cache where the installation is read-only.
os.environ.setdefault("NUMBA_CACHE_LOCATOR_CLASSES", "InTreeCacheLocator,UserProvidedCacheLocator")
os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_folder() / "numba"))
# Numba would load SciPy's BLAS, which we never call. That is a sixth of the tracker's start-up.
if (_BLAS := "scipy.linalg.cython_blas") not in sys.modules:
    sys.modules[_BLAS] = None  # type: ignore[assignment]
    import numba.np.arraymath

    del sys.modules[_BLAS]
import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def array(dtype: Any, dimensions: int = 1, *, changed: bool = False) -> Any:
    """The type of a contiguous array, for `entry`."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=not changed)


def inner(function: Function) -> Function:
    """For a function that only compiled code calls."""
    return cast(
        Function, numba.njit(error_model="numpy", no_cpython_wrapper=True, forceinline=True)(function)
    )


def entry(*arguments: Any) -> Callable[[Function], Function]:
    """For a function that Python calls. It is compiled on import, so no camera ever waits for that."""
    signature = tuple(numba.typeof(kind()) if isinstance(kind, type) else kind for kind in arguments)

    def decorate(function: Function) -> Function:
        # Numba's cache would not notice a change in a function that this one calls from another file.
        function.__qualname__ += f"_{_SOURCES:08x}"
        return cast(Function, numba.njit([signature], cache=True, error_model="numpy")(function))

    return decorate
