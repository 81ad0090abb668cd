"""Parses one YOLO label file. A row is a class number, then a box or polygon in fractions of the image."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.training.datasets.cleaning import RawAnnotation
from tracklane.training.datasets.files import read_rows
from tracklane.training.datasets.images import Annotation, Box

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_MAX_FRACTION = 2
"""The limit on a coordinate. Boxes do stick out of their image, but a larger number must be pixels."""


class RowFormat(NamedTuple):
    """What a data set says about the rows of its label files."""

    class_names: Sequence[str] | None
    """The name for each class number. With None, the numbers stand in."""
    keypoints: bool = False
    """Whether a box is followed by keypoints, which could otherwise not be told from a polygon."""


class _Row(NamedTuple):
    """One line of a label file: its line number, its text, and the fields that it splits into."""

    line: int
    text: str
    fields: list[str]


def read_annotations(file: Path, row_format: RowFormat) -> Iterator[RawAnnotation]:
    """Yields the objects of a label file, with their boxes as corners in fractions of the image."""
    rows = [_Row(line, text, _split_fields(text)) for line, text in read_rows(file)]
    for line, text, fields in itertools.dropwhile(_is_heading, rows):
        location = f"{file}, line {line}"
        if not all(map(_NUMBER.fullmatch, fields)):
            raise UserError(f"{location}: {text[:60]!r} is not a class's number and a box.")
        label = _class_name(fields[0], row_format.class_names, location)
        values = [float(field) for field in fields[1:]]
        yield location, Annotation(label, _box(values[:4] if row_format.keypoints else values, location))


def _split_fields(row: str) -> list[str]:
    """Splits a row into at least one field. A comma is a decimal point if something else separates them."""
    row = row.partition("#")[0].replace('"', "")
    fields = [field.strip(",") for field in re.split(r"[\s;|]+", row.strip(" ;")) if field.strip(",")]
    if len(fields) > 4:
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s,;]+", row) or [""]


def _is_heading(row: _Row) -> bool:
    """Recognises a title or the columns' names: a row that starts with a word, and has no box in it."""
    if _NUMBER.fullmatch(row.fields[0]):
        return False
    return len([field for field in row.fields if _NUMBER.fullmatch(field)]) < 4


def _class_name(field: str, class_names: Sequence[str] | None, location: str) -> str:
    number = float(field)
    is_index = number.is_integer() and number >= 0
    if not class_names:
        if not is_index:
            raise UserError(f"{location}: {field} is none of the classes.")
        return str(int(number))
    if not is_index or number >= len(class_names):
        raise UserError(
            f"{location}: {field} is none of the classes, which go from 0 to {len(class_names) - 1}."
        )
    return class_names[int(number)]


def _box(values: list[float], location: str) -> Box:
    """Returns the corners of a centre with a width and height, or of the box around a polygon."""
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if len(values) != 4 and not is_polygon:
        raise UserError(
            f"{location}: {len(values)} numbers follow the class. A box has 4, and a polygon pairs."
        )
    largest = max(values, key=abs)
    if abs(largest) > _MAX_FRACTION:
        raise UserError(f"{location}: {largest:g} is not a fraction of the picture. Are these pixels?")
    if is_polygon:
        xs, ys = values[::2], values[1::2]
        return min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
