"""Applies a preset to its model's graph, which gives the INT8 graph that a CPU runs."""

import math
from pathlib import Path

import msgspec
import numpy as np
import onnx

from tracklane.engines.errors import CheckFailed
from tracklane.engines.graphs.edit import constants_of, set_nodes
from tracklane.engines.graphs.ends import normalising_nodes
from tracklane.engines.graphs.int8 import Range, Ranges, Weights, layers_by_input, to_int8
from tracklane.engines.preset import Preset, PresetLayer

OPERATORS = ("Conv", "MatMul")
"""The kinds of layer that a preset may list."""
_NORM_TOLERANCE = 2e-6
"""Allows for rounding in the export, and in the preset's file."""


def quantised_graph(graph_file: Path, preset_file: Path) -> onnx.ModelProto:
    """Returns a bundle's graph in INT8. Raises `CheckFailed` if the preset is for other weights."""
    preset = msgspec.json.decode(preset_file.read_bytes(), type=Preset)
    model = onnx.load(graph_file)
    ranges = _find_ranges(model.graph, preset.layers)
    _normalise_at_once(model.graph, preset.normalise)
    _drop_nan_guards(model.graph)
    to_int8(model, ranges, signed=False, operators=OPERATORS)
    return model


def weights_by_input(graph: onnx.GraphProto) -> dict[str, Weights]:
    """Returns, by the name of each tensor that layers read, the weights of the first layer to read it."""
    constants = constants_of(graph)
    return {
        name: constants[first.input[1]] for name, (first, *_) in layers_by_input(graph, OPERATORS).items()
    }


def norm_of(weights: Weights) -> float:
    """Returns the Euclidean norm, summed in float64 so that every machine gets the same."""
    return math.sqrt(np.square(weights).sum(dtype=np.float64))


def _find_ranges(graph: onnx.GraphProto, layers: list[PresetLayer]) -> Ranges:
    """Returns the ranges of a preset's layers, by the names that their inputs have in this graph."""
    present = [(name, weights.shape, norm_of(weights)) for name, weights in weights_by_input(graph).items()]
    ranges = {}
    for layer in layers:
        names = [
            name
            for name, shape, norm in present
            if shape == layer.shape and math.isclose(norm, layer.norm, rel_tol=_NORM_TOLERANCE)
        ]
        if len(names) != 1:
            raise CheckFailed("Its weights are not those for which the INT8 ranges were measured.")
        ranges[names[0]] = Range(layer.low, layer.high)
    return ranges


def _normalise_at_once(graph: onnx.GraphProto, normalise: str) -> None:
    """Replaces the nodes before the first convolution. Exported, they take the picture apart by colour."""
    stem = next(node for node in graph.node if node.op_type == "Conv")
    stem.input[0] = "tracklane_normalised"
    set_nodes(graph, [*normalising_nodes(normalise, stem.input[0]), *graph.node])


def _drop_nan_guards(graph: onnx.GraphProto) -> None:
    """Removes the test for NaN after each softmax, which keeps OpenVINO from fusing the attention.

    The exporter adds it for a row whose keys are all masked, and a bundle's graph masks none.
    """
    tests = {node.output[0] for node in graph.node if node.op_type == "IsNaN"}
    for node in graph.node:
        if node.op_type == "Where" and node.input[0] in tests:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[2:], node.output))
    set_nodes(graph, graph.node)
