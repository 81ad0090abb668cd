"""Altered copies of a bundle, and the assertion that a change of model lost nothing."""

import shutil
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from msgspec.structs import replace

from tests.support.commands import numbers, with_label
from tests.support.patches import RATE
from tracklane.engines.bundle import GRAPH_FILE, write_manifest


def write_variant(model, name, spoil=None, **changes):
    """Copies a bundle to the folder `name`, with `changes` to its manifest. `spoil` edits its graph."""
    folder = shutil.copytree(model.folder, Path(name).absolute(), dirs_exist_ok=True)
    if spoil:
        graph = onnx.load(folder / GRAPH_FILE)
        spoil(graph.graph)
        onnx.save(graph, folder / GRAPH_FILE)
    write_manifest(folder, replace(model.manifest, name=name, **changes))
    return folder


def give_no_numbers(graph):
    """Makes a graph's whole output NaN."""
    graph.node[-1].output[0] = "sound"
    graph.initializer.append(onnx.helper.make_tensor("nan", onnx.TensorProto.FLOAT, [], [float("nan")]))
    graph.node.append(onnx.helper.make_node("Mul", ["sound", "nan"], [graph.output[0].name]))


def assert_no_gap(messages):
    """Asserts that the messages of the patch clip miss no frame, and that the red patch kept its ID."""
    assert numbers(messages) == list(range(len(messages)))
    assert all(b["pts"] - a["pts"] == pytest.approx(1 / RATE, abs=1e-3) for a, b in pairwise(messages))
    assert len({item["id"] for each in messages for item in with_label(each, "red")}) == 1
