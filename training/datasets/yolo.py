"""YOLO text: for each image a file with a row for each object, in fractions of the picture's sides."""

import functools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tracklane.engines.errors import UserError
from tracklane.engines.importers.labels import MAX_LABEL_BYTES, labels_from_yaml, read_labels
from tracklane.training.datasets.files import (
    IMAGE_SUFFIXES,
    Folder,
    MissingSplit,
    Splits,
    read_rows,
    read_text,
)
from tracklane.training.datasets.images import Annotation, Box, LabelledImage, Tally

log = logging.getLogger(__name__)

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MAX_FRACTION = 2
"""Boxes stick out of their picture, but a larger number is pixels."""


class _Classes(NamedTuple):
    names: Sequence[str] | None
    """Else their numbers stand in."""
    keypoints: bool = False


def splits(folder: Folder) -> Splits:
    images, described = folder.files(*IMAGE_SUFFIXES), descriptions(folder)
    if not any(label.is_file() for image in images for label in _label_places(image)):
        return {}
    if len(described) > 1:
        raise UserError(
            f"{folder.path} has {described[0].name} and {described[1].name}. Give the one to read."
        )
    if described:
        return described_splits(described[0])
    classes = _Classes(_find_names(folder))
    groups = folder.by_split(images)
    if len(groups) == 1:  # Darknet keeps its splits as lists of images.
        lists = [file for file in folder.files(".txt") if re.fullmatch("(?i)train|val|valid|test", file.stem)]
        groups = {file.stem: _listed(file, [file.parent, folder.path]) for file in lists} or groups
    return {name: functools.partial(_read, files, classes) for name, files in groups.items()}


def descriptions(folder: Folder) -> list[Path]:
    return [file for file in folder.files(".yaml", ".yml") if _names_classes(file)]


def described_splits(file: Path) -> Splits:
    """Those of a data.yaml. Its `download` script is never run."""
    text = read_text(file, MAX_LABEL_BYTES)
    try:
        names = labels_from_yaml(text)
    except UserError as error:
        raise UserError(f"In {file}, {error}") from None
    loaded: Any = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    content = {key.lower(): value for key, value in loaded.items()} if isinstance(loaded, dict) else {}
    if str(content.get("nc", len(names))) != str(len(names)):
        raise UserError(f"{file} says nc: {content['nc']}, but has {len(names)} names.")
    bases = [file.parent / str(content.get("path", "")), file.parent]

    def read(entries: Any, tally: Tally) -> list[LabelledImage]:
        images = []
        for entry in entries if isinstance(entries, list) else [entries]:
            found = _locate(str(entry), bases, MissingSplit(f"{file} names {entry}, which is not there."))
            images += (
                Folder(found).files(*IMAGE_SUFFIXES)
                if found.is_dir()
                else _listed(found, [found.parent, *bases])
            )
        return _read(images, _Classes(names, "kpt_shape" in content), tally)

    wanted = [name for name in ("train", "val", "valid", "validation", "test") if content.get(name)]
    if not wanted:
        groups = (folder := Folder(file.parent)).by_split(folder.files(*IMAGE_SUFFIXES))
        return {name: functools.partial(_read, files, _Classes(names)) for name, files in groups.items()}
    return {name: functools.partial(read, content[name]) for name in wanted}


def _names_classes(file: Path) -> bool:
    return bool(re.search(r"(?im)(^|[\r{,])[ \t\"']*names[ \t\"']*:", read_text(file)))


def _find_names(folder: Folder) -> Sequence[str] | None:
    lists = [
        file
        for file in folder.files(".names", ".labels", ".txt")
        if file.suffix != ".txt" or file.name in _NAME_LISTS
    ]
    found = {read_labels(str(file)): file for file in lists}
    if len(found) > 1:
        raise UserError(f"{' and '.join(map(str, found.values()))} name different classes.")
    if found:
        return next(iter(found))
    inner = folder.path  # One split of a data set, or its images, has the names above it.
    while re.fullmatch("(?i)images|train|val|valid|test", inner.name):
        inner = inner.parent
        if len(above := list(filter(_names_classes, inner.glob("*.y*ml")))) == 1:
            return labels_from_yaml(read_text(above[0]))
    log.warning(
        "No data.yaml or classes.txt names the classes of %s, so their numbers stand in.", folder.path
    )
    return None


