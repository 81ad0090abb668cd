"""The cache of models that OpenVINO has compiled for this CPU.

OpenVINO's own cache finds an entry by hashing the model, so each start would have to read the graph, and
to quantise it again.
"""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import openvino

from tracklane.engines.backends.cpu import cpu_identity
from tracklane.engines.files import write_to_cache
from tracklane.engines.store import cache_folder

_REVISION = 1
"""Raise this when the code that edits a graph changes its result, so that engines are compiled again."""


class Engine(NamedTuple):
    """A model that is compiled for one input size."""

    compiled: Any
    mapped_file: Any = None
    """The memory in which an engine from the cache has its weights. OpenVINO does not keep that alive."""


def cached_engine(
    core: Any, identity: object, read_model: Callable[[], Any], settings: dict[str, Any]
) -> Engine:
    """Loads an engine from the cache, or else compiles the result of `read_model` and stores that.

    The `repr` of `identity` must differ between any two models.
    """
    key = repr((_REVISION, identity, settings, openvino.get_version(), cpu_identity()))
    path = cache_folder() / "openvino" / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.blob"
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # It is missing, empty or damaged.
        mapped = np.memmap(path, np.uint8, mode="c")
        return Engine(core.import_model(openvino.Tensor(mapped, shared_memory=True), "CPU", settings), mapped)
    compiled = core.compile_model(read_model(), "CPU", settings)
    write_to_cache(path, compiled.export_model().getvalue())
    return Engine(compiled)
