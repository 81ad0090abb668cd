"""Tiny classifiers and embedders whose answers are known, written without torch."""

import numpy as np
import onnx

from tracklane.engines.bundle import GRAPH_FILE, Bundle, write_manifest
from tracklane.engines.graphs.edit import add_constant, parse_nodes
from tracklane.engines.graphs.ends import assemble, crop_output_nodes, normalising_nodes
from tracklane.engines.manifest import Size, crop_manifest

COLOURS = ("red", "green", "blue")
SIZE = Size(32, 32)
COLOUR_WEIGHTS = 12 * np.eye(3)
"""Gives a patch of `patches.py` a probability above 0.99, and grey a third for each colour."""


def write_colour_classifier(folder):
    """Writes and opens a bundle that calls a crop red, green or blue, by its brightest channel."""
    return _write(folder, COLOUR_WEIGHTS, "colours", "classifier", COLOURS, grid=1)


def write_tiny_embedder(folder):
    """Writes and opens a bundle whose 12 numbers are the hues of a crop's four quarters."""
    return _write(folder, np.eye(3) - 0.3, "quarters", "embedder", (), grid=2)


def _write(folder, weights, name, task, labels, grid):
    """Writes a model that mixes the channels by the 3 x 3 `weights`, and averages `grid` x `grid` cells."""
    folder.mkdir(parents=True, exist_ok=True)
    network = onnx.GraphProto()
    add_constant(network, "weights", np.float32(weights).reshape(3, 3, 1, 1))
    cell = [side // grid for side in SIZE]
    layers = f"""
        mixed = Conv (pixels, weights)
        cells = AveragePool <kernel_shape = {cell}, strides = {cell}> (mixed)
    """
    ending = crop_output_nodes("cells", "logits" if labels else "features")
    nodes = [*normalising_nodes("0-1", "pixels"), *parse_nodes(layers), *ending]
    onnx.save(assemble(network, nodes, SIZE, "batch", task), folder / GRAPH_FILE)
    write_manifest(folder, crop_manifest(task, name=name, origin="tests", size=SIZE, labels=labels))
    return Bundle.open(folder)


def write_onnx_file(path, layers, shape=("batch", 3, 32, 32), metadata=None, dtype=np.float32, length=3):
    """Saves a graph as another program would, and returns its path.

    `layers` is ONNX text that computes `scores`, (batch, `length`), from `x`. It may use the weights `eye`, a
    convolution that changes nothing.
    """
    describe = onnx.helper.make_tensor_value_info
    inputs = [describe("x", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)]
    outputs = [describe("scores", onnx.TensorProto.FLOAT, [shape[0], length])]
    graph = onnx.helper.make_graph(parse_nodes(layers), "exported", inputs, outputs)
    add_constant(graph, "eye", np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1))
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path
