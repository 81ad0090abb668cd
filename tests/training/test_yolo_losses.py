"""The YOLO losses on cases worked out by hand, since there is no other implementation to compare with."""

from math import log

import pytest
import torch

from tracklane.training.detectors import yolov1, yolov2, yolov3
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.yolo_grid import YoloGrid


def truth(boxes, classes):
    return GroundTruth(torch.tensor(boxes).float(), torch.tensor(classes), torch.tensor([64.0, 64]))


def approx(losses):
    return pytest.approx({name: float(value) for name, value in losses.items()}, abs=1e-5)


def test_yolov1():
    """Both objects are in the top right cell, and the first wins. The second box overlaps it by a quarter."""
    outputs = torch.zeros(2, 2, 12)
    outputs[0, 1] = torch.tensor([0.1, 0.1, 0.1, 0.1, 0.4, 0.5, 0.5, 0.25, 1, 0.75, 0.2, 0.6])
    outputs[1, 0, 4] = 0.2
    iou = 4 * 16 / (4 * 64 + 16 * 16 - 4 * 16)
    assert approx(yolov1.image_losses(outputs, truth([[40, 8, 56, 24], [34, 2, 44, 12]], [1, 0]))) == {
        "box": 5 * (0.25**2 + 0.5**2),
        "object": (0.75 - iou) ** 2,
        "background": 0.5 * (0.4**2 + 0.2**2),
        "class": 0.2**2 + 0.4**2,
    }


def test_yolov1_takes_the_nearest_box_when_none_overlaps():
    outputs = torch.zeros(2, 2, 11)
    outputs[0, 0, 5:7] = 0.75
    assert float(yolov1.image_losses(outputs, truth([[26, 26, 30, 30]], [0]))["box"]) == pytest.approx(
        5 * (2 * 0.125**2 + 2 / 16)
    )


def test_zero_outputs_give_each_anchor_in_the_middle_of_its_cell():
    grid = YoloGrid([torch.zeros(1, 14, 2, 2)], [((10, 20), (30, 30))], [32])
    assert grid.boxes[0, 1:3].tolist() == [[1, 1, 31, 31], [43, 6, 53, 26]]


@pytest.mark.parametrize("pull_to_priors", [False, True])
def test_yolov2(pull_to_priors):
    """The top left cell's first anchor is positive. Its second overlaps by more than 0.6, and is ignored."""
    outputs = torch.zeros(1, 14, 2, 2)
    outputs[0, 2, 1, 1] = 2
    prior_loss = 0.01 * 2**2 if pull_to_priors else 0
    grid = YoloGrid([outputs], [((20, 20), (24, 22))], [32])
    losses = yolov2.image_losses(grid, 0, truth([[7, 6, 29, 26]], [1]), pull_to_priors, yolov2.squared_error)
    assert approx(losses) == {
        "box": ((2 / 32) ** 2 + log(22 / 20) ** 2 + prior_loss) / 2,
        "object": 5 * (0.5 - 19 / 23) ** 2 / 2,
        "background": 6 * 0.5**2 / 2,
        "class": log(2),
    }


def test_yolov3():
    """Two objects of two classes want one anchor on the coarse level, whose other three are background."""
    fine, coarse = torch.zeros(1, 7, 4, 4), torch.zeros(1, 7, 2, 2)
    coarse[0, :, 1, 0] = torch.tensor([log(3), 0, 0, 0.5, log(3), log(3), 0])
    grid = YoloGrid([fine, coarse], [((4, 4),), ((16, 32),)], [16, 32])
    losses = yolov3.image_losses(grid, 0, truth([[0, 30, 16, 62], [0, 32, 16, 64]], [0, 1]), ignore_iou=0.7)
    assert approx(losses) == {
        "box": (2 - 1 / 8) * (-0.25 * log(0.75) - 0.75 * log(0.25) + log(2) + 0.5**2 / 2),
        "object": -log(0.75),
        "background": (16 + 3) * log(2),
        "class": -log(0.75) + log(2),
    }
