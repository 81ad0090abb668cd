"""Each kind of model that people have, against its own implementation."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

from tests.support.tiny_transformers import write_tiny_transformer
from tests.support.tiny_yolo import LABELS, write_tiny_yolo
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.tensorrt.compiler import ANY_RTX_GPU, compile_engine
from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner
from tracklane.engines.detector import fit_batch, scale
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.half import to_half
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import read_labels
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures
from tracklane.engines.store import get_bundle, is_cached
from tracklane.engines.zoo import find_published
from tracklane.training.build import build_bundle


def assert_same_as(network, bundle, size):
    pictures = fit_batch(bundle.manifest.input, sample_pictures()[:3], size)
    expected = network.candidates(pictures)
    assert agreement(TorchCpuRunner(bundle).run(pictures), expected, 0) > 0.999
    assert agreement(open_runner(bundle, "openvino").run(pictures), expected, 0) > 0.85


@pytest.mark.parametrize(("layout", "batch"), [("yolov5", 1), ("yolov8", 1), ("yolov8", 4), ("nms-free", 1)])
def test_a_fixed_export_runs_at_any_batch_and_without_padding(layout, batch):
    network = write_tiny_yolo("m.onnx", layout, batch)
    bundle = get_bundle("m.onnx")
    assert bundle.manifest.labels == LABELS
    assert bundle.manifest.input.place(Size(1080, 1920)).size == (160, 256)
    for size in (Size(160, 256), Size(256, 192)):
        assert_same_as(network, bundle, size)
    with pytest.raises(UserError, match="multiples of 32 from 32 up to 256x256"):
        bundle.manifest.input.with_size(Size(512, 512))


def test_a_graph_that_is_tied_to_its_size_keeps_it():
    network = write_tiny_yolo("m.onnx", "nms-free, tied")
    bundle = get_bundle("m.onnx")
    assert bundle.manifest.input.sizes == ((256, 256),)
    assert_same_as(network, bundle, Size(256, 256))


def test_nothing_is_guessed_but_the_flags_describe_a_bare_file():
    network = write_tiny_yolo("m.onnx", "yolov8", metadata=False)
    for hints, cause in [
        (Hints(), r"gives \[\[1, 7, 1344\]\].*--layout.*--labels.*--normalise"),
        (Hints(layout="yolov8"), "does not name its 3 classes"),
        (Hints(layout="yolov8", labels=("name", *LABELS)), "3 classes, but 4 labels"),
        (Hints(layout="yolov5", labels=LABELS), "does not have the layout"),
    ]:
        with pytest.raises(UserError, match=cause):
            get_bundle("m.onnx", hints)
    assert_same_as(network, get_bundle("m.onnx", Hints(layout="yolov8", labels=LABELS)), Size(160, 256))

    bundle = get_bundle("m.onnx", Hints(layout="yolov8", labels=LABELS, normalise="imagenet"))
    pictures = fit_batch(bundle.manifest.input, sample_pictures()[:1], Size(160, 256))
    normalised = (pictures / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    expected = network.candidates((255 * normalised).astype(np.float32))
    assert agreement(TorchCpuRunner(bundle).run(pictures), expected, 0) > 0.999


def test_a_half_precision_export_and_another_task(tiny_yolo_file):
    path, network = tiny_yolo_file
    model = onnx.load(path)
    to_half(model)
    onnx.save(model, "half.onnx")
    bundle = get_bundle("half.onnx")
    pictures = fit_batch(bundle.manifest.input, sample_pictures(), Size(160, 256))
    assert agreement(TorchCpuRunner(bundle).run(pictures), network.candidates(pictures), 0) > 0.98
    onnx.helper.set_model_props(model, {"task": "pose"})
    onnx.save(model, "pose.onnx")
    with pytest.raises(UserError, match="'pose' model"):
        get_bundle("pose.onnx")


@pytest.fixture
def hub_cache(monkeypatch, tmp_path):
    """An empty cache for the Hugging Face client, which is offline. Tracklane's own cache is empty too."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("model_type", "name"), [("rt_detr", "saved"), ("rt_detr_v2", "rtdetr-v2"), ("d_fine", "dfine-nano")]
)
def test_the_real_time_detrs_match_transformers(hub_cache, model_type, name):
    folder = Path(name)
    if published := find_published(name):  # The client has only the pinned revision, and no main branch.
        repository = published.source.name.replace("/", "--")
        folder = hub_cache / f"models--{repository}/snapshots/{published.source.revision}"
    write_tiny_transformer(folder, model_type)
    size = Size(192, 256)
    bundle = get_bundle(name, Hints(size=size))
    assert bundle.manifest.name == name and get_bundle(name, Hints(size=size)) == bundle
    assert not (published and is_cached(published)), "a graph of one size must not stand in for the usual one"
    network = transformers.AutoModelForObjectDetection.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pictures = [scale(picture, size) for picture in sample_pictures()[:3]]
    with torch.no_grad():
        output = network(**processor(pictures, do_resize=False, return_tensors="pt"))
    expected = [
        np.column_stack([each["boxes"], each["scores"], each["labels"]])
        for each in processor.post_process_object_detection(output, 0, [size] * 3)
    ]
    assert agreement(expected[:1], expected[1:2], 0) < 0.9, "the network must depend on its input"
    assert bundle.manifest.input.sizes == (size,) and bundle.manifest.labels[1] == "class 1"
    assert agreement(TorchCpuRunner(bundle).run(np.stack(pictures)), expected, 0) > 0.999
    exact = build_bundle(bundle, Path("built"), "openvino", "fp32")
    assert agreement(open_runner(exact).run(np.stack(pictures)), expected, 0) > 0.99
    assert compile_engine(bundle, size, "fp16", ANY_RTX_GPU)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "cat\ntraffic light\nno\n", "utf-8"),
        ("a.names", "# Mine\r\ncat \r\n\r\ntraffic light\r\nno\r\n\r\n", "utf-8-sig"),
        ("A.TXT", "0: cat\n2: no\n1: traffic light", "utf-16"),
        ("a.csv", '1;cat\n2;"traffic light"\n3;no\n;\n', "utf-8"),
        ("a.csv", "Our classes\nname,id\ncat,0\ntraffic light,1\nno,2", "utf-8"),
        ("a.csv", "cat; traffic light; no", "utf-8"),
        ("data.yaml", "nc: 3\nnames:\n  0: cat\n  1: traffic light\n  2: no\n", "utf-8"),
        ("data.YML", "Names: [cat, 'traffic light', no]", "utf-8-sig"),
        ("a.json", '{\n\t"0": "cat",\n\t"1": "traffic light",\n\t"2": "no"\n}', "utf-8"),
    ],
)
def test_labels_as_people_save_them(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert read_labels(name) == read_labels("cat, traffic light,no") == ("cat", "traffic light", "no")


@pytest.mark.parametrize("names", [["行人和自行车"] * 20, ["person"] * 50 + ["tv/monitor"], ["cat"] * 2000])
def test_a_list_too_long_for_a_file_name_is_read_as_a_list(names):
    assert read_labels(",".join(names)) == tuple(names)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"names: {0: a, 2: b}", "without gaps"),
        (b"[" * 9999, "not valid"),
        (b"caf\xe9", "UTF-8"),
    ],
)
def test_bad_labels_are_named(content, cause):
    if content:
        Path("a.yaml").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_labels("a.yaml")
