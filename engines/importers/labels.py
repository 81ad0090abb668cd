"""Reads class names as people keep them: typed as a list, one a line, or in a YAML or JSON file."""

import csv
import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from tracklane.engines.errors import UserError
from tracklane.engines.text import decode_text

MAX_LABEL_BYTES = 2**20
_YAML_SUFFIXES = {".json", ".yaml", ".yml"}
_FILE_SUFFIXES = {".csv", ".labels", ".names", ".tsv", ".txt", *_YAML_SUFFIXES}
_MAX_PATH_BYTES = 4095
_MAX_FILE_NAME_BYTES = 255
_NUMBERED = re.compile(r"(\d{1,9})(?:\.0)?[\s:]+(.+)")


def read_labels(given: str, count: int | None = None) -> tuple[str, ...]:
    """Returns the class names in the file `given`, or else in `given` itself, with commas between them.

    `count` is the number of classes, if that is known.
    """
    path = Path(given).expanduser()
    if not _is_file_name(path):
        return labels_from_text(given)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LABEL_BYTES + 1)
        if len(data) > MAX_LABEL_BYTES:
            raise UserError(f"it is larger than {MAX_LABEL_BYTES // 2**20} MB.")
        text = decode_text(data)
        return (
            labels_from_yaml(text) if path.suffix.lower() in _YAML_SUFFIXES else labels_from_text(text, count)
        )
    except UnicodeError:
        cause = "it is not UTF-8 text."
    except OSError as error:
        cause = str(error.strerror)
    except (UserError, csv.Error) as error:
        cause = str(error)
    raise UserError(f"Cannot read the labels in {given}: {cause}")


def two_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the labels for a low and for a high score of a classifier that has a single output."""
    if len(labels) > 2:
        raise UserError(f"it has a single output, which takes one label or two, but {len(labels)} are given.")
    if len(labels) == 1:
        return f"not {labels[0]}", labels[0]
    return labels or ("no", "yes")


def _is_file_name(path: Path) -> bool:
    """Returns whether the user means a file. A list of names may be too long even to look for."""
    if len(bytes(path)) > _MAX_PATH_BYTES:
        return False
    if path.suffix.lower() in _FILE_SUFFIXES:
        return True
    return all(len(part) <= _MAX_FILE_NAME_BYTES for part in bytes(path).split(b"/")) and path.exists()


def labels_from_yaml(text: str) -> tuple[str, ...]:
    """Parses class names: a list or a mapping from or to numbers, by itself or under `names`.

    JSON and Python literals are YAML too.
    """
    try:
        # With this loader every value stays text: a class may be called `no`.
        names: Any = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise UserError("the class names are not valid YAML or JSON.") from None
    if isinstance(names, dict):
        names = next((value for key, value in names.items() if key.lower() in ("names", "id2label")), names)
    if isinstance(names, dict) and sorted(map(str, names.values())) == sorted(map(str, range(len(names)))):
        # From names to numbers, as Keras and torchvision keep them. Numbers may be names too.
        names = (
            names if set(names) == set(names.values()) else {number: name for name, number in names.items()}
        )
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise UserError("the class names must be a list, or numbered from 0 without gaps.")
    return tuple(name.strip() for name in names)


def labels_from_text(text: str, count: int | None = None) -> tuple[str, ...]:
    """Parses class names: one row of them, one a line, or a table of numbers and names.

    Names may hold commas if there are `count` lines, which is the number of classes.
    """
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", "```"))]
    table = csv.reader(lines, delimiter=max(",;\t", key=text.count), skipinitialspace=True)
    stripped = ([cell.strip() for cell in row if cell.strip()] for row in table)
    rows = [cells for cells in stripped if cells]
    if not rows:
        raise UserError("no class names are given.")
    if len(rows) == 1:
        return tuple(rows[0])
    # Rows before the numbered ones are a title.
    numbered = list(itertools.dropwhile(lambda pair: pair is None, map(_number_and_name, rows)))
    names = dict(filter(None, numbered))
    all_numbered = len(names) == len(numbered) > 1
    if all_numbered and min(names) <= 1 and max(names) - min(names) + 1 == len(names):
        return tuple(names[number] for number in sorted(names))
    if wide := next((row for row in rows if len(row) > 1), None):
        if len(rows) == count and not any(
            map(_number_and_name, rows)
        ):  # As ImageNet's are listed: "tench, Tinca tinca".
            return tuple(", ".join(row) for row in rows)
        raise UserError(f"the row {wide} is not one name, and the rows are not numbered without gaps.")
    return tuple(name for (name,) in rows)


def _number_and_name(cells: list[str]) -> tuple[int, str] | None:
    """Returns a row's class number and name, which may come in either order, if it has them."""
    for ordered in (cells[:2], cells[1::-1]):
        if match := _NUMBERED.fullmatch(" ".join(ordered)):
            return int(match[1]), match[2]
    return None
