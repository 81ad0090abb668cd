"""Class names as people keep them: typed as a list, one a line, or in a data set's YAML or JSON file."""

import csv
import itertools
import json
import re
from pathlib import Path
from typing import Any

import yaml

from tracklane.engines.errors import UserError

MAX_LABEL_BYTES = 2**20
_FILE_SUFFIXES = {".csv", ".json", ".labels", ".names", ".tsv", ".txt", ".yaml", ".yml"}
_NUMBERED = re.compile(r"(\d{1,9})(?:\.0)?[\s:]+(.+)")


def read_labels(given: str) -> tuple[str, ...]:
    """`given` is a file, or else the names with commas between them."""
    path = Path(given).expanduser()
    if len(given) > 4096 or not (
        path.suffix.lower() in _FILE_SUFFIXES or (len(path.name) < 255 and path.exists())
    ):
        return _from_text(given)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_LABEL_BYTES + 1)
        if len(data) > MAX_LABEL_BYTES:
            raise UserError(f"it is larger than {MAX_LABEL_BYTES // 2**20} MB.")
        text = data.decode(json.detect_encoding(data))
        return (
            labels_from_yaml(text) if path.suffix.lower() in (".json", ".yaml", ".yml") else _from_text(text)
        )
    except (OSError, UnicodeError, UserError, csv.Error) as error:
        cause = (
            "it is not UTF-8 text." if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        )
        raise UserError(f"Cannot read the labels in {given}: {cause}") from None


def labels_from_yaml(text: str) -> tuple[str, ...]:
    """A list or a mapping from numbers, by itself or under `names`. JSON and Python literals are YAML too."""
    try:
        names: Any = yaml.load(
            text.expandtabs(2), yaml.BaseLoader
        )  # Every value stays text: a class may be called `no`.
    except (yaml.YAMLError, RecursionError):
        raise UserError("the class names are not valid YAML or JSON.") from None
    if isinstance(names, dict):
        names = next((value for key, value in names.items() if key.lower() in ("names", "id2label")), names)
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise UserError("the class names must be a list, or numbered from 0 without gaps.")
    return tuple(name.strip() for name in names)


def _from_text(text: str) -> tuple[str, ...]:
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", "```"))]
    table = csv.reader(lines, delimiter=max(",;\t", key=text.count), skipinitialspace=True)
    rows = [cells for row in table if (cells := [cell.strip() for cell in row if cell.strip()])]
    if not rows:
        raise UserError("no class names are given.")
    if len(rows) == 1:
        return tuple(rows[0])
    # Rows before the numbered ones are a title.
    numbered = list(itertools.dropwhile(lambda pair: pair is None, map(_number_and_name, rows)))
    names = dict(filter(None, numbered))
    if len(names) == len(numbered) > 1 and min(names) <= 1 and max(names) - min(names) + 1 == len(names):
        return tuple(names[number] for number in sorted(names))
    if wide := next((row for row in rows if len(row) > 1), None):
        raise UserError(f"the row {wide} is not one name, and the rows are not numbered without gaps.")
    return tuple(name for (name,) in rows)


def _number_and_name(cells: list[str]) -> tuple[int, str] | None:
    for ordered in (cells[:2], cells[1::-1]):
        if match := _NUMBERED.fullmatch(" ".join(ordered)):
            return int(match[1]), match[2]
    return None
