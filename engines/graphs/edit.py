"""Small operations on ONNX graphs, which the larger edits share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

OPSET = 20
"""The ONNX operator set of every bundle's graph. From 19 on, quantising nodes take float16."""
LEARNED_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
"""The operators that count as a network's layers."""
LAYOUT_OPERATORS = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
"""The operators that change only a tensor's shape or type."""


def parse_nodes(text: str, prefix: str = "") -> list[onnx.NodeProto]:
    """Parses nodes in ONNX's text form. `$` stands for `prefix`, which keeps their names unique."""
    return list(onnx.parser.parse_graph(f"part () => () {{ {text.replace('$', prefix)} }}").node)


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Returns a graph's inputs, without the weights that old exporters list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def shape_of(value: onnx.ValueInfoProto) -> list[int]:
    """Returns the declared shape of a tensor, with 0 for each dynamic dimension."""
    return [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim]


def set_shape(value: onnx.ValueInfoProto, shape: list[int | str | None]) -> None:
    """Declares a tensor's shape. A name or None makes a dimension dynamic."""
    value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))


def constants_of(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    """Returns the values of a graph's initialisers and Constant nodes, by tensor name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def add_constant(graph: onnx.GraphProto, name: str, value: Any) -> str:
    """Adds `value` to a graph as an initialiser, and returns its `name`."""
    graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return name


def needed_for(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Returns those of the sorted `nodes` on which the named `outputs` depend, in the same order."""
    needed = set(outputs)
    kept = []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(_values_used_by(node))
            kept.append(node)
    return kept[::-1]


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Replaces a graph's nodes, leaving out the nodes and weights that its outputs do not need.

    Inferred types and shapes are dropped too, since the edit may have changed them.
    """
    # Copied, since some may be the graph's own, which are deleted below.
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    kept = needed_for(copies, (output.name for output in graph.output))
    used = {name for node in kept for name in _values_used_by(node)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(kept)


def _values_used_by(node: onnx.NodeProto) -> list[str]:
    """Returns the names of a node's inputs and of its branches' inputs, which may come from outside them."""
    in_branches = [name for item in node.attribute for inner in item.g.node for name in inner.input]
    return [name for name in (*node.input, *in_branches) if name]
