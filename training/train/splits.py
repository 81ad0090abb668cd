"""Decides which of a data set's images are trained on, and which validate the result."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracklane.engines.errors import UserError
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.files import MissingSplit
from tracklane.training.datasets.images import LabelledImage, classes_in

log = logging.getLogger(__name__)

MAX_CLASSES = 2000
MAX_VALIDATION_IMAGES = 300
_MIN_HELD_OUT = 3


class TrainingData(NamedTuple):
    """The images of one training. None comes from the test split, unless the user names it."""

    training: list[LabelledImage]
    validation: list[LabelledImage]
    """They set the thresholds and give the scores and plots. They are shuffled, and the first has objects."""


def read_training_data(data: Path, split: str | None) -> TrainingData:
    """Reads the data set at `data`. `split` names the one to train on, by default `train` or `trainval`."""
    dataset = Dataset(data)
    training = dataset.read(split, ("train", "trainval"))
    if (count := len(classes_in(training))) > MAX_CLASSES:
        raise UserError(f"{data} has {count} classes, and at most {MAX_CLASSES} can be trained.")
    return prepare_splits(training, _read_validation(dataset))


def prepare_splits(training: list[LabelledImage], validation: Sequence[LabelledImage]) -> TrainingData:
    """Returns the training and validation sets, without the validation images that are also trained on.

    If that leaves no validation object, some training images are held out for validation instead.
    """
    trained_paths = {image.path for image in training}
    unseen = shuffled([image for image in validation if image.path not in trained_paths])
    if not classes_in(unseen):
        training, unseen = _hold_out(training)
    first_with_objects = next(index for index, image in enumerate(unseen) if classes_in([image]))
    unseen.insert(0, unseen.pop(first_with_objects))
    return TrainingData(training, unseen)


def shuffled(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Returns the images in a random order that is the same on every run."""
    return [images[index] for index in np.random.default_rng(0).permutation(len(images))]


def _read_validation(dataset: Dataset) -> list[LabelledImage]:
    try:
        return dataset.read("val", may_be_empty=True) if dataset.choose(["val"]) else []
    except MissingSplit as error:
        log.warning("No validation split is used. %s", error)
        return []


def _hold_out(images: list[LabelledImage]) -> TrainingData:
    """Sets a tenth of the images aside for validation. If that cannot be done, all serve both purposes."""
    mixed = shuffled(images)
    count = min(len(images) // 10, MAX_VALIDATION_IMAGES)
    held_out, rest = mixed[:count], mixed[count:]
    if count >= _MIN_HELD_OUT and classes_in(held_out) and classes_in(rest) == classes_in(images):
        log.info("%d images are kept aside to check the model on.", count)
        return TrainingData(rest, held_out)
    log.warning("No images can be kept aside, so the scores will be those of the training images.")
    return TrainingData(images, mixed)
