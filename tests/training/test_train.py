"""`tracklane train` as users call it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from msgspec.structs import replace

from tests.support.commands import Background, read_stream, tracklane, with_label
from tests.support.labelled import write, write_image, write_yolo
from tests.support.patches import FRAMES, overlap, red_box
from tests.support.servers import free_port, wait_for
from tests.support.trainings import interrupted, skip_export_and_plots, skip_plots, step_clock
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training import trained
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.images import Annotation, LabelledImage
from tracklane.training.detectors import FAMILIES, family_class
from tracklane.training.settings import Recipe
from tracklane.training.staging import training_lock
from tracklane.training.train import plots, sizing
from tracklane.training.train.batches import Batches, Examples
from tracklane.training.train.checkpoint import CHECKPOINT_FILE
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.job import Job
from tracklane.training.train.run import train

QUICK = ["--backbone", "timm/test_resnet", "--from-scratch", "--size", "96x160", "--precision", "fp32"]


@pytest.fixture
def data():
    write_yolo("d/train/images", "d/train/labels", range(0, 50, 5))
    write_yolo("d/valid/images", "d/valid/labels", (2, 23, 41))
    write("d/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [blue, red]")
    return Path("d")


@pytest.fixture
def no_export(monkeypatch):
    skip_export_and_plots(monkeypatch)


def job(family="ssd", **changes):
    quick = Job(family, Path("d"), backbone="test_resnet", from_scratch=True, size=Size(96, 160), epochs=2)
    return quick._replace(**{"precision": "fp32", **changes})


def same_weights(*folders):
    first, second = (safetensors.torch.load_file(Path(each, trained.WEIGHTS_FILE)) for each in folders)
    return all(first[name].equal(second[name]) for name in first)


def test_a_trained_class_reaches_redis(data, clip, redis_url, client):
    """With the default, pretrained backbone."""
    done = tracklane("train", "SSD", "--data", data, "--out", "model", "--size", "96x160", "--epochs", 24)
    assert "Checked on 3 images" in done.stdout and "train: 10 images, 20 boxes" in done.stderr
    for name in (plots.LOSS_FILE, plots.CURVES_FILE, plots.SAMPLES_FILE):
        assert Path("model", name).stat().st_size > 5000
    assert not Path("model", CHECKPOINT_FILE).exists()
    tracklane("build", "model", "--out", "built", "--backend", "openvino")
    assert json.loads(tracklane("eval", "built", "--data", data, "--json").stdout)["ap50"] > 0.9
    tracklane("run", f"door={clip}", "--model", "built", "--redis", redis_url, "--classes", "red")
    messages = read_stream(client, "door")
    assert len(messages) == FRAMES and messages[0]["model"] == "model"
    on_it = [
        item["id"]
        for message in messages
        for item in with_label(message, "red")
        if overlap(item["box"], red_box(message["frame"])) > 0.5
    ]
    assert len(on_it) > 0.8 * FRAMES and on_it[-1] is not None


def test_a_killed_training_ends_with_the_weights_of_an_undisturbed_one(data, no_export):
    changes = {"checkpoint_seconds": 0, "regions": 16}
    flags = ["--epochs", 6, *(f"--set={name}={value}" for name, value in changes.items())]
    with Background("train", "fast-rcnn", "--data", data, "--out", "killed", *QUICK, *flags) as running:
        wait_for(Path("killed", CHECKPOINT_FILE).exists, 120)
        running.stop(9)
    assert not Path("killed/manifest.json").exists()
    same = job("fast-rcnn", epochs=6, changes=changes, backbone="timm/test_resnet")
    with pytest.raises(UserError, match="unfinished training that differs in its seed"):
        train(same._replace(seed=1), Path("killed"))
    assert (
        "Going on from step"
        in tracklane("train", "fast-rcnn", "--data", data, "--out", "killed", *QUICK, *flags).stderr
    )
    train(same, Path("whole"))
    assert same_weights("killed", "whole")


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_resuming_is_exact_and_the_seed_matters(optimiser, data, no_export, monkeypatch):
    wanted = job(
        "yolov2", epochs=3, changes={"checkpoint_seconds": 0, "optimiser": optimiser, "passes": 2, "batch": 2}
    )
    with interrupted(steps=3):
        train(wanted, Path("a"))
    for out, seed in (("b", 0), ("c", 1)):
        train(wanted._replace(seed=seed), Path(out))
    # A later release might have another recipe.
    monkeypatch.setattr(family_class("yolov2"), "RECIPE", Recipe(lr=0.5))
    train(wanted, Path("a"))
    assert same_weights("a", "b") and not same_weights("a", "c")


def test_two_processes_learn_what_one_does_from_the_same_batches(data, no_export):
    """Batch norm is held still, since its statistics are each process's own."""
    changes = {"settle_norms": 0, "optimiser": "sgd", "rate": 0.01, "regions": 16}
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={free_port()}",
    ]
    command += ["-m", "tracklane", "train", "fast-rcnn", "--data=d", "--out=two", "--epochs=2", *QUICK]
    command += [f"--set={name}={value}" for name, value in changes.items()]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0 and done.stdout.count("Trained") == 1, done.stderr
    assert "2 CPU processes" in done.stderr
    train(job("fast-rcnn", epochs=2, changes={**changes, "passes": 2}), Path("one"))
    train(job("fast-rcnn", epochs=1, changes=changes), Path("half"))
    two, one, half = (
        safetensors.torch.load_file(Path(each, trained.WEIGHTS_FILE))["head.logits.weight"]
        for each in ("two", "one", "half")
    )
    assert (two - one).norm() < 0.02 * (two - half).norm()


