"""MOTChallenge text. A row is frame, ID, left, top, width, height, score, and columns that we ignore."""

import json
import re
from pathlib import Path
from typing import IO

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError

MAX_BYTES = 2**29
MAX_PER_FRAME = 2000
_LARGEST = 1e9
_ROWS_PER_WRITE = 10_000
_LAYOUT = "frame, id, left, top, width, height, score"
_POSITIONS = (0, 2, 3, 4, 5, 6)
_TITLES = [
    re.compile(pattern)
    for pattern in (
        "frame(id|no|num|number|index|idx)?",
        "(bb|bbox|box)?(left|x|x1|xmin)",
        "(bb|bbox|box)?(top|y|y1|ymin)",
        "(bb|bbox|box)?(width|w)",
        "(bb|bbox|box)?(height|h)",
        "(det|detection)?(score|conf|confidence|prob|probability)",
    )
]
_NUMBER = re.compile(r"[-+]?\.?\d[\d.eE+-]*")


def read_detections(path: Path) -> Floats:
    """(N, 6) frame, left, top, width, height and score, in order of frame. Without scores, all are 1."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES // 2**20} MB")
        rows = _parse(content.decode(json.detect_encoding(content), errors="replace"))
        frames, counts = np.unique(rows[:, 0], return_counts=True)
        if counts.max(initial=0) > MAX_PER_FRAME:
            raise UserError(f"frame {frames[counts.argmax()]:.0f} has more than {MAX_PER_FRAME} detections")
    except UserError as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    if rows.shape[1] == 5 or (rows[:, 5] == -1).all():
        rows = np.column_stack([rows[:, :5], np.ones(len(rows))])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def write_tracks(file: IO[str], rows: Floats) -> None:
    """`rows` is (N, 7), in the columns of the format."""
    for start in range(0, len(rows), _ROWS_PER_WRITE):
        part = rows[start : start + _ROWS_PER_WRITE]
        file.write("%d,%d,%.7g,%.7g,%.7g,%.7g,%.4g,-1,-1,-1\n" * len(part) % tuple(part.ravel().tolist()))


def _parse(text: str) -> Floats:
    lines = text.splitlines()
    filled = [number for number, line in enumerate(lines) if line.strip(' \t,;|"\x1a')]
    first = next((number for number in filled if _is_data(lines[number])), len(lines))
    headings = [lines[number] for number in filled if number < first]
    numbers = [number for number in filled if number >= first and not lines[number].startswith("#")]
    if not numbers:
        if headings and not _columns_named(headings[-1]):
            raise UserError(f"it holds no rows of {_LAYOUT}")
        return np.zeros((0, 6))

    separator = _separator(lines[first])
    rows = [lines[number] if separator == "," else lines[number].replace(",", ".") for number in numbers]
    columns = _columns(headings, separator, len(rows[0].rstrip(f" {separator or ''}").split(separator)))

    def load(some: list[str]) -> Floats:
        return np.loadtxt(some, delimiter=separator, usecols=columns, ndmin=2, comments=None, quotechar='"')

    def fault(index: int, problem: str) -> UserError:
        return UserError(f"line {numbers[index] + 1} {problem}: {lines[numbers[index]][:60]!r}")

    try:
        table = load(rows)
    except ValueError:
        for index, row in enumerate(rows):
            try:
                load([row])
            except ValueError:
                raise fault(index, f"is not {_LAYOUT}") from None
        raise
    for wrong, problem in (
        (~(np.abs(table) <= _LARGEST).all(axis=1), "has a number that is out of range"),
        ((table[:, 0] < 0) | (table[:, 0] != table[:, 0].round()), "does not start with a frame number"),
        ((table[:, 3:5] < 0).any(axis=1), "has a negative width or height"),
    ):
        if wrong.any():
            raise fault(int(wrong.argmax()), problem)
    return table


def _is_data(line: str) -> bool:
    """It holds several numbers. A row with a slip in it must not pass for a title."""
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in re.findall(r'[^\s,;|"]+', line)]
    return not line.startswith("#") and (sum(numeric) >= 4 or all(numeric))


def _separator(row: str) -> str | None:
    """None for white space. Beside any other than a comma, commas are decimal points."""
    for mark in ";|":
        if mark in row:
            return mark
    if row.count(",") >= 4 and not re.search(r"\d\s+[-\d]", row):
        return ","
    return "\t" if "\t\t" in row else None


def _columns(headings: list[str], separator: str | None, count: int) -> list[int]:
    for heading in reversed(headings):
        if named := _columns_named(heading):
            unnamed_score = len(named) == 5 and count > 6 and named == list(_POSITIONS[:5])
            return [*named, 6] if unnamed_score else named
        if "frame" in heading.lower() and len(heading.split(separator)) == count:
            raise UserError(f"its columns are {heading[:80]!r}, not {_LAYOUT}")
    return list(_POSITIONS[: 5 if count == 6 else 6])


def _columns_named(heading: str) -> list[int] | None:
    cells = re.split("[,;|\t]" if re.search("[,;|\t]", heading) else " +", heading.lower().lstrip("# "))
    titles = [re.sub("[^a-z0-9]", "", cell) for cell in cells]
    places = [
        next((n for n, title in enumerate(titles) if wanted.fullmatch(title)), None) for wanted in _TITLES
    ]
    return None if None in places[:5] else [place for place in places if place is not None]
