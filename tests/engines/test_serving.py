"""The engines in a serving install, which has OpenVINO but neither torch nor ONNX Runtime."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.variants import write_variant
from tracklane.engines.bundle import GRAPH_FILE, write_manifest
from tracklane.engines.manifest import Size
from tracklane.engines.samples import demo_video
from tracklane.training.build import build_bundle

ABSENT = "torch torchvision transformers timm onnxscript sklearn matplotlib pycocotools onnxruntime".split()  # noqa: SIM905
PREAMBLE = """
from tracklane.engines.backends import open_runner
from tracklane.engines.errors import UserError
from tracklane.engines.store import get_bundle
"""


@pytest.fixture
def serve(tmp_path):
    """Runs a program, with an empty cache, where neither it nor its children find the absent libraries."""
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "TRACKLANE_CACHE": str(tmp_path / "cache"),
    }

    def run(program):
        command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(program)]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    return run


def test_built_bundles_and_onnx_files_are_checked_and_run(serve, shared_data, tiny_yolo, tiny_yolo_file):
    build_bundle(tiny_yolo, Path("int8"), "openvino", "int8", Size(96, 160), str(demo_video()))
    models = ["int8", str(tiny_yolo_file[0]), str(shared_data / "models/yolox_nano.onnx")]
    built, ultralytics, yolox = serve(f"""
        from tracklane.engines.backends.candidates import list_candidates
        from tracklane.engines.detector import Detector
        from tracklane.engines.samples import sample_pictures

        for bundle in map(get_bundle, {models}):
            assert [each.backend for each in list_candidates(bundle, "auto", None)] == ["openvino"] * 2
            runner = open_runner(bundle)
            found = Detector(bundle.manifest, runner).detect_image(sample_pictures()[1])
            print(runner.precision, bundle.manifest.input.step, *set(found.labels))
    """)
    assert built.startswith("int8 ") and ultralytics.split()[1] == "32" and "person" in yolox.split()


def test_whatever_needs_torch_asks_for_the_full_install(serve, patch_model):
    (write_variant(patch_model, "weights-only") / GRAPH_FILE).unlink()
    write_manifest(Path("weights-only"), patch_model.manifest)
    Path("net.cfg").touch()
    Path("net.weights").touch()
    messages = serve(f"""
        for model, backend in [
            ({str(patch_model.folder)!r}, "torch"),
            ("weights-only", "auto"),
            ("dfine-nano", "auto"),
            ("net.cfg", "auto"),
        ]:
            try:
                open_runner(get_bundle(model), backend)
            except UserError as error:
                print(error)
    """)
    assert len(messages) == 4
    for message in messages:
        assert "needs torch, which is not installed. Use the full install" in message
