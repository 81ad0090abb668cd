"""`tracklane models`."""

import subprocess
import sys

from tests.support.commands import tracklane
from tracklane.engines import DEFAULT_MODEL


def listed():
    """Each row's other cells, by the model's name."""
    table = tracklane("models").stdout.partition("\n\n")[0]
    return {name: cells for name, *cells in map(str.split, table.splitlines()[1:])}


def test_it_lists_each_name_with_its_facts(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    rows = listed()
    assert rows.keys() >= {"yolox-nano", "yolox-tiny", "yolox-s", "dfine-nano", "dfine-small", "rtdetr-v2"}
    *facts, source = rows["yolox-nano"]
    assert facts == ["Apache-2.0", "25.8", "416x416", "no"] and source.endswith("/yolox_nano.onnx")
    assert not (tmp_path / "cache").exists()


def test_it_says_which_are_cached(detr):
    assert "yes" in listed()[DEFAULT_MODEL]


def test_it_loads_no_heavy_library():
    program = """
import sys
from tracklane.cli.models import models
models([], standalone_mode=False)
assert not sys.modules.keys() & {"numpy", "pooch", "huggingface_hub"}
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
