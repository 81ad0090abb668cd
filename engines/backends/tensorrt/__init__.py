"""The fastest GPU back end, on TensorRT."""

import importlib.util


def tensorrt_module() -> str | None:
    """Returns the module name of the installed TensorRT, else of TensorRT-RTX, without importing either."""
    return next(filter(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx")), None)
