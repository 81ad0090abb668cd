"""Classifiers and embedders on each back end, in `build`, and where another task is needed."""

import json
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

from tests.support import patches
from tests.support.crop_models import COLOUR_WEIGHTS, SIZE, write_colour_classifier, write_tiny_embedder
from tests.support.variants import give_no_numbers, write_variant
from tracklane.engines.agreement import agreement_measure
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.bundle import MANIFEST_FILE, Bundle
from tracklane.engines.checks import Checker
from tracklane.engines.crop_model import CropModel, fit_crops
from tracklane.engines.errors import CheckFailed, UserError
from tracklane.engines.graphs.edit import parse_nodes
from tracklane.engines.graphs.torch_operators import OPERATORS
from tracklane.engines.importers import load_torch_module
from tracklane.engines.importers.hints import Hints
from tracklane.engines.reference import Reference
from tracklane.engines.samples import demo_video, sample_crops
from tracklane.engines.store import get_bundle
from tracklane.pipeline.stages.inference.smoke_test import smoke_test
from tracklane.training.build import build_bundle


@pytest.fixture
def classifier():
    return write_colour_classifier(Path("colours"))


@pytest.fixture(params=[write_colour_classifier, write_tiny_embedder])
def model(request):
    return request.param(Path("model"))


@pytest.fixture
def folder_of_crops():
    for number, crop in enumerate([*sample_crops(), *(255 - crop for crop in sample_crops())]):
        Path(f"crops/{number % 2}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"crops/{number % 2}/{number}.png", crop[number:])
    return "crops"


def assert_gives_the_reference(bundle, runner, min_agreement):
    """Runs more crops than fit into one batch."""
    crops = [crop[number:] for number in range(0, 100, 20) for crop in sample_crops()]
    rows = CropModel(bundle.manifest, runner).run(crops)
    expected = Reference(bundle.graph).run(fit_crops(bundle.manifest, crops))
    assert len(crops) > runner.max_batch and rows.dtype == np.float32
    assert agreement_measure(bundle.manifest.task, 0)(rows, expected) > min_agreement
    order = 1 if bundle.manifest.task == "classifier" else 2
    assert np.linalg.norm(rows, order, axis=1) == pytest.approx(1, abs=1e-5)


def test_the_classifier_names_the_patches(classifier):
    picture = patches.picture(0)
    boxes = [patches.red_box(0), patches.BLUE_BOX]
    crops = [picture[top:bottom, left:right] for left, top, right, bottom in boxes]
    with closing(open_runner(classifier, "openvino")) as runner:
        rows = CropModel(classifier.manifest, runner).run([*crops, picture[:1, :1]])
    assert rows == pytest.approx(np.array([[1, 0, 0], [0, 0, 1], [1 / 3] * 3]), abs=0.01)


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_a_back_end_gives_the_reference(model, backend):
    with closing(open_runner(model, backend)) as runner:
        assert_gives_the_reference(model, runner, 0.97)


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_a_fake_gpu_gives_the_reference(fake_gpu, model, backend):
    with closing(open_runner(model, backend, 0)) as runner:
        assert_gives_the_reference(model, runner, 0.99)
        assert runner.on_gpu and runner.precision == "fp16"


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("task", ["classifier", "embedder"])
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "google/vit-base-patch16-224"])
def test_a_real_gpu_gives_the_reference(name, task, backend, caplog):
    bundle = get_bundle(name, task=task)
    with closing(open_runner(bundle, backend, 0)) as runner:
        assert_gives_the_reference(bundle, runner, 0.97)
        assert runner.on_gpu and runner.precision == "fp16"
    assert "without a CUDA graph" not in caplog.text


def test_half_precision_in_torch_does_not_overflow_a_long_vector():
    def enlarge(graph):
        weights = onnx.numpy_helper.from_array(
            np.float32(100 * COLOUR_WEIGHTS).reshape(3, 3, 1, 1), "weights"
        )
        graph.initializer[0].CopyFrom(weights)

    bundle = Bundle.open(write_variant(write_tiny_embedder(Path("small")), "large", enlarge))
    batch = fit_crops(bundle.manifest, sample_crops())
    with torch.inference_mode():
        rows = load_torch_module(bundle).half()(torch.tensor(batch)).numpy()
    assert agreement_measure("embedder", 0)(rows, Reference(bundle.graph).run(batch)) > 0.99


