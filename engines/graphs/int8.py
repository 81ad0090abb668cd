"""Puts explicit INT8 quantisation into a graph: Q/DQ nodes before its convolutions.

Attention and fully connected layers stay in floating point. They are a small part of a detector's work,
and lose the most accuracy.
"""

from typing import Any

import msgspec
import numpy as np
import onnx
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.engines.bundle import Bundle
from tracklane.engines.graphs.edit import add_constant, constants_of, set_nodes


class Range(Struct, frozen=True):
    """What calibration found of one tensor: the limits at which its values are clipped, and their means."""

    low: float
    high: float
    means: tuple[float, ...]
    """The mean of each channel, for correcting the bias of the convolutions that read the tensor."""


Ranges = dict[str, Range]
"""The range of each quantised tensor, by name. A convolution runs in INT8 if its input is here."""
RANGES_FILE = "int8.json"


def read_ranges(bundle: Bundle) -> Ranges:
    """Reads the calibrated ranges of a bundle that was built in INT8."""
    bundle.verify(RANGES_FILE)
    return msgspec.json.decode((bundle.folder / RANGES_FILE).read_bytes(), type=Ranges)


def convolutions_by_input(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """Returns the convolutions that can be quantised, by the name of their input tensor."""
    weights = constants_of(graph)
    found: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type == "Conv" and weights.keys() >= set(filter(None, node.input[1:])):
            found.setdefault(node.input[0], []).append(node)
    return found


def activation_steps(limits: Range, signed: bool) -> tuple[np.float32, np.int8 | np.uint8]:
    """Returns the scale and zero point that quantise a tensor.

    TensorRT takes only `signed` values around 0, whereas CPUs are fastest with unsigned ones.
    """
    if signed:
        return np.float32(max(-limits.low, limits.high, 1e-3) / 127), np.int8(0)
    scale = max(limits.high - limits.low, 1e-3) / 255
    return np.float32(scale), np.uint8(round(-limits.low / scale))


def rounded_layer(
    node: onnx.NodeProto, constants: dict[str, NDArray[Any]], limits: Range, signed: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """Quantises a convolution's weights, given the range of its input.

    Returns each output channel's scale, the weights rounded to multiples of that, and the corrected bias.
    """
    weights = constants[node.input[1]]
    # CPUs without VNNI add two products in 16 bits, which only 7-bit weights cannot overflow.
    steps = 127 if signed else 63
    # The floor keeps the scale of a dead channel above 0 in float16.
    scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(axis=1) / steps, 1e-7)
    rounded = (np.rint(weights.T / scales) * scales).T
    # Rounding errors do not average out over inputs that are mostly positive. The bias takes up what is left.
    means = np.reshape(limits.means, (-1, 1, weights.shape[1]))
    errors = (rounded - weights).reshape(len(means), -1, weights.shape[1], weights[0, 0].size).sum(axis=-1)
    bias = constants[node.input[2]] if len(node.input) > 2 and node.input[2] else 0
    return scales, rounded, (bias - (errors * means).sum(axis=-1).ravel()).astype(np.float32)


def to_int8(model: onnx.ModelProto, ranges: Ranges, signed: bool) -> None:
    """Quantises, in place, each convolution whose input has a range. `signed` is for TensorRT."""
    graph = model.graph
    weights = constants_of(graph)
    convolutions = convolutions_by_input(graph)
    quantised = {node.output[0] for name in ranges for node in convolutions[name]}
    nodes: list[onnx.NodeProto] = []

    def round_trip(name: str, scale: Any, zero: Any) -> str:
        """Adds nodes that quantise and dequantise a tensor, and returns the name of the result."""
        steps = [add_constant(graph, f"{name}/scale", scale), add_constant(graph, f"{name}/zero", zero)]
        axis: Any = {"axis": 0} if np.ndim(scale) else {}
        nodes.append(onnx.helper.make_node("QuantizeLinear", [name, *steps], [f"{name}/q"], **axis))
        nodes.append(onnx.helper.make_node("DequantizeLinear", [f"{name}/q", *steps], [f"{name}/dq"], **axis))
        return f"{name}/dq"

    for node in graph.node:
        if node.output[0] in quantised:
            scales, rounded, bias = rounded_layer(node, weights, ranges[node.input[0]], signed)
            name = add_constant(graph, f"{node.output[0]}/weights", rounded)
            node.input[1:] = [
                round_trip(name, scales, np.zeros(len(scales), np.int8)),
                add_constant(graph, f"{node.output[0]}/bias", bias),
            ]
        # A skip connection takes the quantised value too, so that a whole block fuses into INT8 kernels.
        if node.output[0] in quantised or node.op_type == "Add":
            for index, name in enumerate(node.input):
                if name in ranges:
                    node.input[index] = f"{name}/dq"
        nodes.append(node)
        for name in ranges.keys() & set(node.output):
            round_trip(name, *activation_steps(ranges[name], signed))
    set_nodes(graph, nodes)
