"""Labelled images, read from the formats that people have them in."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.training.datasets import coco, voc, yolo
from tracklane.training.datasets.files import Folder, MissingSplit, Splits, split_pattern
from tracklane.training.datasets.images import LabelledImage, Tally, classes_in

log = logging.getLogger(__name__)


class Dataset:
    """Pascal VOC, COCO JSON or YOLO text, recognised from the path."""

    def __init__(self, path: Path) -> None:
        self._path, self._splits = path, _find_splits(path.absolute())

    def choose(self, wanted: Sequence[str]) -> str | None:
        """The name of the first of these splits that it has."""
        for split in wanted:
            pattern = split_pattern(split)
            exact = [name for name in self._splits if re.fullmatch(pattern, name)]
            if fitting := exact or [name for name in self._splits if re.search(pattern, name)]:
                if len(fitting) > 1:
                    raise MissingSplit(
                        f"{self._path} has no single split {split!r}. Give one of: {', '.join(fitting[:8])}."
                    )
                return fitting[0]
        return None

    def read(
        self, split: str | None, usual: Sequence[str] = ("val", "test"), may_be_empty: bool = False
    ) -> list[LabelledImage]:
        """Without `split`: the only one, else the first of the `usual`. Logs what had to be mended."""
        names = list(self._splits)
        name = names[0] if len(names) == 1 and not split else self.choose([split] if split else usual)
        if name is None:
            raise UserError(
                f"{self._path} has no split {split or usual[0]!r}. "
                f"Choose with --split among: {', '.join(names[:8])}."
            )
        tally = Tally()
        images = self._splits[name](tally)
        tally.report(name, images)
        if not may_be_empty and not classes_in(images):
            raise UserError(f"{self._path} has no labelled objects in its split {name!r}.")
        return images


def _find_splits(path: Path) -> Splits:
    if not path.is_dir():
        if path.suffix.lower() in (".yaml", ".yml"):
            return yolo.described_splits(path)
        if path.suffix.lower() in (".xml", ".txt"):
            raise UserError(f"{path} is one file of a data set. Give the data set's folder.")
        return coco.splits([path], path.parent)
    folder = Folder(path)
    found = {
        "COCO JSON": coco.splits(coco.files_in(folder), path),
        "Pascal VOC": voc.splits(folder),
        "YOLO text": yolo.splits(folder),
    }
    if not any(found.values()):
        raise UserError(f"{path} holds no Pascal VOC, COCO JSON or YOLO text labels beside their images.")
    # Converters leave the originals in place. A stray text file must not pass for the labels.
    order = ["YOLO text", *found] if yolo.descriptions(folder) else found
    name = next(name for name in order if found[name])
    if others := [other for other in found if found[other] and other != name]:
        log.warning("%s has %s labels too. Reading its %s.", path, " and ".join(others), name)
    return found[name]
