"""Converts a bundle's graph to OpenVINO's portable format, which each CPU compiles on first use."""

import onnx
import openvino

from tracklane.engines.backends.openvino.runner import ENGINE_FILE
from tracklane.engines.bundle import Bundle
from tracklane.engines.graphs.int8 import read_ranges, to_int8


def compile_engine(bundle: Bundle, precision: str | None) -> None:
    """Writes the OpenVINO model into the bundle's folder, quantised if `precision` is "int8"."""
    model = onnx.load(bundle.graph)
    if precision == "int8":
        to_int8(model, read_ranges(bundle), signed=False)
    converted = openvino.Core().read_model(model.SerializeToString())
    openvino.save_model(converted, bundle.folder / ENGINE_FILE, compress_to_fp16=False)
