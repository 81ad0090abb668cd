"""From labelled frames to a COCO data set, whose last stretch of time is held out."""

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

TRAIN_FILE, HELD_OUT_FILE = "train.json", "val.json"
MIN_TAUGHT, MIN_HELD_OUT = 30, 5
"""Boxes of a class."""
_HELD_OUT_SHARE = 0.15

Images = Sequence[LabelledImage]


def split_by_time(images: Images) -> tuple[Images, Images]:
    """By the frames that show objects, since footage may end in an empty stretch."""
    showing = np.cumsum([any(item.counts for item in image.annotations) for image in images])
    cut = int(np.searchsorted(showing, (1 - _HELD_OUT_SHARE) * showing.max(initial=0), side="right"))
    return images[:cut], images[cut:]


def teachable(taught: Images, held_out: Images, wanted: Sequence[str], live: bool) -> list[str]:
    """The classes with enough boxes. Refuses footage with none, or that lacks one that is `wanted`."""
    early, late = _count(taught), _count(held_out)
    enough = sorted(name for name in early if early[name] >= MIN_TAUGHT and late[name] >= MIN_HELD_OUT)
    lacking = [name for name in wanted or (early + late) if name not in enough]
    if enough and not (wanted and lacking):
        if lacking:
            log.warning("Too rare to learn, so the student will not report them: %s.", ", ".join(lacking))
        return enough
    found = ", ".join(f"{early[name]} and {late[name]} of {name!r}" for name in lacking[:5]) or "none"
    more = "Run it when the scene is busier" if live else "Give longer or busier footage"
    raise UserError(
        f"Too few objects in the {len(taught) + len(held_out)} frames that were labelled. A class needs "
        f"{MIN_TAUGHT} boxes to learn from and {MIN_HELD_OUT} in the last stretch, "
        f"and the teacher found {found}.\n"
        f"{more}, or more --minutes{', or fewer --classes' * bool(enough)}."
    )


def write(
    folder: Path, scratch: Path, taught: Images, held_out: Images, classes: Sequence[str], teacher: str
) -> None:
    """It is made in `scratch`, so that `folder` is whole or absent."""
    shutil.rmtree(scratch, ignore_errors=True)
    (scratch / "images").mkdir(parents=True)
    for file, images in ((TRAIN_FILE, taught), (HELD_OUT_FILE, held_out)):
        for image in images:
            shutil.copyfile(image.path, scratch / "images" / image.path.name)
        coco.write(scratch / file, images, classes, f"Model-labelled by {teacher}")
    scratch.rename(folder)


def _count(images: Images) -> Counter[str]:
    return Counter(item.label for image in images for item in image.annotations if item.counts)
