"""Class names as people keep them: typed as a list, one a line, or in a data set's YAML or JSON file."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from engines.errors import UserError

MAX_LABEL_BYTES = 2**20
_FILE_SUFFIXES = {".csv", ".json", ".labels", ".names", ".tsv", ".txt", ".yaml", ".yml"}
_NUMBERED = re.compile(r"(\d+)[\s:,;]+(.+)")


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
    except (OSError, UnicodeError, UserError) as error:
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
    rows = [
        row for line in text.splitlines() if (row := line.strip().strip(",;")) and not row.startswith("#")
    ]
    if len(rows) == 1:
        rows = [row.strip() for row in re.split(r"[,;\t]", rows[0]) if row.strip()]
    numbered = [match for row in rows if (match := _NUMBERED.fullmatch(row))]
    if len(numbered) == len(rows) > 1:
        by_number = {int(match[1]): match[2] for match in numbered}
        if len(by_number) == len(rows) == max(by_number) - min(by_number) + 1 and min(by_number) <= 1:
            rows = [by_number[number] for number in sorted(by_number)]
    if not rows:
        raise UserError("no class names are given.")
    return tuple(row.strip('"') for row in rows)
