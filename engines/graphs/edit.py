"""Small operations that the other edits share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

OPSET = 20
"""Of every bundle's graph. From 19 on, quantising nodes take float16."""
LEARNED_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def parse_nodes(text: str, prefix: str = "") -> list[onnx.NodeProto]:
    """Nodes in ONNX's text form. `$` stands for `prefix`, which keeps their names apart from others."""
    return list(onnx.parser.parse_graph(f"part () => () {{ {text.replace('$', prefix)} }}").node)


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Without the weights, which old exporters list as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def shape_of(value: onnx.ValueInfoProto) -> list[int]:
    """0 for a side that is free."""
    return [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim]


def set_shape(value: onnx.ValueInfoProto, shape: list[int | str | None]) -> None:
    value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))


def constants_of(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def add_constant(graph: onnx.GraphProto, name: str, value: Any) -> str:
    graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return name


def needed_for(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            for attribute in node.attribute:  # A branch may use any value from outside it.
                needed.update(name for inner in attribute.g.node for name in inner.input)
            kept.append(node)
    return kept[::-1]


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Drops the nodes and weights that the outputs do not need, and what was known of types and shapes."""
    kept = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    kept = needed_for(kept, (output.name for output in graph.output))
    used = {name for node in kept for name in node.input}
    used.update(
        name for node in kept for item in node.attribute for inner in item.g.node for name in inner.input
    )
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(kept)
