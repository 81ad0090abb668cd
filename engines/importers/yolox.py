"""Converts YOLOX as its own `export_onnx.py` writes it: BGR 0-255 in, and boxes not yet decoded out.

The file has one batch and picture size, but only its last few nodes depend on them. We cut the graph at
the heads and decode the boxes there, so that a wide camera does not pay for a square input.
"""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from tracklane.engines.bundle import GRAPH_OUTPUT
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.edit import OPSET, inputs_of, needed_for, parse_nodes
from tracklane.engines.graphs.ends import assemble, best_class, normalising_nodes
from tracklane.engines.manifest import Thresholds

THRESHOLDS = Thresholds(weak=0.1, confident=0.25, certain=0.4, nms_iou=0.5)
_STRIDES = (8, 16, 32)


def find_heads(graph: onnx.GraphProto) -> list[list[str]] | None:
    """Returns the names of each level's box, objectness and class tensors, if the graph is YOLOX's."""
    producers = {name: node for node in graph.node for name in node.output}

    def sources(names: list[str], operator: str) -> list[str]:
        """Returns the inputs of the node that computes the first of `names`, if it is this operator."""
        node = producers.get(names[0]) if names else None
        return list(node.input) if node and node.op_type == operator else []

    levels = sources(sources([graph.output[0].name], "Transpose"), "Concat")
    heads = [sources(sources([level], "Reshape"), "Concat") for level in levels]
    return heads if [len(head) for head in heads] == [3] * len(_STRIDES) else None


def convert(original: onnx.ModelProto, class_count: int, normalise: str) -> onnx.ModelProto:
    """Returns a bundle's graph, for any batch and size, made from a YOLOX export."""
    network = original.graph
    if (heads := find_heads(network)) is None:
        raise UserError(
            "it does not end as a plain YOLOX export does. "
            "One made with --decode_in_inference takes --layout yolov5 --normalise bgr-0-255."
        )
    _fold_focus(network)
    nodes = [*normalising_nodes(normalise, inputs_of(network)[0].name), *network.node]
    for head, stride in zip(heads, _STRIDES, strict=True):
        nodes += _decode_level(head, stride, class_count)
    nodes += parse_nodes(f"""
        all_levels = Concat <axis = 2> ({", ".join(f"level{stride}" for stride in _STRIDES)})
        {GRAPH_OUTPUT} = Transpose <perm = [0, 2, 1]> (all_levels)
    """)
    return assemble(network, nodes, ("height", "width"), "batch")


def _fold_focus(graph: onnx.GraphProto) -> None:
    """Replaces YOLOX's Focus layer, which is slow on every back end, with an equal convolution.

    Focus stacks each 2x2 block of pixels as 12 channels. That and the 3x3 convolution after it equal one
    6x6 convolution with stride 2.
    """
    stem = next(node for node in graph.node if node.op_type == "Conv")
    weights = next((tensor for tensor in graph.initializer if tensor.name == stem.input[1]), None)
    if weights is None or weights.dims[1:] != [12, 3, 3]:
        return
    # Focus's channel order is found from a 2x2 block whose values are their own positions.
    pixels = inputs_of(graph)[0]
    stack = onnx.helper.make_empty_tensor_value_info(stem.input[0])
    focus = onnx.helper.make_graph(
        needed_for(graph.node, [stack.name]), "focus", [pixels], [stack], graph.initializer
    )
    block = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
    (positions,) = ReferenceEvaluator(focus, opsets={"": OPSET}).run(None, {pixels.name: block})
    kernel = onnx.numpy_helper.to_array(weights)[:, np.argsort(positions, axis=None)]
    kernel = kernel.reshape(-1, 3, 2, 2, 3, 3).transpose(0, 1, 4, 2, 5, 3).reshape(-1, 3, 6, 6)
    weights.CopyFrom(onnx.numpy_helper.from_array(kernel, weights.name))
    inputs = [pixels.name, *stem.input[1:]]
    stem.CopyFrom(
        onnx.helper.make_node("Conv", inputs, stem.output, kernel_shape=[6, 6], strides=[2, 2], pads=[2] * 4)
    )


def _decode_level(head: list[str], stride: int, class_count: int) -> list[onnx.NodeProto]:
    """Returns nodes that turn one head's tensors into `level<stride>`, (batch, 6, cells)."""
    box, objectness, classes = head
    text = f"""
        $zero = Constant <value = int64 {{0}}> ()
        $one = Constant <value = int64 {{1}}> ()
        $row_axis = Constant <value = int64 {{2}}> ()
        $column_axis = Constant <value = int64 {{3}}> ()
        $upright = Constant <value = int64[2] {{-1, 1}}> ()
        $flat = Constant <value = int64[3] {{0, 6, -1}}> ()
        $parts = Constant <value = int64[3] {{1, 1, 2}}> ()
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
        {best_class(f'"{classes}"', class_count, rank=4)}
        $score = Mul ("{objectness}", $best)
        $found = Concat <axis = 1> ($top_left, $bottom_right, $score, $label)
        level{stride} = Reshape ($found, $flat)
    """
    return parse_nodes(text, f"level{stride}_")
