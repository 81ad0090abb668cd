"""`tracklane doctor`, and options that name hardware which is not there."""

import re
from pathlib import Path

import pytest

from tests.support.commands import numbers, read_lines, tracklane
from tests.support.patches import FRAMES
from tracklane.engines.backends.candidates import Candidate
from tracklane.engines.backends.verdicts import VerdictFile
from tracklane.engines.bundle import Bundle


@pytest.fixture
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.usefixtures("_no_gpu")
def test_it_says_what_would_be_used_and_how_many_cameras_fit(variant):
    model = Bundle.open(variant("examined"))
    verdict = VerdictFile(model, Candidate("openvino", None))
    verdict.record_failure("an old fault", lapses=False)
    shown = tracklane("doctor", "--model", model.folder).stdout
    assert "skipped    openvino on the CPU, for examined: an old fault" in shown
    assert verdict.read().passed and not verdict.read().failure
    assert re.search(r"^back end +openvino\ndecoder +software$", shown, re.MULTILINE)
    cameras = re.findall(r"about ([\d.]+) at 1080p30 with (\w+) scenes", shown)
    assert [scene for count, scene in cameras if float(count) > 0] == ["busy", "still"]


@pytest.mark.usefixtures("_no_gpu")
def test_it_works_in_a_serving_install(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'timm', 'onnxruntime']))"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    shown = tracklane("doctor").stdout
    assert "torch      not installed" in shown and "back end   openvino" in shown


@pytest.mark.usefixtures("_no_gpu")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("doctor --gpu", "needs an NVIDIA GPU"),
        ("run CLIP --decoder nvdec", "NVDEC needs an NVIDIA GPU"),
        ("run CLIP --device 0,1", "no GPU 0"),
        ("run CLIP --backend tensorrt", "no GPU 0"),
    ],
)
def test_what_is_asked_for_by_name_is_never_swapped(patch_model, clip, command, cause):
    done = tracklane(*command.replace("CLIP", str(clip)).split(), "--model", patch_model.folder, status=1)
    assert cause in done.stderr


@pytest.mark.gpu
def test_the_whole_gpu_path(detr, clip):
    shown = tracklane("doctor", "--gpu").stdout
    assert "checks     passed" in shown and "nvdec" in shown
    tracklane("run", f"a={clip}", f"b={clip}", "--decoder", "nvdec", "--device", 0, "--out", "out")
    assert numbers(read_lines("out/a.jsonl")) == numbers(read_lines("out/b.jsonl")) == list(range(FRAMES))
