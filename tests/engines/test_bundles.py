"""Opening bundles, refusing damaged ones, and the cache of imported models."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import Framing, Size
from tracklane.engines.store import get_bundle

FORMAT_1 = {
    "format": 1,
    "name": "tiny",
    "origin": "tiny.onnx",
    "importer": "onnx_file",
    "labels": ["person", "", "traffic light"],
    "input": {"fit": "letterbox", "sizes": [[256, 416]], "padding": 114},
    "thresholds": {"weak": 0.2, "confident": 0.45, "certain": 0.55, "overlap": 0.5},
    "checksums": {},
}
FORMAT_2 = FORMAT_1 | {
    "format": 2,
    "task": "classifier",
    "input": {"fit": "stretch", "sizes": [[224, 224]]},
    "framing": {"centre": 0.875, "keeps_aspect": True, "bicubic": True},
}


def open_manifest(manifest):
    Path("manifest.json").write_text(json.dumps(manifest))
    return Bundle.open(Path())


def test_format_1_opens():
    manifest = open_manifest(FORMAT_1).manifest
    assert (manifest.input.sizes[0].width, manifest.input.padding, manifest.thresholds.certain) == (
        416,
        114,
        0.55,
    )
    assert manifest.resolve_classes([" Person", "traffic_light"]) == ("person", "traffic light")


def test_format_2_opens():
    manifest = open_manifest(FORMAT_2).manifest
    assert (manifest.task, manifest.framing) == ("classifier", Framing(0.875, True, True))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 3}, "Upgrade"), ({"labels": 3}, "damaged"), ({"checksums": {"../x": ""}}, "outside")],
)
def test_other_manifests_are_refused(change, cause):
    with pytest.raises(UserError, match=cause):
        open_manifest(FORMAT_1 | change)


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_a_changed_graph_is_refused(patch_model, backend):
    graph = Path(shutil.copytree(patch_model.folder, "copy"), "graph.onnx")
    graph.write_bytes(graph.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        open_runner(get_bundle("copy"), backend)


def test_a_file_is_cached_by_its_content(shared_data, yolox):
    model = onnx.load(shutil.copy(shared_data / "models/yolox_nano.onnx", "."))
    assert get_bundle("yolox_nano.onnx").folder == yolox.folder
    model.doc_string = "changed"
    onnx.save(model, "yolox_nano.onnx")
    assert get_bundle("yolox_nano.onnx").folder != yolox.folder


def test_one_import_serves_every_size_that_the_graph_takes(detr):
    assert get_bundle("facebook/detr-resnet-50", Hints(size=Size(96, 160))) == detr


@pytest.mark.parametrize(("backend", "unwanted"), [("openvino", "torch"), ("torch", "openvino")])
def test_a_cached_model_opens_no_connection_and_loads_one_back_end(detr, backend, unwanted, monkeypatch):
    home = Path("home").absolute()
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("OPENVINO_TELEMETRY_OPTOUT", "CI"):  # Either would silence OpenVINO without our help.
        monkeypatch.delenv(name, raising=False)
    program = f"""
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
from tracklane.engines.backends import open_runner
from tracklane.engines.store import get_bundle
open_runner(get_bundle("facebook/detr-resnet-50"), {backend!r})
assert {unwanted!r} not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
    assert not (home / "intel").exists(), "OpenVINO's telemetry keeps its client ID there"
