"""The nodes that importers put around a network, so that it takes and returns what a bundle's graph does."""

import onnx

from tracklane.engines.bundle import GRAPH_INPUT, GRAPH_OUTPUT
from tracklane.engines.graphs.edit import OPSET, parse_nodes, set_nodes

# For red, green and blue, on the scale of 0 to 255.
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

_NORMALISATIONS = {
    "0-1": "$full = Constant <value = float {255}> () $pixels = Div ($planes, $full)",
    "0-255": "$pixels = Identity ($planes)",
    "bgr-0-255": """
        $bgr = Constant <value = int64[3] {2, 1, 0}> ()
        $pixels = Gather <axis = 1> ($planes, $bgr)
    """,
    "imagenet": f"""
        $mean = Constant <value = float[3, 1, 1] {{{", ".join(map(str, IMAGENET_MEAN))}}}> ()
        $std = Constant <value = float[3, 1, 1] {{{", ".join(map(str, IMAGENET_STD))}}}> ()
        $centred = Sub ($planes, $mean)
        $pixels = Div ($centred, $std)
    """,
}


def normalising_nodes(normalise: str, pixels: str) -> list[onnx.NodeProto]:
    """Returns nodes that turn a bundle's input into the tensor named `pixels`.

    That is float32 (batch, 3, height, width), scaled as the `--normalise` value `normalise` says.
    """
    # The cast comes first, since TensorRT cannot transpose uint8.
    text = f"""
        $floats = Cast <to = 1> ({GRAPH_INPUT})
        $planes = Transpose <perm = [0, 3, 1, 2]> ($floats)
        {_NORMALISATIONS[normalise]}
    """
    nodes = parse_nodes(text, "tracklane_")
    nodes[-1].output[0] = pixels
    return nodes


def best_class(classes: str, count: int, rank: int) -> str:
    """Returns ONNX text for the best score, `$best`, and its class index, `$label`.

    `classes` names a tensor of `rank` dimensions with `count` scores along axis 1. The best class is found by
    comparison, since ArgMax would cost OpenVINO an eighth of a small network's time.
    """
    return f"""
        $class_axis = Constant <value = int64[1] {{1}}> ()
        $class_numbers = Constant
            <value = float[{count}{", 1" * (rank - 2)}] {{{", ".join(map(str, range(count)))}}}> ()
        $none = Constant <value = float {{0}}> ()
        $best = ReduceMax ({classes}, $class_axis)
        $is_best = Equal ({classes}, $best)
        $index = Where ($is_best, $class_numbers, $none)
        $label = ReduceMax ($index, $class_axis)
    """


def assemble(
    network: onnx.GraphProto,
    nodes: list[onnx.NodeProto],
    sides: tuple[int | str, int | str],
    batch: int | str,
) -> onnx.ModelProto:
    """Makes a bundle's graph from `nodes` and the weights of `network`.

    `sides` are the input's height and width. They and `batch` are numbers if fixed, and names if dynamic.
    """
    describe = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        nodes=[],
        name="detector",
        inputs=[describe(GRAPH_INPUT, onnx.TensorProto.UINT8, [batch, *sides, 3])],
        outputs=[describe(GRAPH_OUTPUT, onnx.TensorProto.FLOAT, [batch, "candidates", 6])],
        initializer=network.initializer,
    )
    set_nodes(graph, nodes)
    return onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)])


def keep_top(model: onnx.ModelProto, count: int) -> None:
    """Makes a bundle's graph return only the `count` best of its candidates, if it has more."""
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["top_candidates" if name == GRAPH_OUTPUT else name for name in node.output]
    text = f"""
        $score_column = Constant <value = int64[1] {{4}}> ()
        $limit = Constant <value = int64[1] {{{count}}}> ()
        $row = Constant <value = int64[3] {{1, 1, 6}}> ()
        $present = Shape <start = 1, end = 2> ($candidates)
        $count = Min ($present, $limit)
        $scores = Gather <axis = 2> ($candidates, $score_column)
        $best, $rows = TopK <axis = 1> ($scores, $count)
        $cells = Expand ($rows, $row)
        {GRAPH_OUTPUT} = GatherElements <axis = 1> ($candidates, $cells)
    """
    graph.output[0].type.tensor_type.shape.dim[1].dim_param = "top"
    set_nodes(graph, [*graph.node, *parse_nodes(text, "top_")])
