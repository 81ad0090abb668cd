"""Decodes the output layouts in which Ultralytics exports its detectors. Their boxes are in pixels."""

import onnx

from tracklane.engines.bundle import GRAPH_OUTPUT
from tracklane.engines.graphs.edit import parse_nodes
from tracklane.engines.graphs.ends import best_class
from tracklane.engines.manifest import Thresholds

# Ultralytics reports from 0.25 on, and its trackers go down to 0.1.
THRESHOLDS = Thresholds(weak=0.1, confident=0.35, certain=0.5, nms_iou=0.6)


def layout_of(shape: tuple[int, ...], class_count: int, metadata: dict[str, str]) -> str | None:
    """Infers the output layout from one picture's output shape and the ONNX metadata.

    Returns "nms-free", "yolov5" or "yolov8", or None if none fits or the model is a DETR.
    """
    rows, columns = shape
    if "RT" in metadata.get("head", "") or "detr" in metadata.get("description", "").lower():
        return None  # Its boxes are fractions of the picture.
    if columns == 6 and (metadata.get("author") == "Ultralytics" or class_count > 1):
        return "nms-free"
    if columns == 5 + class_count and rows > columns:
        return "yolov5"
    return "yolov8" if rows == 4 + class_count else None


def class_count_of(layout: str, shape: tuple[int, ...]) -> int | None:
    """Returns the number of classes that one picture's output shape implies, if the layout shows it."""
    rows, columns = shape
    if layout == "nms-free":
        return None
    return rows - 4 if layout == "yolov8" else columns - 5


def decoding_nodes(layout: str, output: str, class_count: int) -> list[onnx.NodeProto]:
    """Returns nodes that turn the network's tensor named `output` into a bundle's output."""
    if layout == "nms-free":
        return [onnx.helper.make_node("Identity", [output], [GRAPH_OUTPUT])]
    if layout == "yolov5":
        split = f"""
            $parts = Constant <value = int64[4] {{2, 2, 1, {class_count}}}> ()
            $columns = Transpose <perm = [0, 2, 1]> ("{output}")
            $centre, $size, $objectness, $classes = Split <axis = 1> ($columns, $parts)
        """
    else:
        split = f"""
            $parts = Constant <value = int64[3] {{2, 2, {class_count}}}> ()
            $centre, $size, $classes = Split <axis = 1> ("{output}", $parts)
        """
    text = f"""
        {split}
        {best_class("$classes", class_count, rank=3)}
        $score = {"Mul ($objectness, $best)" if layout == "yolov5" else "Identity ($best)"}
        $half = Constant <value = float {{0.5}}> ()
        $reach = Mul ($size, $half)
        $top_left = Sub ($centre, $reach)
        $bottom_right = Add ($centre, $reach)
        $found = Concat <axis = 1> ($top_left, $bottom_right, $score, $label)
        {GRAPH_OUTPUT} = Transpose <perm = [0, 2, 1]> ($found)
    """
    return parse_nodes(text, "decoded_")
