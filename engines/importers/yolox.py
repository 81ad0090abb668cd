"""YOLOX, as its own `export_onnx.py` writes it: BGR 0-255 in, boxes not yet decoded out.

The file has one batch and picture size, but only its last few nodes depend on them. We cut the graph at
the heads and decode the boxes there, so that a wide camera does not pay for a square input.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx.reference import ReferenceEvaluator

from engines.bundle import GRAPH_FILE, GRAPH_INPUT, GRAPH_OUTPUT, Bundle
from engines.errors import UserError
from engines.importers.coco import COCO_LABELS
from engines.manifest import InputSpec, Manifest, Size, Thresholds

if TYPE_CHECKING:
    import torch

_OPSET = 17
_STRIDES = (8, 16, 32)
_THRESHOLDS = Thresholds(weak=0.2, confident=0.45, certain=0.55, overlap=0.5)


def export(source: str, folder: Path) -> Manifest:
    try:
        original = onnx.load(source, format="protobuf")
    except DecodeError as error:
        raise UserError("it is not a valid ONNX file.") from error
    size, class_count = _recognise(original.graph)
    network = onnx.version_converter.convert_version(original, _OPSET).graph
    _fold_focus(network)
    heads, nodes = _cut_at_heads(network)

    before = _parse(f"""
        bgr = Constant <value = int64[3] {{2, 1, 0}}> ()
        rgb = Cast <to = 1> ({GRAPH_INPUT})
        planes = Transpose <perm = [0, 3, 1, 2]> (rgb)
        "{_inputs(network)[0].name}" = Gather <axis = 1> (planes, bgr)
    """)
    levels = [_decode_level(head, stride, class_count) for head, stride in zip(heads, _STRIDES, strict=True)]
    after = _parse(f"""
        all_levels = Concat <axis = 2> ({", ".join(f"level{stride}" for stride in _STRIDES)})
        {GRAPH_OUTPUT} = Transpose <perm = [0, 2, 1]> (all_levels)
    """)
    describe = onnx.helper.make_tensor_value_info
    used = {name for node in nodes for name in node.input}
    graph = onnx.helper.make_graph(
        [*before, *nodes, *(node for level in levels for node in level), *after],
        "yolox",
        [describe(GRAPH_INPUT, onnx.TensorProto.UINT8, ["batch", "height", "width", 3])],
        [describe(GRAPH_OUTPUT, onnx.TensorProto.FLOAT, ["batch", "candidates", 6])],
        [tensor for tensor in network.initializer if tensor.name in used],
    )
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", _OPSET)])
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, folder / GRAPH_FILE)
    numbered = tuple(f"class{index}" for index in range(class_count))
    return Manifest(
        name=Path(source).stem,
        origin=Path(source).name,
        importer="yolox",
        labels=COCO_LABELS if class_count == len(COCO_LABELS) else numbered,
        input=InputSpec("letterbox", _buckets(size), padding=114),
        thresholds=_THRESHOLDS,
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    from engines.runners.onnx_module import OnnxModule

    bundle.verify()
    return OnnxModule(onnx.load(bundle.graph).graph)


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _recognise(graph: onnx.GraphProto) -> tuple[Size, int]:
    """The input size and the number of classes."""
    inputs, outputs = (
        [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values]
        for values in (_inputs(graph), graph.output)
    )
    match inputs, outputs:
        case [[_, 3, height, width]], [[_, candidates, channels]] if channels > 5:
            if candidates == sum((height // stride) * (width // stride) for stride in _STRIDES) > 0:
                return Size(height, width), channels - 5
    raise UserError(f"only YOLOX's layout is supported, and this graph takes {inputs} and gives {outputs}.")


def _fold_focus(graph: onnx.GraphProto) -> None:
    """YOLOX starts by stacking each 2x2 block of pixels as 12 channels, which is slow on every back end.

    That and the 3x3 convolution after it are exactly one 6x6 convolution with stride 2.
    """
    stem = next(node for node in graph.node if node.op_type == "Conv")
    weights = next((tensor for tensor in graph.initializer if tensor.name == stem.input[1]), None)
    if weights is None or weights.dims[1:] != [12, 3, 3]:
        return
    # The order of the stack is read off a block whose values are their own positions.
    pixels, stack = _inputs(graph)[0], onnx.helper.make_empty_tensor_value_info(stem.input[0])
    focus = onnx.helper.make_graph(
        _needed_for(graph, [stack.name]), "focus", [pixels], [stack], graph.initializer
    )
    block = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
    (positions,) = ReferenceEvaluator(focus, opsets={"": _OPSET}).run(None, {pixels.name: block})
    kernel = onnx.numpy_helper.to_array(weights)[:, np.argsort(positions, axis=None)]
    kernel = kernel.reshape(-1, 3, 2, 2, 3, 3).transpose(0, 1, 4, 2, 5, 3).reshape(-1, 3, 6, 6)
    weights.CopyFrom(onnx.numpy_helper.from_array(kernel, weights.name))
    inputs = [pixels.name, *stem.input[1:]]
    stem.CopyFrom(
        onnx.helper.make_node("Conv", inputs, stem.output, kernel_shape=[6, 6], strides=[2, 2], pads=[2] * 4)
    )


def _cut_at_heads(graph: onnx.GraphProto) -> tuple[list[list[str]], list[onnx.NodeProto]]:
    """Each level's box, objectness and class tensors by name, and the nodes that they need."""
    producers = {name: node for node in graph.node for name in node.output}

    def inputs_of(name: str, operator: str) -> list[str]:
        if name not in producers or producers[name].op_type != operator:
            raise UserError("it does not end as a plain YOLOX export does (without --decode_in_inference).")
        return list(producers[name].input)

    flattened = inputs_of(inputs_of(graph.output[0].name, "Transpose")[0], "Concat")
    heads = [inputs_of(inputs_of(name, "Reshape")[0], "Concat") for name in flattened]
    return heads, _needed_for(graph, [name for head in heads for name in head])


