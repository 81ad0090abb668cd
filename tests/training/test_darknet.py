"""The Darknet importer and our own YOLOv2 and v3, compared with OpenCV on the authors' .cfg files."""

import json
import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from tests.support.commands import tracklane
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import scale
from tracklane.engines.errors import UserError
from tracklane.engines.importers.darknet_files import find_files
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures
from tracklane.engines.store import get_bundle
from tracklane.training.darknet.network import Darknet
from tracklane.training.detectors import family_class

CFGS = Path(__file__).parents[2] / ".tools/darknet/usr/share/darknet/cfg"
SMALL = """[net]\nwidth=64\nheight=64
[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=mish
[route]\nlayers=-1\ngroups=2\ngroup_id=1
[maxpool]\nsize=5\nstride=2
[convolutional]\nfilters=7\nsize=1\nactivation=linear
[yolo]\nmask=1\nanchors=5,5, 9,12\nclasses=2\nnum=2\nscale_x_y=1.2
"""
SMALL_LAYERS = [(8, 3, 3, True), (7, 4, 1, False)]
"""Each convolution's filters, input channels and size, and whether it has batch norm."""


def write_weights(path, arrays, header=(0, 2, 0)):
    seen = struct.pack("<Q" if header[1] >= 2 else "<I", 0)
    with Path(path).open("wb") as file:
        file.write(struct.pack("<3i", *header) + seen)
        for each in arrays:
            np.asarray(each, np.float32).tofile(file)


def random_weights(layers):
    random = np.random.default_rng(0)
    for filters, channels, size, batch_norm in layers:
        yield random.normal(0, 0.1, filters)
        if batch_norm:
            yield from (
                random.uniform(0.8, 1.2, filters),
                random.normal(0, 0.1, filters),
                random.uniform(0.8, 1.2, filters),
            )
        yield random.standard_normal(filters * channels * size**2, np.float32) / (channels * size**2) ** 0.5


def opencv(cfg, weights, picture):
    """Runs OpenCV's reader. Returns the map before each head, and all decoded rows."""
    network = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    network.enableWinograd(False)
    network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255))
    names, heads = network.getLayerNames(), network.getUnconnectedOutLayersNames()
    outputs = network.forward([*(names[names.index(head) - 2] for head in heads), *heads])
    return outputs[: len(heads)], np.concatenate(outputs[len(heads) :])


def corners(rows, picture):
    """Turns OpenCV's centres and sides, in fractions of the picture, into corners in pixels."""
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) * np.tile(
        picture.shape[1::-1], 2
    )


@torch.no_grad()
def assert_like_opencv(cfg, weights, picture):
    """Compares the maps before the heads. Returns OpenCV's maps, our boxes and OpenCV's rows."""
    predictors, rows = opencv(cfg, weights, picture)
    ours = list(Darknet(Path(cfg), Path(weights)).predictions(torch.tensor(picture[None])))
    for (_, found), expected in zip(ours, predictors, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3)
    boxes = np.concatenate([head(features)[0][0] for head, features in ours])
    return predictors, boxes, rows


@pytest.mark.parametrize("family", ["yolov2", "yolov3"])
@torch.no_grad()
def test_our_networks_and_the_loader_give_opencvs_predictions(family):
    torch.manual_seed(0)
    network_class = family_class(family)
    network = network_class(network_class.paper_design(network_class.PAPER_SIZE, 80), 80).eval()
    network.backbone.mean[:], network.backbone.std[:] = 0, 255
    parts = (
        [network]
        if family == "yolov3"
        else [network.backbone, network.deep, network.passthrough, network.joined, network.predictor]
    )
    layers = [
        each for part in parts for each in part.modules() if isinstance(each, nn.Conv2d | nn.BatchNorm2d)
    ]
    arrays = []
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            arrays += [layer.weight] if layer.bias is None else [layer.bias, layer.weight]
        else:
            layer.eps = 1e-6
            # A .weights file has a batch norm's values before the weights of its convolution.
            arrays[-1:-1] = (
                layer.bias.normal_(0, 0.1),
                layer.weight.uniform_(0.5, 0.8),
                layer.running_mean,
                layer.running_var,
            )
    write_weights("a.weights", [each.detach() for each in arrays])
    # OpenCV fixes the reorg to the file's size.
    Path("a.cfg").write_text(
        (CFGS / f"{family}.cfg")
        .read_text()
        .replace("width=608", "width=128")
        .replace("height=608", "height=96")
    )
    picture = scale(sample_pictures()[1], Size(96, 128))
    predictors, boxes, rows = assert_like_opencv("a.cfg", "a.weights", picture)
    np.testing.assert_allclose(boxes, corners(rows, picture), atol=0.05, rtol=1e-3)
    grid = network.predict(torch.tensor(picture[None]))
    expected = np.concatenate([each.transpose(0, 2, 3, 1).reshape(-1, 85) for each in predictors[::-1]])
    np.testing.assert_allclose(grid.outputs[0], expected, atol=2e-3)
    np.testing.assert_allclose(np.sort(grid.boxes[0], axis=0), np.sort(boxes, axis=0), atol=0.05, rtol=1e-3)


