"""Decorators that compile the tracker's and the counter's loops with Numba, and cache the machine code.

Users import this into their own programs, so it leaves Numba's settings as it found them.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from tracklane.engines.store import cache_folder
from tracklane.pipeline.domain import motion

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_SHARED_SOURCES = [
    *sorted(_PACKAGE.glob("*.py")),
    _PACKAGE.parent / "analytics/geometry.py",
    Path(motion.__file__),
]
"""The files whose functions and constants a kernel may use, besides its own file.

Both are compiled into the kernel, but Numba's cache notices changes only in the kernel's own file.
"""
_SHARED_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SHARED_SOURCES))


def array_type(dtype: Any, dimensions: int = 1, *, writable: bool = False) -> Any:
    """Returns Numba's type for a C-contiguous array, for use in a `kernel`'s signature."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=not writable)


def inlined(function: Function) -> Function:
    """Marks a helper that is compiled into the kernels that call it. Python cannot call it."""
    compiled = numba.njit(function, error_model="numpy", no_cpython_wrapper=True, forceinline=True)
    return cast(Function, compiled)


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """Compiles a function that Python calls. That happens on import, so that no camera waits for it.

    Each of `argument_types` is an `array_type`, or `float`, `int` or `bool`.
    """
    signature = tuple(numba.typeof(each()) if isinstance(each, type) else each for each in argument_types)

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_SHARED_CHECKSUM:08x}"  # Numba names the cache file after this.
        dispatcher = numba.njit(function, error_model="numpy")
        _enable_caching(dispatcher)
        with global_compiler_lock:
            if not _load_cached(dispatcher, signature):
                dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return decorate


def _load_cached(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Loads a kernel's machine code from the cache. Returns False if that does not hold it.

    `dispatcher.compile` would load it too, but only after importing all of Numba's compiler and SciPy. That
    takes longer than the rest of the tracker's start. Machine code needs only Numba's run-time library.
    """
    try:
        rtsys.initialize(dispatcher.targetctx)
        compiled = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
    except (AttributeError, OSError, TypeError):  # These are Numba's internals, which may change.
        return False
    if compiled:
        dispatcher.targetctx.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
        dispatcher.add_overload(compiled)
    return compiled is not None


def _enable_caching(dispatcher: Any) -> None:
    """Caches a kernel beside its source or, where the installation is read-only, in Tracklane's cache.

    Numba takes the place from process-wide settings, but reads them only during `enable_caching`.
    """
    config = numba.config
    user_locators, user_folder = config.CACHE_LOCATOR_CLASSES, config.CACHE_DIR
    config.CACHE_LOCATOR_CLASSES = user_locators or "InTreeCacheLocator,UserProvidedCacheLocator"
    config.CACHE_DIR = user_folder or str(cache_folder() / "numba")
    try:
        with contextlib.suppress(RuntimeError):  # Neither place is writable, so each start compiles.
            dispatcher.enable_caching()
    finally:
        config.CACHE_LOCATOR_CLASSES, config.CACHE_DIR = user_locators, user_folder
