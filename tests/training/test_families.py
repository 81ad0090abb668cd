"""Each family learns one batch, is stored and opened again, and becomes an engine."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.support.commands import numbers, read_lines, tracklane, with_label
from tests.support.labelled import write_voc
from tests.support.patches import write_clip
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.edit import shape_of
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.training import trained
from tracklane.training.build import build_bundle
from tracklane.training.datasets import Dataset
from tracklane.training.detectors import FAMILIES
from tracklane.training.evaluate import detect_all
from tracklane.training.scores import score
from tracklane.training.train.detection import DetectionTask
from tracklane.training.train.job import Job
from tracklane.training.train.run import train
from tracklane.training.train.splits import TrainingData

EXPORTED = [family for family in FAMILIES if family not in ("rcnn", "fast-rcnn")]
NO_AUGMENTATION = {"colour": "none", "zoom_out": 1, "crop_overlaps": [], "flip": 0}
CHANGES = {
    "rcnn": {"warp": 32},
    "faster-rcnn": {
        "samples": 0,
        "size": [192, 320],
        "training_proposals": [200, 20],
        "proposals": [200, 20],
    },
    "fpn": {"pyramid_width": 32, "rpn_width": 32, "training_proposals": [60, 30], "proposals": [60, 30]},
    "yolov1": {"layers": "64@3", "fully_connected": 256, "rate": 5e-4},
    "yolov2": {"width": 64, "reorg": "darknet"},
    "student": {"width": 32},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_voc(folder, folder, [0, 30])
    return folder


@pytest.fixture(scope="module")
def overfitted(data, tmp_path_factory):
    """A function that returns a family's bundle, trained on the two images when it is first asked for."""
    folder = tmp_path_factory.mktemp("trained")

    def get(family):
        if not (folder / family / "manifest.json").exists():
            changes = {"batch": 2, "rate": 2e-3, "augmentation": NO_AUGMENTATION, **CHANGES.get(family, {})}
            job = Job(
                family,
                data,
                backbone="test_resnet",
                from_scratch=True,
                size=Size(96, 160),
                epochs=60 if family in ("rcnn", "fast-rcnn", "ssd") else 120,
                precision="fp32",
                changes=changes,
            )
            train(job, folder / family)
        return Bundle.open(folder / family)

    return get


def measure(bundle, backend, data):
    images = Dataset(data).read(None)
    return score(images, detect_all(bundle.manifest, open_runner(bundle, backend), images))


@pytest.mark.parametrize("family", FAMILIES)
def test_it_overfits_one_batch(family, overfitted, data):
    bundle = overfitted(family)
    assert measure(bundle, "torch", data).ap50 == 1
    assert bundle.has_graph == (family in EXPORTED)


@pytest.mark.parametrize("family", EXPORTED)
def test_its_engines_give_torchs_results(family, overfitted, data):
    source = overfitted(family)
    spec, weak = source.manifest.input, source.manifest.thresholds.weak
    learned_at = spec.place(Dataset(data).read(None)[0].size).size  # At another, its boxes are guesses.
    bundle = build_bundle(source, Path("cpu"), "openvino", "fp32", learned_at)
    assert measure(bundle, "openvino", data).ap == pytest.approx(measure(bundle, "torch", data).ap, abs=0.005)

    images = [image.read() for image in Dataset(data).read(None)]
    pictures = fit_batch(spec, [*images, images[0][::-1]], spec.sizes[0])
    expected, graph = open_runner(source, "torch").run(pictures), onnx.load(source.graph)
    assert shape_of(graph.graph.input[0])[0] == 0
    assert agreement(Reference(graph).outputs(pictures)[0], expected, weak) > 0.999
    halved = Reference(tensorrt.engine_graph(source, spec.sizes[0], "fp16")).outputs(pictures[:2])[0]
    assert agreement(halved, expected[:2], weak) > 0.95
    built = build_bundle(source, Path("gpu"), "tensorrt", "fp16", spec.sizes[0])
    assert (built.folder / tensorrt.engine_file(spec.sizes[0])).stat().st_size > 100_000


def going_on_from(bundle, data, **options):
    """Returns the network that `--from` starts with, for the classes "amber", "blue" and "red"."""
    family = trained.read_description(bundle).family
    images = Dataset(data).read(None)
    images[0].annotations.append(images[0].annotations[0]._replace(label="amber"))
    job = Job(family, data, starting_model=bundle, **options)
    return DetectionTask(job, TrainingData(images, images)).create_network({})[0]


def assert_finds_the_same(bundle, network, data):
    """Checks that each of the bundle's classes has the same best box in a network with one before them."""
    spec, image = bundle.manifest.input, Dataset(data).read(None)[0]
    pictures = torch.tensor(fit_batch(spec, [image.read()], spec.place(image.size).size))
    with torch.no_grad():
        before, after = trained.load_module(bundle)(pictures)[0], network(pictures)[0]
    for class_id in (0, 1):
        old, new = before[before[:, 5] == class_id], after[after[:, 5] == class_id + 1]
        best = new[new[:, 4].argmax()]
        assert (old[:, :4] - best[:4]).abs().amax(1).min() < 0.1 and best[4] > 0.7 * old[:, 4].max()


@pytest.mark.parametrize("family", FAMILIES)
def test_it_goes_on_with_a_new_class_and_keeps_the_others(family, overfitted, data):
    assert_finds_the_same(overfitted(family), going_on_from(overfitted(family), data), data)


def test_going_on_refuses_another_family_or_design(overfitted, data):
    with pytest.raises(UserError, match="use `tracklane train ssd`, not yolov3"):
        train(Job("yolov3", data, starting_model=overfitted("ssd")), Path("out"))
    with pytest.raises(UserError, match="another shape than in the model of --from"):
        going_on_from(overfitted("student"), data, changes={"width": 16})


@pytest.mark.parametrize("family", ["fast-rcnn", "yolov1"])
def test_svd_makes_a_smaller_model_that_still_finds_them(family, overfitted, data):
    source = overfitted(family)
    bundle = build_bundle(source, Path("thin"), "torch", svd=True)
    before, after = ((each.folder / trained.WEIGHTS_FILE).stat().st_size for each in (source, bundle))
    assert after < before - 400_000 and measure(bundle, "auto", data).ap50 == 1
    assert bundle.has_graph == source.has_graph
    assert_finds_the_same(bundle, going_on_from(bundle, data), data)
    with pytest.raises(UserError, match="no fully connected layers"):
        build_bundle(overfitted("ssd"), Path("none"), svd=True)


def test_a_detector_without_a_graph_runs_in_the_pipeline_on_torch(overfitted):
    model, clip = overfitted("fast-rcnn").folder, write_clip(Path("clip.mp4"), frames=10)
    assert (
        "only --backend torch"
        in tracklane("run", clip, "--model", model, "--backend", "openvino", status=1).stderr
    )
    tracklane("run", clip, "--model", model, "--out", "results")
    messages = read_lines("results/clip.jsonl")
    assert numbers(messages) == list(range(10)) and with_label(messages[-1], "red")


@pytest.mark.parametrize("family", FAMILIES)
def test_it_runs_in_half_precision_as_on_a_gpu(family, overfitted, data):
    bundle = overfitted(family)
    pictures = fit_batch(
        bundle.manifest.input, [Dataset(data).read(None)[0].read()], bundle.manifest.input.sizes[0]
    )
    with torch.no_grad():
        found = trained.load_module(bundle).half()(torch.tensor(pictures)).numpy()
    assert found.dtype == np.float32
    assert agreement(found, open_runner(bundle, "torch").run(pictures), bundle.manifest.thresholds.weak) > 0.9