def _locate(entry: str, bases: Sequence[Path], refusal: UserError) -> Path:
    """Roboflow writes `../train` for `train`, and others write paths of the machine that they ran on."""
    given = Path(entry.replace("\\", "/"))
    parts = [part for part in given.parts if part != ".."]
    # A tail keeps the name of its split, or `valid/images` would be found in `images`.
    last = max(
        (n for n, part in enumerate(parts) if re.search("(?i)train|val|test", part)), default=len(parts) - 1
    )
    spellings = (Path(*parts), given, *(Path(*parts[start:]) for start in range(1, last + 1)))
    if found := next(filter(Path.exists, (base / each for each in spellings for base in bases)), None):
        return found
    raise refusal


def _listed(file: Path, bases: Sequence[Path]) -> list[Path]:
    return [
        _locate(row, bases, UserError(f"{file}, line {line}: there is no {row}."))
        for line, row in read_rows(file)
    ]


def _label_places(image: Path) -> Iterator[Path]:
    parts = list(image.with_suffix(".txt").parts)
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() in ("images", "jpegimages"):
            yield from (Path(*parts[:index], name, *parts[index + 1 :]) for name in ("labels", "Labels"))
            break
    yield from (image.with_suffix(".txt"), image.with_suffix(".TXT"))


def _read(images: Sequence[Path], classes: _Classes, tally: Tally) -> list[LabelledImage]:
    found = []
    for image in dict.fromkeys(images):
        file = next(filter(Path.is_file, _label_places(image)), None)
        tally["images without a label file, taken as empty"] += file is None
        found.append(tally.labelled(image, _annotations(file, classes) if file else (), None, fractions=True))
    return found


def _annotations(file: Path, classes: _Classes) -> Iterator[tuple[str, Annotation]]:
    rows = [(line, row, _fields(row)) for line, row in read_rows(file)]
    while (
        rows
        and not _NUMBER.fullmatch(rows[0][2][0])
        and sum(map(bool, map(_NUMBER.fullmatch, rows[0][2]))) < 4
    ):
        del rows[0]  # A title, or the columns' names.
    for line, row, fields in rows:
        place = f"{file}, line {line}"
        if not all(map(_NUMBER.fullmatch, fields)):
            raise UserError(f"{place}: {row[:60]!r} is not a class's number and a box.")
        number, *values = map(float, fields)
        if not number.is_integer() or not 0 <= number < (len(classes.names) if classes.names else math.inf):
            known = f", which go from 0 to {len(classes.names) - 1}" if classes.names else ""
            raise UserError(f"{place}: {fields[0]} is none of the classes{known}.")
        label = classes.names[int(number)] if classes.names else str(int(number))
        yield place, Annotation(label, _box(values[:4] if classes.keypoints else values, place))


def _fields(row: str) -> list[str]:
    """A comma is a decimal point where something else parts the numbers."""
    row = row.partition("#")[0].replace('"', "")
    parted = [field.strip(",") for field in re.split(r"[\s;|]+", row.strip(" ;")) if field.strip(",")]
    return (
        [field.replace(",", ".") for field in parted]
        if len(parted) > 4
        else re.findall(r"[^\s,;]+", row) or [""]
    )


def _box(values: list[float], place: str) -> Box:
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise UserError(f"{place}: {len(values)} numbers follow the class. A box has 4, and a polygon pairs.")
    if max(map(abs, values)) > _MAX_FRACTION:
        raise UserError(
            f"{place}: {max(values, key=abs):g} is not a fraction of the picture. Are these pixels?"
        )
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
