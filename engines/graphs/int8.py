"""Puts explicit INT8 quantisation into a graph: Q/DQ nodes before its layers."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
import onnx
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.engines.bundle import Bundle
from tracklane.engines.graphs.edit import add_constant, constants_of, set_nodes

CONVOLUTIONS = ("Conv",)

Weights = NDArray[np.float32]


class Range(Struct, frozen=True):
    """What calibration found of one tensor: the limits at which its values are clipped, and their means."""

    low: float
    high: float
    means: tuple[float, ...] = ()
    """The mean of each channel, if the bias of the convolutions that read the tensor is to be corrected."""


Ranges = dict[str, Range]
"""The range of each quantised tensor, by name. A layer runs in INT8 if its input is here."""
RANGES_FILE = "int8.json"


def read_ranges(bundle: Bundle) -> Ranges:
    """Reads the calibrated ranges of a bundle that was built in INT8."""
    bundle.verify(RANGES_FILE)
    return msgspec.json.decode((bundle.folder / RANGES_FILE).read_bytes(), type=Ranges)


def layers_by_input(
    graph: onnx.GraphProto, operators: Collection[str] = CONVOLUTIONS
) -> dict[str, list[onnx.NodeProto]]:
    """Returns the layers of these `operators` that have constant weights, by the name of their input."""
    weights = constants_of(graph)
    found: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type in operators and weights.keys() >= set(filter(None, node.input[1:])):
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


def rounded_weights(weights: Weights, signed: bool) -> tuple[Weights, Weights]:
    """Returns each output channel's scale, and the weights, (outputs, ...), rounded to multiples of that."""
    # CPUs without VNNI add two products in 16 bits, which only 7-bit weights cannot overflow.
    steps = 127 if signed else 63
    # The floor keeps the scale of a dead channel above 0 in float16.
    scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(axis=1) / steps, 1e-7)
    return scales, (np.rint(weights.T / scales) * scales).T


def mean_error(errors: Weights, input_means: Sequence[float]) -> NDArray[np.float64]:
    """Returns how far the rounding `errors` of a convolution's weights shift each output channel.

    They do not average out over inputs that are mostly positive, so the bias has to take this up.
    """
    _, group_size, *_ = errors.shape
    means = np.reshape(input_means, (-1, 1, group_size))
    by_channel = errors.reshape(len(means), -1, group_size, errors[0, 0].size).sum(axis=-1)
    return np.ravel((by_channel * means).sum(axis=-1))


def to_int8(
    model: onnx.ModelProto, ranges: Ranges, signed: bool, operators: Collection[str] = CONVOLUTIONS
) -> None:
    """Quantises, in place, each layer whose input has a range.

    `signed` is for TensorRT. `operators` are the kinds of layer to quantise, of "Conv" and "MatMul".
    """
    graph = model.graph
    constants = constants_of(graph)
    layers = layers_by_input(graph, operators)
    quantised = {node.output[0] for name in ranges for node in layers[name]}
    feature_maps = {name for name in ranges if layers[name][0].op_type == "Conv"}
    nodes: list[onnx.NodeProto] = []

    def round_trip(name: str, scale: Any, zero: Any, **axis: Any) -> str:
        """Adds nodes that quantise and dequantise a tensor, and returns the name of the result."""
        steps = [add_constant(graph, f"{name}/scale", scale), add_constant(graph, f"{name}/zero", zero)]
        nodes.append(onnx.helper.make_node("QuantizeLinear", [name, *steps], [f"{name}/q"], **axis))
        nodes.append(onnx.helper.make_node("DequantizeLinear", [f"{name}/q", *steps], [f"{name}/dq"], **axis))
        return f"{name}/dq"

    def quantise_layer(node: onnx.NodeProto) -> None:
        output_axis = 0 if node.op_type == "Conv" else -1
        weights = constants[node.input[1]].swapaxes(0, output_axis)
        scales, rounded = rounded_weights(weights, signed)
        name = add_constant(graph, f"{node.output[0]}/weights", rounded.swapaxes(0, output_axis))
        node.input[1] = round_trip(name, scales, np.zeros(len(scales), np.int8), axis=output_axis)
        if means := ranges[node.input[0]].means:
            bias = constants[node.input[2]] if len(node.input) > 2 and node.input[2] else 0
            corrected = (bias - mean_error(rounded - weights, means)).astype(np.float32)
            node.input[2:] = [add_constant(graph, f"{node.output[0]}/bias", corrected)]
        node.input[0] += "/dq"

    for node in graph.node:
        if node.output[0] in quantised:
            quantise_layer(node)
        elif node.op_type == "Add":
            # A skip connection takes the quantised value too, so that a whole block fuses into INT8 kernels.
            node.input[:] = [f"{name}/dq" if name in feature_maps else name for name in node.input]
        nodes.append(node)
        for name in ranges.keys() & set(node.output):
            round_trip(name, *activation_steps(ranges[name], signed))
    set_nodes(graph, nodes)
