"""ONNX classifiers and embedders as people export them.

Each network gives the mean of each channel of its input, so its answer shows how the pixels were prepared.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.crop_models import COLOURS, write_onnx_file
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.engines.crop_model import fit_crops
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.ends import IMAGENET_MEAN, IMAGENET_STD
from tracklane.engines.importers import onnx_file
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.store import get_bundle

COLOUR = np.array([103, 100, 101])
CROP = np.full((50, 20, 3), COLOUR, np.uint8)
IMAGENET = (COLOUR - IMAGENET_MEAN) / IMAGENET_STD
NAMED = {"labels": "red,green,blue"}
NHWC = ("batch", 32, 32, 3)
MEANS = "mixed = Conv ({}, eye) pooled = GlobalAveragePool (mixed) {} = Flatten (pooled)"
PLAIN = MEANS.format("x", "scores")
CHANNELS_LAST = "f = Cast <to = 1> (x) t = Transpose <perm = [0, 3, 1, 2]> (f) " + MEANS.format("t", "scores")
RED = MEANS.format("x", "means") + " first = Constant <value = int64[1] {0}> () "


def softmax(logits):
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def scaled_by(operator, number):
    return f"k = Constant <value = float {{{number}}}> () s = {operator} (x, k) " + MEANS.format(
        "s", "scores"
    )


def imported(layers=PLAIN, metadata=NAMED, hints=None, **graph):
    """Imports a file in this process. Returns its manifest, and its rows for a batch of `CROP`."""
    path = write_onnx_file(Path("model.onnx"), layers, metadata=metadata, **graph)
    manifest = onnx_file.export(str(path), Path(), hints or Hints(task=None))
    batch = fit_crops(manifest, [CROP] * (3 if manifest.input.batched else 1))
    return manifest, Reference(Path(GRAPH_FILE)).outputs(batch)[0]


@pytest.mark.parametrize(
    ("file", "pixels"),
    [
        ({}, IMAGENET),
        ({"layers": CHANNELS_LAST, "shape": NHWC}, COLOUR / 255),
        ({"layers": CHANNELS_LAST, "shape": NHWC, "dtype": np.uint8}, COLOUR),
        ({"layers": scaled_by("Mul", 1 / 255)}, COLOUR / 255),
        ({"layers": scaled_by("Div", 127.5)}, COLOUR / 127.5),
        ({"layers": scaled_by("Sub", 0.5)}, COLOUR / 255 - 0.5),
        ({"metadata": NAMED | {"mean": "[0.5, 0.4, 0.3]", "std": "0.1"}}, COLOUR / 25.5 - (5, 4, 3)),
        ({"metadata": NAMED | {"Mean": "(100, 99, 98)", "Std": "2, 2, 4"}}, np.array([1.5, 0.5, 0.75])),
        ({"hints": Hints(task=None, normalise="inception")}, COLOUR / 127.5 - 1),
        ({"hints": Hints(task=None, normalise="bgr-0-255")}, COLOUR[::-1]),
    ],
)
def test_the_network_gets_the_pixels_that_it_expects(file, pixels):
    manifest, rows = imported(**file)
    assert (manifest.task, manifest.labels) == ("classifier", COLOURS)
    assert rows == pytest.approx(np.tile(softmax(pixels), (3, 1)), abs=1e-4)


def test_an_ultralytics_classifier_sees_the_central_square_and_keeps_its_probabilities():
    metadata = {"task": "classify", "names": "{0: 'red', 1: 'green', 2: 'blue'}", "imgsz": "[64, 64]"}
    layers = MEANS.format("x", "logits") + " scores = Softmax (logits)"
    manifest, rows = imported(layers, metadata, shape=("batch", 3, "height", "width"))
    assert (manifest.labels, manifest.input.sizes) == (COLOURS, (Size(64, 64),))
    assert rows[0] == pytest.approx(softmax(COLOUR / 255), abs=1e-5)
    tall = np.zeros((300, 100, 3), np.uint8)
    tall[95:205] = 200
    assert (fit_crops(manifest, [tall]) == 200).all()


def test_an_export_from_hugging_face_is_described_by_the_files_beside_it():
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(COLOURS)), "hidden_size": 3}))
    preprocessor = {"size": {"height": 48, "width": 40}, "image_mean": [0.5] * 3, "image_std": [0.01] * 3}
    Path("preprocessor_config.json").write_text(json.dumps(preprocessor))
    manifest, rows = imported(metadata={}, shape=("batch", 3, "height", "width"))
    assert (manifest.labels, manifest.input.sizes) == (COLOURS, (Size(48, 40),))
    assert rows[0] == pytest.approx(softmax(COLOUR / 2.55), abs=1e-4)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_is_made_dynamic(batch):
    layers = (
        MEANS.format("x", "means")
        + f"""
        shape = Constant <value = int64[2] {{{batch}, 3}}> () scores = Reshape (means, shape)"""
    )
    manifest, rows = imported(layers, shape=(batch, 3, 32, 32))
    assert manifest.input.batched and rows == pytest.approx(np.tile(softmax(IMAGENET), (3, 1)), abs=1e-4)


def test_a_graph_that_mixes_its_batch_is_given_one_crop_at_a_time():
    layers = MEANS.format("x", "means") + " scores = ReduceMean <axes = [0]> (means)"
    manifest, rows = imported(layers, shape=(1, 3, 32, 32))
    assert not manifest.input.batched and rows[0] == pytest.approx(softmax(IMAGENET), abs=1e-4)


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
@pytest.mark.parametrize(
    ("named", "labels"),
    [("", ("no", "yes")), ("helmet", ("not helmet", "helmet")), ("bare, helmet", ("bare", "helmet"))],
)
def test_a_single_output_is_the_probability_of_the_second_label(ending, named, labels):
    layers = f"{RED} red = Gather <axis = 1> (means, first) scores = {ending} (red)"
    manifest, rows = imported(layers, {"labels": named}, length=1)
    assert manifest.labels == labels
    assert rows[0] == pytest.approx(softmax(np.array([0, IMAGENET[0]])), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.txt", b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n\r\n"),
        ("Labels.TXT", b"0 red\n1 green\n2 blue\n"),
        ("model_classes.json", b'["red", "green", "blue"]'),
        ("class_indices.json", b'{"blue": 2, "green": 1, "red": 0}'),
    ],
)
def test_labels_are_found_beside_the_file(name, content):
    Path("model.names").write_text("those\nof\nanother\nmodel\n")
    Path(name).write_bytes(content)
    assert imported(metadata={})[0].labels == COLOURS


def test_labels_may_hold_commas_if_each_has_a_line():
    labels = ("tench, Tinca tinca", "goldfish", "cab, hack, taxi")
    Path("model.txt").write_text("\n".join(labels))
    assert imported(metadata={})[0].labels == labels


def test_a_tensor_may_have_the_name_of_a_bundles_own():
    _, rows = imported(MEANS.format("x", "probabilities") + " scores = Identity (probabilities)")
    assert rows[0] == pytest.approx(softmax(IMAGENET), abs=1e-4)


def test_an_embedder_gives_unit_vectors():
    manifest, rows = imported(metadata={}, hints=Hints(task="embedder"))
    assert (manifest.task, manifest.labels) == ("embedder", ())
    assert rows[0] == pytest.approx(IMAGENET / np.linalg.norm(IMAGENET), abs=1e-4)


@pytest.mark.parametrize(("task", "length"), [("classifier", 3), ("embedder", 3 * 32 * 32)])
def test_of_several_outputs_the_one_for_the_task_is_taken(task, length):
    model = onnx.load(
        write_onnx_file(Path("two.onnx"), f"{PLAIN} features = Flatten (mixed)", metadata=NAMED)
    )
    features = onnx.helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", 3 * 32 * 32])
    model.graph.output.insert(0, features)
    onnx.save(model, "two.onnx")
    manifest = onnx_file.export("two.onnx", Path(), Hints(task=task))
    assert Reference(Path(GRAPH_FILE)).run(fit_crops(manifest, [CROP])).shape == (1, length)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({"metadata": {}}, r"does not name its 3 classes.*model\.txt"),
        ({"metadata": {"labels": "a,b"}}, "3 classes, but 2 labels"),
        ({"hints": Hints(task="detector")}, "This needs a detector"),
        ({"hints": Hints(task="embedder")}, "it is a classifier.*needs an embedder"),
        ({"hints": Hints(task=None, size=Size(64, 64))}, "takes only 32x32"),
        ({"metadata": NAMED | {"mean": "usual", "std": "1"}}, "mean is given as 'usual'"),
        ({"metadata": NAMED | {"mean": "0", "std": "0"}}, "must be above 0"),
        ({"layers": "scores = Identity (x)", "shape": ("batch", 3)}, r"it takes \[0, 3\]"),
        ({"layers": "l = Log (x) " + MEANS.format("l", "scores")}, "not numbers"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(file, cause):
    with pytest.raises(UserError, match=cause):
        imported(**file)


def test_a_detector_is_not_imported_as_a_classifier(tiny_yolo_file):
    with pytest.raises(UserError, match=r"it is a detector.*needs a classifier"):
        onnx_file.export(str(tiny_yolo_file[0]), Path(), Hints(task="classifier"))


def test_changed_labels_are_imported_again():
    write_onnx_file(Path("model.onnx"), PLAIN)
    for labels in (COLOURS, ("rot", "grün", "blau")):
        Path("labels.txt").write_text("\n".join(labels))
        bundle = get_bundle("model.onnx", task="classifier")
        assert bundle.manifest.labels == labels
    assert get_bundle("model.onnx", task=None) == bundle
