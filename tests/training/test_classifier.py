"""`tracklane train classifier`, the class folders that it reads, and `eval` on them."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from click.testing import CliRunner

from tests.support.crop_models import write_colour_classifier
from tests.support.labelled import write, write_yolo
from tests.support.trainings import interrupted, skip_plots
from tracklane.cli.evaluate import evaluate
from tracklane.cli.training import train
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training import trained
from tracklane.training.classifier import task
from tracklane.training.classifier.augmentation import crop_augmenter
from tracklane.training.classifier.batches import balanced
from tracklane.training.classifier.network import RECIPE, Classifier, ClassifierDesign
from tracklane.training.classifier.splits import read_classifier_data
from tracklane.training.classifier.task import ClassifierTask, default_size
from tracklane.training.datasets.class_folders import ClassFolders, ClassPicture
from tracklane.training.parts import backbones
from tracklane.training.staging import seal
from tracklane.training.train.job import Job
from tracklane.training.train.run import run_task

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
QUICK = ["--backbone", "test_resnet", "--from-scratch", "--size", "32", "--set", "batch=8"]


def write_patch(path, colour):
    """Writes a noisy patch, which differs for every path."""
    noise = np.random.default_rng(list(os.fsencode(path))).integers(-25, 25, (24, 30, 3))
    write(path, cv2.imencode(".png", (COLOURS[colour][::-1] + noise).astype(np.uint8))[1].tobytes())


def write_classes(folder, **counts):
    for colour, count in counts.items():
        for number in range(1, count + 1):
            write_patch(f"{folder}/{colour}/{number}.png", colour)
    return Path(folder)


def names(pictures):
    return [f"{picture.label}/{picture.path.stem}" for picture in pictures]


def output_of(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def no_export(monkeypatch):
    monkeypatch.setattr(task, "write_crop_bundle", lambda _, folder, manifest, **__: seal(folder, manifest))
    skip_plots(monkeypatch)


def test_it_learns_is_measured_and_goes_on_with_other_classes(request):
    write_classes("d/train", red=12, blue=12)
    write_classes("d/test", red=3, blue=2)
    printed = output_of(train, "Classifier", "--data", "d", "--out", "model", "--epochs", 30, *QUICK)
    assert "Checked on 2 images" in printed and Path("model/loss.png").exists()
    scores = json.loads(output_of(evaluate, "model", "--data", "d", "--json"))
    assert (scores["accuracy"], scores["images"], scores["confusions"]) == (1, 5, [])

    request.getfixturevalue("no_export")
    write_classes("more", red=4, green=4).joinpath("red").rename("more/Red")
    options = ["--data", "more", "--out", "next", "--epochs", 1, "--set", "rate=1e-9"]
    output_of(train, "classifier", "--from", "model", *options)
    first, second = Bundle.open(Path("model")), Bundle.open(Path("next"))
    assert (first.manifest.labels, second.manifest.labels) == (("blue", "red"), ("Red", "green"))
    assert second.manifest.input.sizes == (Size(32, 32),)
    before, after = (trained.read_weights(each)["logits.weight"] for each in (first, second))
    assert after[0].allclose(before[1], atol=1e-6) and before[1].abs().max() > 1e-3 > after[1].abs().max()
    with pytest.raises(UserError, match="use `tracklane train classifier`, not ssd"):
        write_yolo("boxes", "boxes", [0])
        output_of(train, "ssd", "--from", "model", "--data", "boxes", "--out", "no")


@pytest.mark.usefixtures("no_export")
def test_resuming_is_exact_and_needs_the_same_pictures():
    data = write_classes("d", red=6, blue=6)
    changes = {"batch": 4, "checkpoint_seconds": 0}
    job = Job(
        "classifier",
        data,
        None,
        "test_resnet",
        from_scratch=True,
        size=Size(32, 32),
        epochs=1,
        changes=changes,
    )
    run_task(lambda: ClassifierTask(job), Path("whole"))
    with interrupted(steps=1):
        run_task(lambda: ClassifierTask(job), Path("resumed"))
    with pytest.raises(UserError, match="differs in its data"):
        run_task(
            lambda: ClassifierTask(job._replace(data=write_classes("e", red=6, blue=6))), Path("resumed")
        )
    run_task(lambda: ClassifierTask(job._replace(data=data.rename("moved"))), Path("resumed"))
    whole, resumed = (trained.read_weights(Bundle.open(Path(out))) for out in ("whole", "resumed"))
    assert all(whole[name].equal(resumed[name]) for name in whole)


def test_eval_counts_each_mistake():
    write_classes("d", red=3, blue=1)
    write_patch("d/blue/misfiled.png", "red")
    write_patch("d/Mauve/1.png", "blue")
    write_colour_classifier(Path("model"))
    scores = json.loads(output_of(evaluate, "model", "--data", "d", "--json"))
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((4 / 6, 0.5))
    assert [tuple(row.values()) for row in scores["classes"]] == [
        ("Mauve", 1, 0, None),
        ("blue", 2, 0.5, 0.5),
        ("red", 3, 1, 0.75),
    ]
    assert {tuple(row.values()) for row in scores["confusions"]} == {("blue", "red", 1), ("Mauve", "blue", 1)}
    assert "1  blue taken for red" in output_of(evaluate, "model", "--data", "d")


def test_an_untidy_folder_gives_its_pictures_and_says_what_is_left_out(caplog):
    for path in (
        "Red/10.PNG",
        "Red/2.png",
        "red /group 1/3.png",
        "ble\u0301/1.png",
        "loose.png",
        "Red/._2.png",
    ):
        write_patch(f"d/{path}", "red")
    for path in (".cache/1.png", "__MACOSX/Red/1.png", "Red/@eaDir/1.png"):
        write_patch(f"d/{path}", "blue")
    for path in ("Red/Thumbs.db", "Red/empty.jpg", "Red/phone.HEIC", "notes.txt", "nothing/.keep"):
        write(f"d/{path}", "")
    write("d/Red/cut.png", Path("d/Red/2.png").read_bytes()[:60])
    Path("d/Red/gone.png").symlink_to("nowhere.png")
    assert names(ClassFolders(Path("d")).read(None)) == ["bl\u00e9/1", "Red/2", "Red/10", "Red/3"]
    for warning in ("cannot be read are left out: 4", "no class folder are left out: 1", "'d/nothing'"):
        assert warning in caplog.text


@pytest.mark.parametrize(
    ("files", "training", "validation"),
    [
        ("Training/a/1 Training/b/2 valid/A/3 test/a/4", "a/1 b/2", "a/3"),
        ("train/a/1 train/b/2 test/unlabelled", "a/1 b/2", "a/1 b/2"),
        ("train/a/1 train/b/2 val/a/3 unsorted/4", "a/1 b/2", "a/3"),
        ("export/train/a/1 export/train/b/2 export/val/b/3", "a/1 b/2", "b/3"),
        ("d/a/1 d/b/2", "a/1 b/2", "a/1 b/2"),
        ("bus/north/1 train/north/2", "bus/1 train/2", "bus/1 train/2"),
    ],
)
def test_splits_are_recognised(files, training, validation):
    for file in files.split():
        write_patch(f"d/{file}.png", "red")
    data = read_classifier_data(Path("d"), None)
    assert (names(data.training), names(data.validation)) == (training.split(), validation.split())


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("1 2", "no class folders"),
        ("images/train/1 images/val/2", "no class folders"),
        ("helmet/group-1/1 helmet/group-2/2", "only one class, 'helmet'"),
        ("train/images/1 valid/images/2", "only one class, 'images'"),
        ("val/a/1 test/a/2", "no split 'train'"),
        ("a/1 caf\udce9/2", "is not text"),
    ],
)
def test_what_is_no_set_of_classes_is_refused(files, cause):
    for file in files.split():
        write_patch(f"d/{file}.png", "red")
    with pytest.raises(UserError, match=cause):
        read_classifier_data(Path("d"), None)


def test_validation_shares_no_neighbour_copy_or_track_with_training(caplog):
    write_classes("d", red=30, green=2)
    shutil.copy("d/red/2.png", "d/red/30.png")
    shutil.copy("d/red/20.png", "d/green/3.png")
    for number in range(40):
        write_patch(f"d/blue/gate_track{number // 3}_frame{number}.png", "blue")
    data = read_classifier_data(Path("d"), None)
    assert names(data.validation) == [*(f"blue/gate_track0_frame{n}" for n in range(3)), "red/1", "red/3"]
    assert len(data.training) == 37 + 3 + 27
    assert "'green' has too few" in caplog.text and "in two classes" in caplog.text


def test_rare_classes_are_repeated_and_the_input_has_the_crops_shape():
    common, rare = (ClassPicture(Path(), label, Size(200, 80), b"") for label in "ab")
    assert balanced([common] * 32 + [rare] * 2).count(rare) == 8
    assert default_size([common]) == (256, 96)


def test_augmentation_keeps_the_object_and_its_hue_and_leaves_the_original_alone():
    crop = np.full((40, 60, 3), 128, np.uint8)
    crop[8:32, 12:48] = COLOURS["red"]
    original, augment = crop.copy(), crop_augmenter(RECIPE.augmentation)
    torch.manual_seed(0)
    crops = np.stack([augment(crop, Size(64, 32)) for _ in range(50)]).astype(int)
    red_shares = (crops[..., 0] - crops[..., 1:].max(3) > 25).mean((1, 2))
    assert crops.shape == (50, 64, 32, 3) and (crop == original).all()
    assert 0.1 < red_shares.min() < 0.3 and red_shares.max() > 0.55


@pytest.mark.parametrize(("backbone", "freezes"), [("test_efficientnet", True), ("test_vit", False)])
def test_a_pretrained_backbone_is_loaded_at_any_size(backbone, freezes, monkeypatch):
    weights = timm.create_model(backbone).state_dict()
    safetensors.torch.save_file(weights, "weights.safetensors")
    monkeypatch.setattr(backbones, "hf_hub_download", lambda *_: "weights.safetensors")
    network = Classifier(ClassifierDesign(backbone=backbone, size=Size(96, 64)), 3, pretrained=True)
    network.freeze_early_layers()
    *_, (name, last) = parameters = list(network.backbone.body.named_parameters())
    assert last.equal(weights[name]) and last.requires_grad and parameters[0][1].requires_grad != freezes
    assert network(torch.zeros(2, 96, 64, 3, dtype=torch.uint8)).shape == (2, 3)
