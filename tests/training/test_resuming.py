"""Checkpoints: no failure loses one, resuming needs no download, and stored formats keep opening."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from tests.support.labelled import write, write_yolo
from tests.support.trainings import interrupted, skip_export_and_plots, step_clock
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training import trained
from tracklane.training.parts import backbones
from tracklane.training.specialise.run import DistillConfig, specialise
from tracklane.training.train.checkpoint import CHECKPOINT_FILE
from tracklane.training.train.job import Job
from tracklane.training.train.loop import Trainer
from tracklane.training.train.run import train

CHANGES = {"checkpoint_seconds": 0, "backbone": "test_resnet"}
JOB = Job("ssd", Path("d"), size=Size(96, 160), epochs=3, precision="fp32", changes=CHANGES)


@pytest.fixture(autouse=True)
def _pretrained_weights(monkeypatch):
    """A file of our own stands for the download."""
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    monkeypatch.setattr(
        backbones, "hf_hub_download", lambda *_: str(Path("weights.safetensors").resolve(True))
    )
    skip_export_and_plots(monkeypatch)


@pytest.fixture
def _data():
    write_yolo("d/train/images", "d/train/labels", range(0, 50, 10))
    write_yolo("d/valid/images", "d/valid/labels", (2,))
    write("d/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [blue, red]")


def write_checkpoint(path, record, tensors):
    path.parent.mkdir()
    text = torch.tensor(list(json.dumps(record).encode()), dtype=torch.uint8)
    safetensors.torch.save_file({**tensors, "record/": text}, path)


@pytest.mark.usefixtures("_data")
def test_train_goes_on_exactly_without_its_backbones_download():
    pretrained = safetensors.torch.load(Path("weights.safetensors").read_bytes())
    train(JOB, Path("whole"))
    with interrupted(steps=1):
        train(JOB, Path("resumed"))
    Path("weights.safetensors").unlink()
    train(JOB, Path("resumed"))

    whole, resumed = (
        safetensors.torch.load_file(Path(out, trained.WEIGHTS_FILE)) for out in ("whole", "resumed")
    )
    assert all(whole[name].equal(resumed[name]) for name in whole)
    frozen = next(weights for name, weights in resumed.items() if name.endswith("model.conv1.0.weight"))
    assert frozen.equal(pretrained["conv1.0.weight"])


@pytest.mark.usefixtures("_data")
def test_weights_that_diverged_do_not_replace_a_good_checkpoint(monkeypatch):
    with interrupted(steps=1):
        train(JOB, Path("out"))
    good, step = Path("out", CHECKPOINT_FILE).read_bytes(), Trainer._step

    def step_too_far(self, network, *arguments):
        losses = step(self, network, *arguments)
        [*network.parameters()][-1].data.fill_(torch.nan)
        return losses

    monkeypatch.setattr(Trainer, "_step", step_too_far)
    with pytest.raises(UserError, match="diverged"):
        train(JOB, Path("out"))
    assert Path("out", CHECKPOINT_FILE).read_bytes() == good


def test_specialise_keeps_its_checkpoint_through_every_obstacle(patch_model, clip, caplog):
    config = DistillConfig(str(clip), patch_model, Path("out"), minutes=5, size=JOB.size, changes=CHANGES)
    checkpoint = Path("out/.work/student", CHECKPOINT_FILE)

    def run(config=config):
        with step_clock(1) as clock:
            specialise(config, 0, print, clock)

    with interrupted(steps=1):
        run()
    saved = checkpoint.read_bytes()
    with pytest.raises(UserError, match="--size or --set have changed"):
        run(config._replace(size=None))
    Path("out/labels").rename("away")
    with pytest.raises(UserError, match="labels are gone"):
        run()
    assert checkpoint.read_bytes() == saved

    Path("away").rename("out/labels")
    Path("weights.safetensors").unlink()
    with caplog.at_level("INFO"), interrupted(steps=2):
        run()
    assert "Going on from step 1" in caplog.text and "random" not in caplog.text


def test_format_1_of_a_checkpoint():
    """The sample has a real checkpoint's record, and the names and shapes of its tensors."""
    sample = json.loads(Path(__file__).with_name("checkpoint_format_1.json").read_text())
    record = sample["record"]
    tensors = {f"network/{name}": torch.full(shape, 0.01) for name, shape in sample["network"].items()}
    for index, shape in enumerate(sample["optimiser"]):
        tensors |= {f"{index}/{name}": torch.ones(shape) for name in ("exp_avg", "exp_avg_sq")}
        tensors[f"{index}/step"] = torch.tensor(3.0)
    path = Path("out", CHECKPOINT_FILE)
    write_checkpoint(path, record, tensors)
    write_yolo("d/train/images", "d/train/labels", range(0, 50, 5))
    write("d/data.yaml", "train: ../train/images\nnames: [blue, red]")
    options = {name: value for name, value in record["job"].items() if name != "processes"}

    with interrupted(steps=4):
        train(Job(**options | {"data": Path("d"), "size": Size(*options["size"])}), Path("out"))

    saved = safetensors.torch.load_file(path)
    resumed = json.loads(saved.pop("record/").numpy().tobytes())
    assert resumed.keys() == record.keys() and resumed["settings"] == record["settings"]
    assert resumed["losses"]["box"][:3] == record["losses"]["box"]
    assert saved.keys() == tensors.keys() and saved["0/step"] == 4
    # One step moves a weight by no more than the learning rate.
    assert (saved["network/logits.weight"] - 0.01).abs().max() < 0.003


@pytest.mark.usefixtures("_data")
def test_a_later_releases_checkpoint_is_not_taken_for_a_damaged_one():
    write_checkpoint(Path("out", CHECKPOINT_FILE), {"format": 2, "steps": "many"}, {})
    with pytest.raises(UserError, match="format 2, from a later release"):
        train(JOB, Path("out"))
