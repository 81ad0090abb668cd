"""Finds the splits, images and class names of a YOLO text data set. `yolo_rows` parses its label files."""

import functools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from tracklane.engines.errors import UserError
from tracklane.engines.importers.labels import MAX_LABEL_BYTES, labels_from_yaml, read_labels
from tracklane.training.datasets.cleaning import LabelCleaner
from tracklane.training.datasets.files import (
    IMAGE_SUFFIXES,
    Folder,
    MissingSplit,
    SplitReaders,
    check_size,
    read_rows,
    read_text,
)
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.datasets.yolo_rows import RowFormat, read_annotations

log = logging.getLogger(__name__)

_CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "_darknet.labels")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NAMES_KEY = re.compile(r"(?im)(^|[\r{,])[ \t\"']*names[ \t\"']*:")


class DataYaml:
    """A YAML file that may name a data set's classes and splits, as Ultralytics' data.yaml does.

    The file is read once, and parsed only when it is used. Its `download` script is never run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)

    def names_classes(self) -> bool:
        """Returns whether the file has a `names` key, without parsing it: other YAML may be invalid."""
        return _NAMES_KEY.search(self._text) is not None

    def row_format(self) -> RowFormat:
        """Returns what the file says about the rows of the label files."""
        row_format, _ = self._parse()
        return row_format

    def splits(self) -> SplitReaders:
        """Returns the splits that the file lists. If it lists none, they are the folders beside it."""
        row_format, settings = self._parse()
        listed = {name: settings[name] for name in _SPLIT_KEYS if settings.get(name)}
        if not listed:
            folder = Folder(self.path.parent)
            return _readers(folder.group_by_split(folder.files(*IMAGE_SUFFIXES)), row_format)
        bases = [self.path.parent / str(settings.get("path", "")), self.path.parent]

        def read(entries: Any, cleaner: LabelCleaner) -> list[LabelledImage]:
            if not isinstance(entries, list):
                entries = [entries]
            images = [image for entry in entries for image in self._images_of(str(entry), bases)]
            return _read_split(images, row_format, cleaner)

        return {name: functools.partial(read, entries) for name, entries in listed.items()}

    def _parse(self) -> tuple[RowFormat, dict[str, Any]]:
        """Returns the format of the rows, and all of the file's settings with their keys in lower case."""
        check_size(self.path, MAX_LABEL_BYTES)
        try:
            names = labels_from_yaml(self._text)
        except UserError as error:
            raise UserError(f"In {self.path}, {error}") from None
        loaded: Any = yaml.load(self._text.expandtabs(2), yaml.BaseLoader)
        settings = {key.lower(): value for key, value in loaded.items()} if isinstance(loaded, dict) else {}
        if str(settings.get("nc", len(names))) != str(len(names)):
            raise UserError(f"{self.path} says nc: {settings['nc']}, but has {len(names)} names.")
        return RowFormat(names, keypoints="kpt_shape" in settings), settings

    def _images_of(self, entry: str, bases: Sequence[Path]) -> list[Path]:
        """Returns the images of one entry of a split, which names a folder or a list of images."""
        path = _locate(entry, bases)
        if path is None:
            raise MissingSplit(f"{self.path} names {entry}, which is not there.")
        if path.is_dir():
            return Folder(path).files(*IMAGE_SUFFIXES)
        return _listed_images(path, [path.parent, *bases])


def find_data_yamls(files: Iterable[Path]) -> list[DataYaml]:
    """Reads YAML files, and returns those that name classes."""
    return [file for file in map(DataYaml, files) if file.names_classes()]


