"""Reads detections and writes tracks as MOTChallenge text.

A row is frame, ID, left, top, width, height and score, then columns that are ignored. Reading is lenient,
because such files often pass through spreadsheets.
"""

import re
from pathlib import Path
from typing import IO

import numpy as np

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError
from tracklane.engines.text import decode_text

MAX_BYTES = 2**29
MAX_PER_FRAME = 2000
_MAX_MAGNITUDE = 1e9
_ROWS_PER_WRITE = 10_000
_ROW_FORMAT = "%d,%d,%.7g,%.7g,%.7g,%.7g,%.4g,-1,-1,-1\n"
_LAYOUT = "frame, id, left, top, width, height, score"

# The standard layout's columns for the frame and the box, and for the score.
_FRAME_AND_BOX_COLUMNS = [0, 2, 3, 4, 5]
_SCORE_COLUMN = 6
# The column names that are recognised for frame, left, top, width, height and score.
_COLUMN_NAMES = [
    re.compile("frame(id|no|num|number|index|idx)?"),
    re.compile("(bb|bbox|box)?(left|x|x1|xmin)"),
    re.compile("(bb|bbox|box)?(top|y|y1|ymin)"),
    re.compile("(bb|bbox|box)?(width|w)"),
    re.compile("(bb|bbox|box)?(height|h)"),
    re.compile("(det|detection)?(score|conf|confidence|prob|probability)"),
]
_NUMBER = re.compile(r"[-+]?\.?\d[\d.eE+-]*")
_BLANK_CHARACTERS = ' \t,;|"\x1a'
"""A line of only these is blank: a spreadsheet's empty row, or DOS's end-of-file mark."""


def read_detections(path: Path) -> Floats:
    """Returns a file's detections as (N, 6) frame, left, top, width, height and score, in order of frame.

    Boxes keep the file's unit. If the file has no scores, all are 1.
    """
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES // 2**20} MB")
        rows = _parse(decode_text(content, errors="replace"))
        frames, counts = np.unique(rows[:, 0], return_counts=True)
        if counts.max(initial=0) > MAX_PER_FRAME:
            raise UserError(f"frame {frames[counts.argmax()]:.0f} has more than {MAX_PER_FRAME} detections")
    except UserError as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    has_scores = rows.shape[1] == 6 and (rows[:, 5] != -1).any()  # The format marks an unused column with -1.
    if not has_scores:
        rows = np.column_stack([rows[:, :5], np.ones(len(rows))])
    return rows[np.argsort(rows[:, 0], kind="stable")]


def write_tracks(file: IO[str], rows: Floats) -> None:
    """Writes (N, 7) rows of frame, ID, left, top, width, height and score."""
    for start in range(0, len(rows), _ROWS_PER_WRITE):
        chunk = rows[start : start + _ROWS_PER_WRITE]
        file.write((_ROW_FORMAT * len(chunk)) % tuple(chunk.ravel().tolist()))  # Faster than row by row.


def _parse(text: str) -> Floats:
    """Returns (N, 5) frame, left, top, width and height, with the score as a sixth column if there is one."""
    lines = text.splitlines()
    filled = [index for index, line in enumerate(lines) if line.strip(_BLANK_CHARACTERS)]
    first_row = next((index for index in filled if _is_data(lines[index])), len(lines))
    headings = [lines[index] for index in filled if index < first_row]
    line_of_row = [index for index in filled if index >= first_row and not lines[index].startswith("#")]
    if not line_of_row:
        if headings and not _named_columns(headings[-1]):
            raise UserError(f"it holds no rows of {_LAYOUT}")
        return np.zeros((0, 6))

    separator = _find_separator(lines[first_row])
    rows = [lines[index] for index in line_of_row]
    if separator != ",":
        rows = [row.replace(",", ".") for row in rows]  # Any commas are decimal points.
    column_count = len(rows[0].rstrip(f" {separator or ''}").split(separator))
    columns = _find_columns(headings, separator, column_count)

    def load(texts: list[str]) -> Floats:
        return np.loadtxt(texts, delimiter=separator, usecols=columns, ndmin=2, comments=None, quotechar='"')

    def error_in_row(row: int, problem: str) -> UserError:
        index = line_of_row[row]
        return UserError(f"line {index + 1} {problem}: {lines[index][:60]!r}")

    try:
        table = load(rows)
    except ValueError:
        for row, row_text in enumerate(rows):  # Finds the line to blame.
            try:
                load([row_text])
            except ValueError:
                raise error_in_row(row, f"is not {_LAYOUT}") from None
        raise
    frames, sizes = table[:, 0], table[:, 3:5]
    for is_wrong, problem in (
        (~(np.abs(table) <= _MAX_MAGNITUDE).all(axis=1), "has a number that is out of range"),
        ((frames < 0) | (frames != frames.round()), "does not start with a frame number"),
        ((sizes < 0).any(axis=1), "has a negative width or height"),
    ):
        if is_wrong.any():
            raise error_in_row(int(is_wrong.argmax()), problem)
    return table


def _is_data(line: str) -> bool:
    """Returns whether a line is a row of numbers. One with a typing error must not pass for a heading."""
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in re.findall(r'[^\s,;|"]+', line)]
    return not line.startswith("#") and (sum(numeric) >= 4 or all(numeric))


def _find_separator(row: str) -> str | None:
    """Returns the character that separates a row's cells, or None for runs of white space."""
    for mark in ";|":
        if mark in row:
            return mark
    if row.count(",") >= 4 and not re.search(r"\d\s+[-\d]", row):
        return ","
    return "\t" if "\t\t" in row else None  # Two tabs in a row enclose an empty cell.


def _find_columns(headings: list[str], separator: str | None, column_count: int) -> list[int]:
    """Returns the columns of the frame, the box and any score: as a heading names them, or else standard."""
    for heading in reversed(headings):
        if named := _named_columns(heading):
            if named == _FRAME_AND_BOX_COLUMNS and column_count > _SCORE_COLUMN:
                return [*named, _SCORE_COLUMN]  # The layout is standard, with another name for the score.
            return named
        if "frame" in heading.lower() and len(heading.split(separator)) == column_count:
            raise UserError(f"its columns are {heading[:80]!r}, not {_LAYOUT}")
    ends_before_score = column_count == _SCORE_COLUMN
    return _FRAME_AND_BOX_COLUMNS if ends_before_score else [*_FRAME_AND_BOX_COLUMNS, _SCORE_COLUMN]


def _named_columns(heading: str) -> list[int] | None:
    """Returns the columns that a heading names for the frame, the box and any score, if it names them."""
    separator = "[,;|\t]" if re.search("[,;|\t]", heading) else " +"
    names = [re.sub("[^a-z0-9]", "", cell) for cell in re.split(separator, heading.lower().lstrip("# "))]
    columns = [
        next((column for column, name in enumerate(names) if pattern.fullmatch(name)), None)
        for pattern in _COLUMN_NAMES
    ]
    if None in columns[:-1]:  # Only the score is optional.
        return None
    return [column for column in columns if column is not None]