def _needed_for(graph: onnx.GraphProto, outputs: list[str]) -> list[onnx.NodeProto]:
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _decode_level(head: list[str], stride: int, class_count: int) -> list[onnx.NodeProto]:
    """Nodes that turn one head into `level<stride>`, (batch, 6, cells). `$` keeps the levels' names apart."""
    box, objectness, classes = head
    # The best class is found by comparison: ArgMax would cost OpenVINO an eighth of the whole network.
    class_numbers = ", ".join(map(str, range(class_count)))
    text = f"""
        $zero = Constant <value = int64 {{0}}> ()
        $one = Constant <value = int64 {{1}}> ()
        $row_axis = Constant <value = int64 {{2}}> ()
        $column_axis = Constant <value = int64 {{3}}> ()
        $upright = Constant <value = int64[2] {{-1, 1}}> ()
        $flat = Constant <value = int64[3] {{0, 6, -1}}> ()
        $parts = Constant <value = int64[3] {{1, 1, 2}}> ()
        $class_numbers = Constant <value = float[{class_count}, 1, 1] {{{class_numbers}}}> ()
        $none = Constant <value = float {{0}}> ()
        $stride = Constant <value = float {{{stride}}}> ()
        $half_stride = Constant <value = float {{{stride / 2}}}> ()

        $shape = Shape ("{box}")
        $row_count = Gather ($shape, $row_axis)
        $column_count = Gather ($shape, $column_axis)
        $row_numbers = Range ($zero, $row_count, $one)
        $column_numbers = Range ($zero, $column_count, $one)
        $upright_rows = Reshape ($row_numbers, $upright)
        $rows = Cast <to = 1> ($upright_rows)
        $columns = Cast <to = 1> ($column_numbers)

        $box = Cast <to = 1> ("{box}")
        $dx, $dy, $log_size = Split <axis = 1> ($box, $parts)
        $x = Add ($dx, $columns)
        $y = Add ($dy, $rows)
        $cell = Concat <axis = 1> ($x, $y)
        $centre = Mul ($cell, $stride)
        $size = Exp ($log_size)
        $reach = Mul ($size, $half_stride)
        $top_left = Sub ($centre, $reach)
        $bottom_right = Add ($centre, $reach)
        $best = ReduceMax <axes = [1]> ("{classes}")
        $score = Mul ("{objectness}", $best)
        $is_best = Equal ("{classes}", $best)
        $index = Where ($is_best, $class_numbers, $none)
        $label = ReduceMax <axes = [1]> ($index)
        $found = Concat <axis = 1> ($top_left, $bottom_right, $score, $label)
        level{stride} = Reshape ($found, $flat)
    """
    return _parse(text.replace("$", f"level{stride}_"))


def _parse(nodes: str) -> list[onnx.NodeProto]:
    return list(onnx.parser.parse_graph(f"part () => () {{ {nodes} }}").node)


def _buckets(native: Size) -> tuple[Size, ...]:
    """The native size, and its parts that a 16:9 or 4:3 picture fills, lying or standing."""

    def fitted(side: float, limit: int) -> int:
        return min(limit, math.ceil(side / _STRIDES[-1]) * _STRIDES[-1])

    sizes = {native}
    for ratio in (9 / 16, 3 / 4):
        sizes.add(Size(fitted(native.width * ratio, native.height), native.width))
        sizes.add(Size(native.height, fitted(native.height * ratio, native.width)))
    return tuple(sorted(sizes))
