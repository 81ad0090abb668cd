"""Reads labelled images from data sets in the Pascal VOC, COCO JSON and YOLO text formats."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.training.datasets import coco, voc, yolo
from tracklane.training.datasets.cleaning import LabelCleaner
from tracklane.training.datasets.files import Folder, MissingSplit, SplitReaders, split_pattern
from tracklane.training.datasets.images import LabelledImage, classes_in

log = logging.getLogger(__name__)

_MAX_SPLITS_LISTED = 8
"""An error message names no more splits than this."""


class Dataset:
    """A data set on disk: a folder, a COCO .json file or a YOLO data.yaml. Its format is recognised."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._splits = _find_splits(path.absolute())

    def choose(self, wanted: Sequence[str]) -> str | None:
        """Returns the data set's own name for the first of the `wanted` splits that it has, if any.

        For `val` that may be `valid`, or `annotations/instances_val2017.json`. Raises MissingSplit if several
        names fit.
        """
        for split in wanted:
            pattern = split_pattern(split)
            exact = [name for name in self._splits if re.fullmatch(pattern, name)]
            matching = exact or [name for name in self._splits if re.search(pattern, name)]
            if len(matching) > 1:
                listed = ", ".join(matching[:_MAX_SPLITS_LISTED])
                raise MissingSplit(f"{self._path} has no single split {split!r}. Give one of: {listed}.")
            if matching:
                return matching[0]
        return None

    def read(
        self, split: str | None, usual: Sequence[str] = ("val", "test"), may_be_empty: bool = False
    ) -> list[LabelledImage]:
        """Reads the labels of a split, and logs what had to be corrected in them.

        Without `split`, it reads the only split there is, or else the first of `usual` that there is. A split
        without any object is refused unless it `may_be_empty`.
        """
        names = list(self._splits)
        name: str | None
        if split:
            name = self.choose([split])
        elif len(names) == 1:
            name = names[0]
        else:
            name = self.choose(usual)
        if name is None:
            raise UserError(
                f"{self._path} has no split {split or usual[0]!r}. "
                f"Choose with --split among: {', '.join(names[:_MAX_SPLITS_LISTED])}."
            )
        cleaner = LabelCleaner()
        images = self._splits[name](cleaner)
        cleaner.log_summary(name, images)
        if not may_be_empty and not classes_in(images):
            raise UserError(f"{self._path} has no labelled objects in its split {name!r}.")
        return images


def _find_splits(path: Path) -> SplitReaders:
    """Recognises the format of the file or folder that the user gave."""
    if path.is_dir():
        return _find_splits_in(Folder(path))
    if path.suffix.lower() in (".yaml", ".yml"):
        return yolo.DataYaml(path).splits()
    if path.suffix.lower() in (".xml", ".txt"):
        raise UserError(f"{path} is one file of a data set. Give the data set's folder.")
    return coco.splits([path], path.parent)


def _find_splits_in(folder: Folder) -> SplitReaders:
    """Looks for labels of every format in a folder, and picks one."""
    data_yamls = yolo.find_data_yamls(folder.files(".yaml", ".yml"))
    by_format = {
        "COCO JSON": coco.splits(coco.find_files(folder), folder.path),
        "Pascal VOC": voc.splits(folder),
        "YOLO text": yolo.splits(folder, data_yamls),
    }
    present = [name for name, splits in by_format.items() if splits]
    if not present:
        raise UserError(
            f"{folder.path} holds no Pascal VOC, COCO JSON or YOLO text labels beside their images."
        )
    # Converters leave the originals in place, so a data.yaml wins. Without one YOLO comes last, since a
    # stray text file must not pass for the labels.
    chosen = "YOLO text" if data_yamls and "YOLO text" in present else present[0]
    if others := [name for name in present if name != chosen]:
        log.warning("%s has %s labels too. Reading its %s.", folder.path, " and ".join(others), chosen)
    return by_format[chosen]