def splits(folder: Folder, data_yamls: Sequence[DataYaml]) -> SplitReaders:
    """Returns the splits of the YOLO labels in a folder. There are none if no image has a label file."""
    images = folder.files(*IMAGE_SUFFIXES)
    if not any(map(_find_label_file, images)):
        return {}
    if len(data_yamls) > 1:
        first, second, *_ = data_yamls
        raise UserError(f"{folder.path} has {first.path.name} and {second.path.name}. Give the one to read.")
    if data_yamls:
        return data_yamls[0].splits()
    row_format = _find_row_format(folder)
    groups = folder.group_by_split(images)
    if len(groups) == 1:  # Darknet keeps its splits as lists of images.
        lists = [file for file in folder.files(".txt") if re.fullmatch("(?i)train|val|valid|test", file.stem)]
        if lists:
            groups = {file.stem: _listed_images(file, [file.parent, folder.path]) for file in lists}
    return _readers(groups, row_format)


def _readers(images_by_split: dict[str, list[Path]], row_format: RowFormat) -> SplitReaders:
    return {
        name: functools.partial(_read_split, images, row_format) for name, images in images_by_split.items()
    }


def _find_row_format(folder: Folder) -> RowFormat:
    """Finds the class names for a folder without a data.yaml: in a list of its own, or a data.yaml above."""
    class_lists = [
        file
        for file in folder.files(".names", ".labels", ".txt")
        if file.suffix != ".txt" or file.name in _CLASS_LIST_NAMES
    ]
    files_by_names = {read_labels(str(file)): file for file in class_lists}
    if len(files_by_names) > 1:
        raise UserError(f"{' and '.join(map(str, files_by_names.values()))} name different classes.")
    if files_by_names:
        return RowFormat(next(iter(files_by_names)))
    path = folder.path  # One split of a data set, or its images, has the names above it.
    while re.fullmatch("(?i)images|train|val|valid|test", path.name):
        path = path.parent
        data_yamls = find_data_yamls(path.glob("*.y*ml"))
        if len(data_yamls) == 1:
            return data_yamls[0].row_format()
    log.warning(
        "No data.yaml or classes.txt names the classes of %s, so their numbers stand in.", folder.path
    )
    return RowFormat(class_names=None)


def _locate(entry: str, bases: Sequence[Path]) -> Path | None:
    """Resolves a path written in a data set to an existing file or folder under one of `bases`, or None.

    Roboflow writes `../train` for `train`, and other tools write paths of the machine that they ran on, so
    the path is also tried without `..` and without its leading folders.
    """
    given = Path(entry.replace("\\", "/"))
    parts = [part for part in given.parts if part != ".."]
    # A tail keeps the name of its split, or `valid/images` would be found in `images`.
    split_positions = [n for n, part in enumerate(parts) if re.search("(?i)train|val|test", part)]
    last_start = max(split_positions, default=len(parts) - 1)
    tails = [Path(*parts[start:]) for start in range(1, last_start + 1)]
    candidates = (base / spelling for spelling in (Path(*parts), given, *tails) for base in bases)
    return next(filter(Path.exists, candidates), None)


def _listed_images(file: Path, bases: Sequence[Path]) -> list[Path]:
    """Returns the images that a text file lists, one on each line."""
    images = []
    for line, row in read_rows(file):
        image = _locate(row, bases)
        if image is None:
            raise UserError(f"{file}, line {line}: there is no {row}.")
        images.append(image)
    return images


def _find_label_file(image: Path) -> Path | None:
    return next(filter(Path.is_file, _possible_label_files(image)), None)


def _possible_label_files(image: Path) -> Iterator[Path]:
    """Yields where an image's labels may be: under `labels` in place of the last `images`, then beside it."""
    parts = image.with_suffix(".txt").parts
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() in ("images", "jpegimages"):
            for name in ("labels", "Labels"):
                yield Path(*parts[:index], name, *parts[index + 1 :])
            break
    yield image.with_suffix(".txt")
    yield image.with_suffix(".TXT")


def _read_split(images: Sequence[Path], row_format: RowFormat, cleaner: LabelCleaner) -> list[LabelledImage]:
    labelled = []
    for image in dict.fromkeys(images):
        file = _find_label_file(image)
        if file is None:
            cleaner.missing_label_files += 1
        annotations = read_annotations(file, row_format) if file else ()
        labelled.append(cleaner.clean(image, annotations, normalised=True))
    return labelled