@pytest.mark.parametrize(
    ("family", "precision"), [("fpn", "bf16"), ("yolov3", "fp16"), ("yolov1", "bf16"), ("rcnn", "bf16")]
)
def test_mixed_precision_trains(family, precision, data, no_export):
    train(job(family, precision=precision, epochs=1, changes={"batch": 5}), Path("a"))
    weights = safetensors.torch.load_file(Path("a", trained.WEIGHTS_FILE)).values()
    assert all(each.isfinite().all() and each.dtype in (torch.float32, torch.long) for each in weights)


def test_minutes_end_a_training_and_a_failed_export_does_not_lose_it(data, monkeypatch, caplog):
    monkeypatch.setattr(trained, "export_graph", lambda *_: 1 / 0)
    skip_plots(monkeypatch)
    with step_clock(20) as clock, caplog.at_level("INFO"):
        assert train(job(epochs=None, minutes=1), Path("a"), clock=clock).images == 3
    assert "3 steps in 1.0 minutes" in caplog.text
    assert not Bundle.open(Path("a")).has_graph and "only torch will run it" in caplog.text
    with pytest.raises(UserError, match="already holds a model"):
        train(job(), Path("a"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"changes": {"bach": 2}}, "no setting 'bach'. Did you mean 'batch'"),
        ({"changes": {"augmentation.flip": 2}}, "<= 1.0 - at `augmentation.flip`"),
        ({"changes": {"extras": ["128x1"]}}, "not a layer"),
        ({"changes": {"rate": 1e30}}, "diverged"),
        ({"paper": True}, "made for 300x300"),
        ({"size": Size(8, 8)}, "from 64 to 4096"),
        ({"split": "test"}, "no split 'test'"),
    ],
)
def test_mistakes_are_named(changes, cause, data):
    with pytest.raises(UserError, match=cause):
        train(job(**changes), Path("a"))
    assert not Path("a").exists()


@pytest.mark.parametrize("family", ["yolov2", "yolov1"])
def test_the_original_backbone_goes_with_the_default_design(family, data, no_export):
    train(job(family, backbone="Original", size=Size(64, 96), epochs=1, changes={"batch": 10}), Path("a"))
    design = trained.load_module(Bundle.open(Path("a"))).design
    assert (design.backbone, design.stride) == ("original", 32)


def test_images_are_kept_aside_when_there_is_no_validation_split(no_export):
    write_yolo("d", "d", range(40))
    write_image("d/empty.png")
    assert train(job(epochs=1, changes={"batch": 20}), Path("a")).images == 4
    assert Bundle.open(Path("a")).manifest.labels == ("0", "1")


@pytest.mark.parametrize("family", ["ssd", "yolov3"])
def test_augmented_boxes_stay_on_their_objects(family, data):
    network_class = family_class(family)
    design = network_class.default_design(Size(128, 192), torch.rand(50, 2) * 50 + 5)
    network = network_class(replace(design, backbone="test_resnet"), 2)
    paper = network_class.PAPER_RECIPE
    recipe = replace(
        paper, batch=2, accumulation_steps=1, augmentation=replace(paper.augmentation, colour="none")
    )
    examples = Examples(Dataset(data).read("train"), ["blue", "red"], network)
    batches = Batches(examples, recipe, 0, DistributedContext(rank=0, world_size=1, device="cpu"))
    shapes, boxes = set(), 0
    for pictures, truths, _ in (batches[5 * n] for n in range(12)):
        shapes.add(pictures.shape)
        for pixels, truth in zip(pictures.int(), truths, strict=True):
            for box, number in zip(truth.boxes, truth.classes.tolist(), strict=True):
                rows, columns = ((pixels[..., 2 - 2 * number] - pixels[..., 1]) > 90).nonzero().T
                seen = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (seen - box).abs().max() < 2
                boxes += 1
    assert boxes > 24 and (len(shapes) > 2 if family == "yolov3" else len(shapes) == 1)


@pytest.mark.parametrize(("side", "expected"), [(300, 320), (38, 512), (5, 640)])
def test_small_objects_get_a_larger_input(side, expected):
    annotations = [Annotation("large", (0, 0, 400, 400))] * 9 + [Annotation("small", (0, 0, side, side))]
    images = [LabelledImage(Path(), Size(500, 1000), annotations)]
    assert sizing.default_size(family_class("fpn"), images) == (expected, expected)
    assert sizing.default_size(family_class("ssd"), images) == (expected // 2, expected)


def test_what_a_kill_left_half_written_is_removed_and_a_second_training_is_refused():
    write(f"out/.{'0' * 32}.partial", "")
    write("out/.building-abc/graph.onnx", "")
    write("out/notes.partial", "mine")
    with training_lock(Path("out")), pytest.raises(UserError, match="Another training"):
        train(job(), Path("out"))
    assert [file.name for file in Path("out").iterdir()] == ["notes.partial"]


def test_the_learning_rate_warms_up_and_falls():
    assert [Recipe(lr=1).lr_at(done) for done in (0, 0.5, 1)] == pytest.approx([0.05, 0.5, 0])
    assert [Recipe(lr=1, lr_drops=(0.6,)).lr_at(done) for done in (0.5, 0.7)] == pytest.approx([1, 0.1])


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns_on_a_gpu_in_mixed_precision(family, data):
    assert train(Job(family, data, size=Size(192, 320), epochs=100), Path("a")).ap50 > 0.9
