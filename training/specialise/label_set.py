"""Turns the teacher's labelled frames into a COCO data set, whose last stretch of time is held out."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tracklane.engines.errors import UserError
from tracklane.training.datasets import coco
from tracklane.training.datasets.images import LabelledImage

log = logging.getLogger(__name__)

TRAIN_FILE = "train.json"
HELD_OUT_FILE = "val.json"
# The boxes that a class needs in each part.
MIN_TRAINING_BOXES = 30
MIN_HELD_OUT_BOXES = 5
_HELD_OUT_FRACTION = 0.15

Images = Sequence[LabelledImage]


def split_by_time(images: Images) -> tuple[Images, Images]:
    """Splits frames, in order of time, into those to train on and the last ones, to hold out.

    Only frames with objects count towards the fraction, since footage may end in an empty stretch.
    """
    with_objects = np.cumsum([any(item.counts for item in image.annotations) for image in images])
    for_training = (1 - _HELD_OUT_FRACTION) * with_objects.max(initial=0)
    cut = int(np.searchsorted(with_objects, for_training, side="right"))
    return images[:cut], images[cut:]


def learnable_classes(training: Images, held_out: Images, required: Sequence[str], live: bool) -> list[str]:
    """Returns the classes with enough boxes. Refuses footage with none, or without one that is `required`."""
    early, late = _count_boxes(training), _count_boxes(held_out)
    learnable = sorted(
        name for name in early if early[name] >= MIN_TRAINING_BOXES and late[name] >= MIN_HELD_OUT_BOXES
    )
    too_rare = [name for name in required or (early + late) if name not in learnable]
    if not learnable or (required and too_rare):
        found = ", ".join(f"{early[name]} and {late[name]} of {name!r}" for name in too_rare[:5]) or "none"
        more_footage = "Run it when the scene is busier" if live else "Give longer or busier footage"
        fewer_classes = ", or fewer --classes" if learnable else ""
        raise UserError(
            f"Too few objects in the {len(training) + len(held_out)} frames that were labelled. "
            f"A class needs {MIN_TRAINING_BOXES} boxes to learn from and {MIN_HELD_OUT_BOXES} in the last "
            f"stretch, and the teacher found {found}.\n"
            f"{more_footage}, or more --minutes{fewer_classes}."
        )
    if too_rare:
        log.warning("Too rare to learn, so the student will not report them: %s.", ", ".join(too_rare))
    return learnable


def write(
    folder: Path, scratch: Path, training: Images, held_out: Images, classes: Sequence[str], teacher_name: str
) -> None:
    """Writes the data set to `folder`. It is made in `scratch` and renamed, so it is whole or absent."""
    shutil.rmtree(scratch, ignore_errors=True)
    (scratch / "images").mkdir(parents=True)
    for file, images in ((TRAIN_FILE, training), (HELD_OUT_FILE, held_out)):
        for image in images:
            shutil.copyfile(image.path, scratch / "images" / image.path.name)
        coco.write(scratch / file, images, classes, f"Model-labelled by {teacher_name}")
    scratch.rename(folder)


def _count_boxes(images: Images) -> Counter[str]:
    return Counter(item.label for image in images for item in image.annotations if item.counts)
