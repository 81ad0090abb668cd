"""Converts an ONNX graph's tensors to float16, since TensorRT 11 has no other way to ask for it."""

import numpy as np
import onnx
from onnx import TensorProto

from tracklane.engines.graphs.edit import LEARNED_OPERATORS, add_constant, constants_of, needed_for, set_nodes

_FLOAT_INPUTS = {("Resize", 1), ("Resize", 2)}
"""The inputs, by operator and position, that are float32 whatever the data is."""
_LOOK_UPS = ("GatherElements", "GridSample")
"""The operators whose second input holds sampling coordinates or indices, too fine for float16."""
_FLOAT_OPERATORS = {"Cast", "GridSample", "Log", "NonMaxSuppression", "Range"}
"""The operators that stay in float32 wherever they are."""


def to_half(model: onnx.ModelProto) -> None:
    """Converts a graph, in place, so that its network computes in float16.

    What comes before its first layer or after its last stays in float32: normalisation, position encodings
    and box coordinates need the digits.
    """
    graph = model.graph
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*inferred.value_info, *graph.output)}
    constants = constants_of(graph)
    types.update(
        {name: onnx.helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in constants.items()}
    )
    inner = _between_layers(graph) - _positions(graph)
    nodes = []
    converted = set[str]()

    def as_type(name: str, wanted: int) -> str:
        """Returns the name of a tensor in the wanted floating-point type, converting it the first time."""
        if types.get(name) not in (TensorProto.FLOAT, TensorProto.FLOAT16) or types[name] == wanted:
            return name
        if (new := f"{name}/as{wanted}") not in converted:
            converted.add(new)
            if name in constants:
                limits = np.finfo(np.float16)
                add_constant(graph, new, constants[name].clip(limits.min, limits.max).astype(np.float16))
            else:
                nodes.append(onnx.helper.make_node("Cast", [name], [new], to=wanted))
        return new

    for node in graph.node:
        half = node.output[0] in inner and node.op_type not in _FLOAT_OPERATORS
        if node.op_type not in ("Shape", "Cast"):
            for index, name in enumerate(node.input):
                if (node.op_type, index) not in _FLOAT_INPUTS:
                    node.input[index] = as_type(name, TensorProto.FLOAT16 if half else TensorProto.FLOAT)
        for name in node.output:
            if half and types.get(name) == TensorProto.FLOAT:
                types[name] = TensorProto.FLOAT16
        nodes.append(node)
    set_nodes(graph, nodes)


def _between_layers(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of the tensors inside the network proper, which are the candidates for float16.

    They are the outputs of the layers (`LEARNED_OPERATORS`), of the nodes on a path from one layer to
    another, and of the Q/DQ nodes that feed a layer.
    """
    layers = [node.output[0] for node in graph.node if node.op_type in LEARNED_OPERATORS]
    after = set(layers)
    for node in needed_for(graph.node, layers):
        follows = node.op_type != "Shape" and after.intersection(node.input)
        if follows or node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            after.update(node.output)
    return after


def _positions(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of the tensors that compute coordinates for `_LOOK_UPS`, which must stay in float32.

    They are traced back as far as the nearest layer. Region proposals are an example.
    """
    found = {node.input[1] for node in graph.node if node.op_type in _LOOK_UPS}
    for node in reversed(graph.node):
        if node.op_type in (*LEARNED_OPERATORS, "Shape"):
            found.difference_update(node.output)
        elif found.intersection(node.output):
            found.update(node.input, node.output)
    return found
