"""INT8 by default, from the ranges that ship with Tracklane, and the cache of compiled engines."""

import os
import platform
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest

from tests.support.variants import write_variant
from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.candidates import PRECISION_VARIABLE, list_candidates
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.edit import constants_of
from tracklane.engines.graphs.int8 import Range, to_int8
from tracklane.engines.graphs.preset import norm_of, quantised_graph, weights_by_input
from tracklane.engines.manifest import Build, Size
from tracklane.engines.preset import PRESET_FILES, Preset, PresetLayer
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_pictures
from tracklane.training.build import build_bundle
from tracklane.training.calibration import open_probe

SIZE = Size(160, 256)


@pytest.fixture(autouse=True)
def on_x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.delenv(PRECISION_VARIABLE, raising=False)


@pytest.fixture
def published(tiny_yolo, monkeypatch):
    """A small model that passes for the default one, with an empty cache."""
    monkeypatch.setenv("TRACKLANE_CACHE", str(Path("cache").absolute()))
    return Bundle.open(write_variant(tiny_yolo, "published", origin=DEFAULT_MODEL))


@pytest.fixture
def with_preset(published, monkeypatch):
    """That model, with a preset for all of its layers but the first."""
    model = onnx.load(published.graph)
    weights = dict(list(weights_by_input(model.graph).items())[1:])
    tensors = open_probe(model, weights).outputs(pictures_for(published))
    layers = [
        PresetLayer(each.shape, norm_of(each), min(0, float(tensor.min())), float(tensor.max()))
        for each, tensor in zip(weights.values(), tensors, strict=True)
    ]
    Path("preset.json").write_bytes(msgspec.json.encode(Preset("0-1", layers)))
    monkeypatch.setitem(PRESET_FILES, DEFAULT_MODEL, Path("preset.json"))
    return published


def pictures_for(bundle, size=SIZE):
    return fit_batch(bundle.manifest.input, sample_pictures(), size)


def precisions(bundle):
    return [each.precision for each in list_candidates(bundle, "openvino", None)]


def test_detr_runs_in_int8_and_agrees_with_fp32_in_the_dark(detr):
    size = Size(320, 800)  # Other tests use this engine too.
    pictures = pictures_for(detr, size)[1:3, :, ::-1] // 3
    runner = open_runner(detr, "openvino")
    found = runner.run(pictures)
    assert runner.description == "openvino on the CPU (int8)"
    assert runner.layer_precisions(size)["int8"] == 75
    assert agreement(found, Reference(detr.graph).run(pictures), detr.manifest.thresholds.weak) > 0.85


@pytest.mark.parametrize(
    ("machine", "wanted", "expected"),
    [
        ("x86_64", "", ["int8", None, "fp32"]),
        ("x86_64", "float", [None, "fp32"]),
        ("x86_64", "FP32", ["fp32"]),
        ("aarch64", "auto", [None, "fp32"]),
        ("aarch64", "int8", ["int8", None, "fp32"]),
    ],
)
def test_the_cpu_and_the_variable_choose_the_precision(published, monkeypatch, machine, wanted, expected):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setenv(PRECISION_VARIABLE, wanted)
    assert precisions(published) == expected


def test_an_unknown_precision_is_refused(published, monkeypatch):
    monkeypatch.setenv(PRECISION_VARIABLE, "int4")
    with pytest.raises(UserError, match=f"{PRECISION_VARIABLE} is 'int4'"):
        open_runner(published)


def test_other_models_and_bundles_that_were_built_in_fp32_keep_their_precision(tiny_yolo, published):
    built = write_variant(published, "built", build=Build(backend="openvino", precision="fp32"))
    assert precisions(tiny_yolo) == precisions(Bundle.open(built)) == [None, "fp32"]


def test_a_gpu_keeps_its_precision(fake_gpu, published):
    candidates = list_candidates(published, "auto", None)
    assert candidates[0].gpu == 0
    assert [each.backend for each in candidates if each.precision == "int8"] == ["openvino"]


def test_weights_that_the_ranges_were_not_measured_for_run_in_floating_point(published, caplog):
    runner = open_runner(published, "openvino")
    assert "int8" not in runner.layer_precisions(SIZE)
    assert "not those for which the INT8 ranges were measured" in caplog.text


def test_a_bundle_that_is_built_with_no_precision_uses_the_preset(with_preset):
    built = build_bundle(with_preset, Path("out"), "openvino", size=SIZE)
    assert built.manifest.build.precision is None
    assert len(list(Path("cache/openvino").iterdir())) == 1
    assert "int8" in open_runner(built).layer_precisions(SIZE)
    assert len(list(Path("cache/openvino").iterdir())) == 1, "The build's engine serves."


def test_a_cached_engine_gives_the_same_results_without_reading_the_graph(with_preset):
    pictures = pictures_for(with_preset)
    compiled = OpenVinoRunner(with_preset, "int8").run(pictures)
    cached = OpenVinoRunner(with_preset, "int8")
    with_preset.graph.unlink()
    np.testing.assert_array_equal(cached.run(pictures), compiled)


@pytest.mark.parametrize("share_kept", [0, 0.01, 0.5, 0.999])
def test_a_cached_engine_that_is_cut_short_is_compiled_again(published, share_kept):
    pictures = pictures_for(published)
    expected = OpenVinoRunner(published).run(pictures)
    (file,) = Path("cache/openvino").iterdir()
    length = file.stat().st_size
    os.truncate(file, int(length * share_kept))
    np.testing.assert_array_equal(OpenVinoRunner(published).run(pictures), expected)
    assert file.stat().st_size > length * 0.99


def test_no_two_products_can_overflow_the_16_bits_of_a_cpu_without_vnni(with_preset):
    constants = constants_of(quantised_graph(with_preset.graph, Path("preset.json")).graph)
    steps = [
        np.rint(np.abs(weights.T / constants[f"{name}/scale"]).max())
        for name, weights in constants.items()
        if name.endswith("/weights")
    ]
    assert steps and 2 * 255 * max(steps) < 2**15


def test_each_output_of_a_fully_connected_layer_has_its_own_scale():
    random = np.random.default_rng(0)
    weights = (random.uniform(-1, 1, (32, 3)) * [1e-3, 1, 1e3]).astype(np.float32)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        layer (float[8, 32] given) => (float[8, 3] y) { x = Relu (given)  y = MatMul (x, weights) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    to_int8(model, {"x": Range(0, 1)}, signed=False, operators=["MatMul"])
    given = random.random((8, 32), np.float32)
    errors = np.abs(Reference(model).outputs(given)[0] - given @ weights).max(axis=0) / [1e-3, 1, 1e3]
    assert (errors > 1e-4).all() and (errors < 0.08).all()
