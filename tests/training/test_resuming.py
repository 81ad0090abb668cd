"""No failure costs a training its checkpoint, and going on from one needs no download."""

import time
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from tests.support.labelled import write, write_yolo
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training import trained
from tracklane.training.parts import backbones
from tracklane.training.specialise.run import Course, specialise
from tracklane.training.train import report
from tracklane.training.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from tracklane.training.train.job import Job
from tracklane.training.train.loop import Loop
from tracklane.training.train.run import train

CHANGES = {"checkpoint_seconds": 0, "backbone": "test_resnet"}
JOB = Job("ssd", Path("d"), size=Size(96, 160), epochs=3, precision="fp32", changes=CHANGES)


@pytest.fixture(autouse=True)
def _pretrained_weights(monkeypatch):
    """A file of our own stands for the download. Exports and plots take longer than these trainings."""
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    monkeypatch.setattr(
        backbones, "hf_hub_download", lambda *_: str(Path("weights.safetensors").resolve(True))
    )
    monkeypatch.setattr(trained, "write_graph", lambda *_: None)
    for plot in ("plot_losses", "plot_curves"):
        monkeypatch.setattr(report, plot, lambda *_: None)


@pytest.fixture
def _data():
    write_yolo("d/train/images", "d/train/labels", range(0, 50, 10))
    write_yolo("d/valid/images", "d/valid/labels", (2,))
    write("d/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [blue, red]")


def interrupt(work, steps):
    """Stops `work` once it has saved a checkpoint of so many steps."""
    save = Checkpoint.save

    def save_and_stop(self, *state):
        save(self, *state)
        if self.record.steps == steps:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        work()


@pytest.mark.usefixtures("_data")
def test_train_goes_on_exactly_without_its_backbones_download():
    pretrained = safetensors.torch.load(Path("weights.safetensors").read_bytes())
    train(JOB, Path("whole"))
    interrupt(lambda: train(JOB, Path("resumed")), steps=1)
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
    interrupt(lambda: train(JOB, Path("out")), steps=1)
    good, step = Path("out", CHECKPOINT_FILE).read_bytes(), Loop._step

    def step_too_far(self, network, *arguments):
        losses = step(self, network, *arguments)
        [*network.parameters()][-1].data.fill_(torch.nan)
        return losses

    monkeypatch.setattr(Loop, "_step", step_too_far)
    with pytest.raises(UserError, match="diverged"):
        train(JOB, Path("out"))
    assert Path("out", CHECKPOINT_FILE).read_bytes() == good


def test_specialise_keeps_its_checkpoint_through_every_obstacle(patch_model, clip, caplog):
    course = Course(str(clip), patch_model, Path("out"), (), 5, JOB.size, CHANGES, "openvino", None)
    checkpoint = Path("out/.work/student", CHECKPOINT_FILE)

    def run(course=course):
        specialise(course, time.monotonic(), print)

    interrupt(run, steps=1)
    saved = checkpoint.read_bytes()
    with pytest.raises(UserError, match="--size or --set have changed"):
        run(course._replace(size=None))
    Path("out/labels").rename("away")
    with pytest.raises(UserError, match="labels are gone"):
        run()
    assert checkpoint.read_bytes() == saved

    Path("away").rename("out/labels")
    Path("weights.safetensors").unlink()
    with caplog.at_level("INFO"):
        interrupt(run, steps=2)
    assert "Going on from step 1" in caplog.text and "random" not in caplog.text
