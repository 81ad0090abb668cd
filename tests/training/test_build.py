"""`tracklane build`, with the real OpenVINO and the real TensorRT-RTX builder."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from tests.support.commands import numbers, read_lines, tracklane
from tests.support.labelled import write_image
from tests.support.patches import FRAMES, red_box
from tests.support.servers import ffmpeg
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.bundle import Bundle, write_manifest
from tracklane.engines.detector import fit_batch
from tracklane.engines.graphs.int8 import RANGES_FILE, layers_by_input, read_ranges
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.samples import demo_video, sample_pictures
from tracklane.training import calibration
from tracklane.training.build import build_bundle
from tracklane.training.footage import read_pictures

SMALL = Size(192, 320)


@pytest.fixture(scope="module", params=["detr", "yolox"])
def quantised(request, tmp_path_factory):
    """Built for TensorRT in INT8, at a size that keeps calibration short."""
    out = tmp_path_factory.mktemp("int8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration, "PICTURES", 12)
        source = request.getfixturevalue(request.param)
        return build_bundle(source, out, "tensorrt", "int8", SMALL, str(demo_video()))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_tensorrt_builds_each_precision_from_a_graph_that_is_right(quantised, precision):
    bundle = quantised if precision == "int8" else build_bundle(quantised, Path("out"), "tensorrt", precision)
    bundle.verify()
    assert bundle.manifest.build.precision == precision
    assert (RANGES_FILE in bundle.manifest.checksums) == (precision == "int8")
    assert (bundle.folder / tensorrt.engine_file(SMALL)).stat().st_size > bundle.graph.stat().st_size / 4

    graph = tensorrt.engine_graph(bundle, SMALL, precision)
    halves = {
        tensor.name for tensor in graph.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16
    }
    rounded = {node.output[0] for node in graph.graph.node if node.op_type == "DequantizeLinear"}
    precisions = [
        "int8" if node.input[1] in rounded else "fp16" if node.input[1] in halves else "fp32"
        for node in graph.graph.node
        if node.op_type == "Conv"
    ]
    assert set(precisions) <= {precision, "fp16" if precision == "int8" else precision}
    assert precisions.count(precision) > len(precisions) / 4
    pictures = fit_batch(bundle.manifest.input, sample_pictures()[1:3], SMALL)
    found, expected = (Reference(each).run(pictures) for each in (graph, bundle.graph))
    min_agreement = {"fp32": 0.999, "fp16": 0.95, "int8": 0.8}[precision]
    assert agreement(found, expected, bundle.manifest.thresholds.weak) > min_agreement


def test_an_int8_bundle_is_built_and_tracks_a_video(tiny_yolo_file, clip):
    flags = "--backend openvino --precision INT8 --size 160X256 --out built"
    built = tracklane("build", tiny_yolo_file[0], *flags.split(), "--calibrate", demo_video())
    assert "in int8" in built.stderr
    shutil.move("built", "moved")
    assert "(int8)" in tracklane("run", clip, "--model", "moved", "--out", "out").stdout
    assert numbers(read_lines("out/clip.jsonl")) == list(range(FRAMES))


def test_a_sensitive_layer_stays_in_floating_point(tiny_yolo):
    # One channel becomes huge and its weights tiny: the same in FP32, but it crushes the others in INT8.
    folder = Path(shutil.copytree(tiny_yolo.folder, "skewed"))
    model = onnx.load(folder / "graph.onnx")
    name, (layer,) = list(layers_by_input(model.graph).items())[1]
    factors = np.array([3000] + [1] * 15, np.float32).reshape(16, 1, 1)
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == layer.input[1])
    weights.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) / factors, weights.name)
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(factors, "factors"))
    layer.input[0] = "skewed"
    position = list(model.graph.node).index(layer)
    model.graph.node.insert(position, onnx.helper.make_node("Mul", [name, "factors"], ["skewed"]))
    onnx.save(model, folder / "graph.onnx")
    write_manifest(folder, tiny_yolo.manifest)

    bundle = build_bundle(
        Bundle.open(folder), Path("out"), "openvino", "int8", SMALL._replace(width=256), str(demo_video())
    )
    ranges = read_ranges(bundle)
    assert "skewed" not in ranges and len(ranges) >= 3


def test_fp32_is_fp32_whatever_the_cpu_prefers(tiny_yolo):
    runner = open_runner(build_bundle(tiny_yolo, Path("out"), "openvino", "fp32"))
    assert set(runner.layer_precisions(Size(160, 256))) == {"fp32"}


def test_a_rebuild_replaces_the_bundle_and_keeps_the_users_files(tiny_yolo):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    first = build_bundle(tiny_yolo, Path("out"), "openvino")
    build_bundle(first, Path("out"), "torch", "fp32").verify()
    files = {str(file) for file in Path("out").rglob("*") if file.is_file()}
    assert files == {"out/graph.onnx", "out/manifest.json", "out/notes.txt"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--precision int8", "go together"),
        ("--calibrate few", "go together"),
        ("--precision int8 --calibrate few", "needs 8 pictures, and got 1"),
        ("--precision int8 --calibrate none.mp4", "no such file"),
        ("--precision int8 --calibrate few --backend torch", "computes in fp32"),
        ("--size 100x256", "multiples of 32"),
        ("--size big", "such as 384x672"),
        ("--device 99", "no GPU 99"),
        ("--out few", "would be overwritten"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(tiny_yolo_file, flags, cause):
    Path("few").mkdir()
    Path("few/graph.onnx").write_text("mine")
    cv2.imwrite("few/a.JPG", sample_pictures()[0])
    done = tracklane(
        "build", tiny_yolo_file[0], "--out", "out", "--backend", "openvino", *flags.split(), status=None
    )
    assert done.returncode and cause in done.stderr.splitlines()[-1]
    assert not Path("out").exists() and Path("few/graph.onnx").read_text() == "mine"


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_calibration_pictures_span_the_whole_video(clip, tiny_yolo, name, monkeypatch):
    if name != "a.ts":
        monkeypatch.setattr("tracklane.training.footage._MIN_SEEK_SECONDS", 0)
    ffmpeg("-i", clip, "-c", "copy", name)
    pictures = list(read_pictures(name, 10, tiny_yolo.manifest.input))
    lefts = [np.flatnonzero((picture[50, :, 0] > 160) & (picture[50, :, 1] < 80))[0] for picture in pictures]
    expected = [red_box(frame)[0] * 256 / 640 for frame in range(0, FRAMES, 10)]
    assert lefts == pytest.approx(expected, abs=6)


def test_calibration_takes_pictures_of_any_format_and_leaves_out_thumbnail_folders(tiny_yolo):
    for name in ("day/1.jpg", "night/2.png", "day/@eaDir/1.jpg", ".cache/2.png"):
        write_image(Path("pictures", name))
    assert len(list(read_pictures("pictures", 10, tiny_yolo.manifest.input))) == 2
