"""Decides which of a classifier's pictures are trained on, and which validate the result."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.training.datasets.class_folders import ClassFolders, ClassPicture
from tracklane.training.train.splits import MAX_CLASSES

log = logging.getLogger(__name__)

MAX_VALIDATION_PER_CLASS = 100
_FEW_PICTURES = 10
_EXPORTED_NAME = re.compile(r"(.*_track\d+)_frame\d+")


class ClassifierData(NamedTuple):
    """The pictures of one training. None comes from the test split, unless the user names it."""

    training: list[ClassPicture]
    validation: list[ClassPicture]


def read_classifier_data(data: Path, split: str | None) -> ClassifierData:
    """Reads the class folders at `data`. `split` names the one to train on, by default `train`."""
    folders = ClassFolders(data)
    training = folders.read(split, ("train",))
    _check_classes(data, training)
    validation = _unseen(_read_validation(folders), training)
    if not validation:
        training, validation = _hold_out(training)
    by_class = _by_class(validation).values()
    strides = [-(-len(pictures) // MAX_VALIDATION_PER_CLASS) for pictures in by_class]
    spread = (pictures[::stride] for pictures, stride in zip(by_class, strides, strict=True))
    return ClassifierData(training, [picture for pictures in spread for picture in pictures])


def _check_classes(data: Path, pictures: list[ClassPicture]) -> None:
    counts = Counter(picture.label for picture in pictures)
    if len(counts) < 2:
        raise UserError(
            f"{data} has pictures of only one class, {pictures[0].label!r}. A classifier needs a folder for "
            "each of two classes or more, such as helmet and no-helmet."
        )
    if len(counts) > MAX_CLASSES:
        raise UserError(f"{data} has {len(counts)} classes, and at most {MAX_CLASSES} can be trained.")
    label, fewest = counts.most_common()[-1]
    if fewest < _FEW_PICTURES:
        log.warning("The class %r has too few pictures to be learned well: %d.", label, fewest)
    first_copies: dict[bytes, ClassPicture] = {}
    for picture in pictures:
        if (first := first_copies.setdefault(picture.digest, picture)).label != picture.label:
            log.warning("One picture is in two classes: %r and %r.", str(first.path), str(picture.path))
            return


def _read_validation(folders: ClassFolders) -> list[ClassPicture]:
    try:
        return folders.read("val") if folders.choose(["val"]) else []
    except UserError as error:
        log.warning("No validation split is used. %s", error)
        return []


def _hold_out(pictures: list[ClassPicture]) -> ClassifierData:
    """Sets the first tenth of each class aside. If that is none, all pictures serve both purposes.

    Neighbours by name often show one object a moment apart, so a random tenth would flatter the model.
    """
    training, held_out = [], []
    for own in _by_class(pictures).values():
        count = min(len(own) // 10, MAX_VALIDATION_PER_CLASS)
        while count and _object_name(own[count]) == _object_name(own[count - 1]):
            count -= 1
        held_out += own[:count]
        training += own[count:]
    if validation := _unseen(held_out, training):
        log.info(
            "%d pictures, the first of each class, are kept aside to check the model on.", len(validation)
        )
        return ClassifierData(training, validation)
    log.warning("No pictures can be kept aside, so the scores will be those of the training pictures.")
    return ClassifierData(pictures, pictures)


def _object_name(picture: ClassPicture) -> str:
    """Returns what the pictures of one track have in common, if `tracklane crops` named them."""
    return match[1] if (match := _EXPORTED_NAME.fullmatch(picture.path.stem)) else str(picture.path)


def _unseen(pictures: list[ClassPicture], training: list[ClassPicture]) -> list[ClassPicture]:
    """Returns the pictures that are no copies of training pictures."""
    seen = {picture.digest for picture in training}
    return [picture for picture in pictures if picture.digest not in seen]


def _by_class(pictures: list[ClassPicture]) -> dict[str, list[ClassPicture]]:
    groups = defaultdict[str, list[ClassPicture]](list)
    for picture in pictures:
        groups[picture.label].append(picture)
    return groups
