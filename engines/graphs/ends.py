"""The nodes that importers put around a network, so that it takes and returns what a bundle's graph does."""

from collections.abc import Sequence
from typing import Literal

import onnx

from tracklane.engines.bundle import GRAPH_INPUT, GRAPH_OUTPUT, GRAPH_OUTPUTS
from tracklane.engines.graphs.edit import OPSET, parse_nodes, set_nodes
from tracklane.engines.manifest import Task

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
}
_STATISTICS = {"imagenet": (IMAGENET_MEAN, IMAGENET_STD), "inception": ((127.5,) * 3, (127.5,) * 3)}
Reading = Literal["raw", "logits", "probabilities", "logit", "probability", "features"]
"""What a network gives for a crop. A single `logit` or `probability` is that of the second of two labels.
`raw` is for looking at an output whose meaning is not known yet."""
_TWO_LABELS = """
    $one = Constant <value = float {1}> ()
    $first = Sub ($one, $second)
    $result = Concat <axis = 1> ($first, $second)
"""
_CROP_OUTPUTS: dict[Reading, str] = {
    "raw": "$result = Identity ($rows)",
    "logits": "$result = Softmax <axis = 1> ($rows)",
    # Independent sigmoids do not add up to 1 by themselves.
    "probabilities": """
        $total = ReduceSum ($rows, $axis)
        $divisor = Add ($total, $tiny)
        $result = Div ($rows, $divisor)
    """,
    "logit": f"$second = Sigmoid ($rows) {_TWO_LABELS}",
    "probability": f"$second = Identity ($rows) {_TWO_LABELS}",
    "features": """
        $length = ReduceL2 ($rows, $axis)
        $divisor = Add ($length, $tiny)
        $result = Div ($rows, $divisor)
    """,
}


def crop_output_nodes(output: str, reading: Reading) -> list[onnx.NodeProto]:
    """Returns nodes that turn the tensor named `output`, (batch, ...), into a crop model's output."""
    text = f"""
        $axis = Constant <value = int64[1] {{1}}> ()
        $tiny = Constant <value = float {{1e-12}}> ()
        $rows = Flatten <axis = 1> ($output)
        {_CROP_OUTPUTS[reading]}
    """
    nodes = parse_nodes(text, "tracklane_")
    nodes[2].input[0] = output
    nodes[-1].output[0] = GRAPH_OUTPUTS["embedder" if reading == "features" else "classifier"]
    return nodes


def normalising_nodes(
    normalise: str | tuple[Sequence[float], Sequence[float]], pixels: str
) -> list[onnx.NodeProto]:
    """Returns nodes that turn a bundle's input into the tensor named `pixels`.

    That is float32 (batch, 3, height, width), scaled as the `--normalise` value `normalise` says. It
    may also be each channel's mean and standard deviation, on the scale of 0 to 255.
    """
    if isinstance(normalise, str) and normalise in _NORMALISATIONS:
        scaling = _NORMALISATIONS[normalise]
    else:
        mean, std = _STATISTICS[normalise] if isinstance(normalise, str) else normalise
        scaling = f"""
            $mean = Constant <value = float[3, 1, 1] {{{", ".join(map(str, mean))}}}> ()
            $std = Constant <value = float[3, 1, 1] {{{", ".join(map(str, std))}}}> ()
            $centred = Sub ($planes, $mean)
            $pixels = Div ($centred, $std)
        """
    # The cast comes first, since TensorRT cannot transpose uint8.
    text = f"""
        $floats = Cast <to = 1> ({GRAPH_INPUT})
        $planes = Transpose <perm = [0, 3, 1, 2]> ($floats)
        {scaling}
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
    task: Task = "detector",
) -> onnx.ModelProto:
    """Makes a bundle's graph from `nodes` and the weights of `network`.

    `sides` are the input's height and width. They and `batch` are numbers if fixed, and names if dynamic.
    """
    describe = onnx.helper.make_tensor_value_info
    row: list[int | str] = ["candidates", 6] if task == "detector" else ["length"]
    graph = onnx.helper.make_graph(
        nodes=[],
        name=task,
        inputs=[describe(GRAPH_INPUT, onnx.TensorProto.UINT8, [batch, *sides, 3])],
        outputs=[describe(GRAPH_OUTPUTS[task], onnx.TensorProto.FLOAT, [batch, *row])],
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