@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny"])
def test_tiny_models_give_opencvs_boxes(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Darknet, "_load_weights", lambda *_: None)
        convolutions = [
            each for each in Darknet(CFGS / f"{name}.cfg", None).modules() if isinstance(each, nn.Conv2d)
        ]
    write_weights(
        "a.weights",
        random_weights([(*each.weight.shape[:3], each.bias is None) for each in convolutions]),
        header=(0, 1, 0),
    )
    picture = scale(sample_pictures()[1], Size(416, 416))
    _, boxes, rows = assert_like_opencv(CFGS / f"{name}.cfg", "a.weights", picture)
    np.testing.assert_allclose(boxes, corners(rows, picture), atol=0.05, rtol=1e-3)


def test_yolo_fastest_gives_opencvs_detections_on_real_pictures(shared_data):
    cfg = shared_data / "models/yolo-fastest-1.1.cfg"
    bundle, compared = get_bundle(str(cfg)), 0
    assert bundle.manifest.labels[0] == "person"
    runner = open_runner(bundle, "openvino")
    for file in sorted(shared_data.glob("coco/images/*"))[:8]:
        picture = scale(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), Size(320, 320))
        _, rows = opencv(cfg, cfg.with_suffix(".weights"), picture)
        found = open_runner(bundle, "torch").run(picture[None])[0]
        boxes, classes = np.nonzero(rows[:, 5:] > 0.25)
        expected = np.column_stack([corners(rows, picture)[boxes], rows[boxes, 5 + classes], classes])
        np.testing.assert_allclose(
            found[found[:, 4] > 0.25], expected[np.argsort(-expected[:, 4])], atol=0.02
        )
        assert agreement(runner.run(picture[None]), [found], 0.1) > (
            0.999 if runner.precision == "fp32" else 0.7
        )
        compared += len(expected)
    assert compared > 20


@pytest.fixture
def small():
    Path("small.cfg").write_text(SMALL)
    write_weights("small_final.weights", random_weights(SMALL_LAYERS))
    return Path("small.cfg"), Path("small_final.weights")


def test_a_custom_model_is_found_with_its_weights_and_names(small):
    picture = scale(sample_pictures()[1], Size(64, 64))
    _, boxes, rows = assert_like_opencv(*small, picture)
    np.testing.assert_allclose(boxes, corners(rows, picture), atol=0.01)
    cv2.imwrite("a.png", picture)
    Path("obj.names").write_text("cat\r\ndog\r\n")
    small[0].write_bytes(
        ("\ufeff; Mine\n" + SMALL.upper().replace("=", " = ").replace("\n", " # so\r\n")).encode()
    )
    found = json.loads(tracklane("detect", "a.png", "--model", small[1]).stdout)["objects"]
    assert found and {item["label"] for item in found} <= {"cat", "dog"}
    shutil.copy(small[1], "small_best.weights")
    with pytest.raises(UserError, match=r"any of small_best\.weights, small_final\.weights"):
        find_files(small[0])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[maxpool]", "[avgpool]", r"\[avgpool\] at line 15 of small.cfg is not a supported layer"),
        ("mish", "selu", "activation=selu"),
        ("scale_x_y=1.2", "new_coords=1", "new_coords=1"),
        ("classes=2", "classes=3", "needs 8 filters"),
        ("layers=-1", "layers=7", "not a layer before it"),
        ("size=3", "size=three", "size=three"),
        ("filters=8", "filters=16", r"small_final.weights has 1,152 bytes, but small.cfg needs 2,256"),
        ("size=3", "size=1", "has 1,152 bytes, but small.cfg needs 384"),
        ("filters=8", "filters=100000\ngroups=1", "has 1,152 bytes"),
    ],
)
def test_what_cannot_be_loaded_is_refused_by_name(small, old, new, cause):
    small[0].write_text(SMALL.replace(old, new))
    with pytest.raises(UserError, match=cause):
        Darknet(*small)
