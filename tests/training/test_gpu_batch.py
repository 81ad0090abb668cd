"""The choice of a batch for a GPU. Its memory is faked by a network that fails beyond some batch."""

from pathlib import Path

import pytest
import torch

from tests.support.labelled import write_yolo
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.training.detectors import family_class
from tracklane.training.settings import Recipe
from tracklane.training.train.detection import DetectionTask
from tracklane.training.train.distributed import DistributedContext
from tracklane.training.train.gpu_batch import choose_batch
from tracklane.training.train.job import Job
from tracklane.training.train.run import fit_to_gpu

JOB = Job("yolov3", Path("d"), backbone="test_resnet", from_scratch=True, size=Size(64, 96))


@pytest.mark.parametrize(
    ("options", "examples", "room", "expected"),
    [
        ({}, 9999, 999, (48, 1, 8**0.5)),
        ({}, 9999, 30, (24, 1, 2)),
        ({}, 50, 999, (12, 1, 2**0.5)),
        ({"epochs": 1}, 5000, 999, (6, 1, 1)),
        ({}, 9999, 5, (3, 2, 1)),
        ({"paper": True}, 9999, 999, (6, 1, 1)),
        ({"paper": True}, 9999, 2, (2, 3, 1)),
        ({"changes": {"batch": 6}}, 9999, 0, (6, 1, 1)),
        ({"changes": {"rate": 1}}, 9999, 30, (24, 1, 1)),
    ],
)
def test_the_batch_suits_the_memory_the_data_and_the_user(options, examples, room, expected):
    recipe = choose_batch(
        JOB._replace(**options), Recipe(lr=1, batch=6), examples, 64, lambda size: size <= room
    )
    assert (recipe.batch, recipe.accumulation_steps, recipe.lr) == pytest.approx(expected)


def test_a_gpu_without_room_is_named():
    with pytest.raises(UserError, match="no room for even one"):
        choose_batch(JOB, Recipe(), 100, 16, lambda _: False)


def test_trials_find_the_limit_and_leave_the_network_as_it_was(monkeypatch):
    write_yolo("d", "d", range(40))
    task = DetectionTask(JOB)
    network, recipe = task.create_network({})
    before = {name: value.clone() for name, value in network.state_dict().items()}
    losses = family_class("yolov3").losses

    def limited(self, images, truths):
        if len(images) > 5:
            raise torch.OutOfMemoryError
        return losses(self, images, truths)

    monkeypatch.setattr(family_class("yolov3"), "losses", limited)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**20, 2**20))
    fitted = fit_to_gpu(task, network, recipe, "fp32", DistributedContext(0, 1, torch.device("cpu")))
    assert (recipe.batch, fitted.batch, fitted.augmentation) == (2, 4, recipe.augmentation)
    assert all(value.equal(before[name]) for name, value in network.state_dict().items())
    assert all(weights.grad is None for weights in network.parameters())