@pytest.mark.parametrize(
    "node",
    [
        'Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, weights)',
        'Conv <strides = [2, 2], auto_pad = "SAME_LOWER"> (x, weights)',
        "Conv <pads = [0, 1, 2, 0]> (x, weights)",
        "MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]> (x)",
        "Pad (x, pads)",
        "HardSigmoid (x)",
        "Clip (x, low)",
        "BatchNormalization (x, channels, channels, channels, channels)",
        "ReduceMean <keepdims = 0> (x, axes)",
    ],
)
def test_torch_computes_an_operator_as_onnx_runtime_does(node):
    random = np.random.default_rng(0)
    values = {
        "x": random.normal(size=(2, 3, 8, 7)).astype(np.float32),
        "weights": random.normal(size=(4, 3, 3, 3)).astype(np.float32),
        "channels": np.float32([1, 2, 3]),
        "pads": np.array([0, 0, 1, 2, 0, 0, 3, 0]),
        "low": np.array(0.1, np.float32),
        "axes": np.array([-1, -2]),
    }
    graph = onnx.parser.parse_graph("one (float[2, 3, 8, 7] x) => (y) { y = Identity (x) }")
    graph.node[0].CopyFrom(parse_nodes(f"y = {node}")[0])
    graph.initializer.extend(onnx.numpy_helper.from_array(values[name], name) for name in list(values)[1:])
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 20)])
    (parsed,) = graph.node
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in parsed.attribute}
    inputs = [
        values[name] if name in ("pads", "low", "axes") else torch.tensor(values[name])
        for name in parsed.input
    ]
    found = OPERATORS[parsed.op_type](attributes, *inputs).numpy()
    assert found == pytest.approx(Reference(model).outputs(values["x"])[0], abs=1e-4)


@pytest.mark.parametrize(
    ("task", "found", "expected", "score"),
    [
        ("classifier", [0.5, 0.3, 0.2], [0.6, 0.3, 0.1], 0.9),
        ("classifier", [1, 0], [0, 1], 0),
        ("classifier", [np.nan, 0], [0, 1], 0),
        ("embedder", [0.99, (1 - 0.99**2) ** 0.5], [1, 0], 0.9),
        ("embedder", [-1, 0], [1, 0], 0),
    ],
)
def test_agreement(task, found, expected, score):
    assert agreement_measure(task, 0)(np.array([found]), np.array([expected])) == pytest.approx(score)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda batch: 255 - batch, "agreement with the reference"),
        (lambda batch: batch ^ batch[::-1], "on its batch"),
    ],
)
def test_a_wrong_engine_fails_its_check(model, spoil, cause):
    runner = OpenVinoRunner(model, "fp32")
    checker = Checker.on_samples(model, runner)
    assert checker.check(runner, SIZE) > 0.999
    run = runner.run
    runner.run = lambda batch: run(np.ascontiguousarray(spoil(batch)))
    with pytest.raises(CheckFailed, match=cause):
        checker.check(runner, SIZE)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spoil": give_no_numbers}, "not numbers"),
        ({"labels": ("red", "green")}, "3 probabilities, but has 2"),
    ],
)
def test_the_smoke_test_refuses_a_broken_classifier(classifier, changes, cause):
    smoke_test(classifier.manifest, OpenVinoRunner(classifier), [SIZE])
    broken = Bundle.open(write_variant(classifier, "broken", **changes))
    with pytest.raises(UserError, match=cause):
        smoke_test(broken.manifest, OpenVinoRunner(broken), [SIZE])


@pytest.mark.parametrize("backend", ["openvino", "tensorrt"])
def test_build_calibrates_from_a_folder_of_crops(fake_gpu, model, folder_of_crops, backend):
    built = build_bundle(model, Path("out"), backend, "int8", calibrate=folder_of_crops)
    assert (built.manifest.task, built.manifest.labels) == (model.manifest.task, model.manifest.labels)
    with closing(open_runner(built, backend)) as runner:
        assert_gives_the_reference(built, runner, 0.9)
        assert runner.layer_precisions(SIZE)["int8"]


def test_the_real_tensorrt_builder_takes_the_graph(model):
    built = build_bundle(model, Path("out"), "tensorrt", "fp16")
    assert (built.folder / tensorrt.engine_file(SIZE)).stat().st_size > 0
    batch = fit_crops(model.manifest, sample_crops())
    found = Reference(tensorrt.engine_graph(built, SIZE, "fp16")).run(batch)
    assert agreement_measure(model.manifest.task, 0)(found, Reference(model.graph).run(batch)) > 0.99


def test_build_does_not_calibrate_on_whole_frames(classifier):
    with pytest.raises(UserError, match="give --calibrate a folder"):
        build_bundle(classifier, Path("out"), "openvino", "int8", calibrate=str(demo_video()))


@pytest.mark.parametrize(
    ("name", "task", "cause"),
    [
        ("colours", "detector", "colours is a classifier.*needs a detector"),
        ("colours", "embedder", "colours is a classifier.*needs an embedder"),
        ("yolox-nano", "classifier", "yolox-nano is a detector.*needs a classifier"),
        ("motion", "embedder", "motion is a detector.*needs an embedder"),
    ],
)
def test_a_model_of_another_task_is_refused(classifier, name, task, cause):
    with pytest.raises(UserError, match=cause):
        get_bundle(name, task=task)
    assert get_bundle("colours", task=None) == get_bundle("colours", task="classifier") == classifier


def test_releases_that_know_only_detectors_refuse_the_other_tasks(model):
    assert json.loads((model.folder / MANIFEST_FILE).read_text())["format"] == 2


def test_a_detector_keeps_the_digest_and_the_place_in_the_cache_that_format_1_gave_it(monkeypatch):
    monkeypatch.setenv("TRACKLANE_CACHE", "cache")
    bundle = get_bundle("motion", Hints(labels=("bolt",)))
    assert (bundle.folder.name, bundle.digest) == ("motion-b65dc3b74057", "77bb5d00174b2c56")
