"""Reads and writes MOTChallenge text: detections, labelled tracks, and the tracks that Tracklane finds.

A row is frame, ID, left, top, width, height and score. In labels the score is a flag, and a class may follow.
Reading is lenient, because such files often pass through spreadsheets.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.boxes import Floats
from tracklane.engines.errors import UserError
from tracklane.engines.text import decode_text

MAX_BYTES = 2**29
MAX_PER_FRAME = 2000
_MAX_MAGNITUDE = 1e9
_MAX_ID = 2**53
"""Up to here, a float holds every whole number."""
_ROWS_PER_WRITE = 10_000
_ROW_FORMAT = "%d,%d,%.7g,%.7g,%.7g,%.7g,%.4g,-1,-1,-1\n"
_LAYOUT = "frame, id, left, top, width, height, score"

_STANDARD_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score", "class")
_FRAME_AND_BOX = ("frame", "left", "top", "width", "height")
_WORLD_POSITION_COLUMNS = 10
"""In a row of this many numbers, the last three are a position in the world, and none is a class."""
_COLUMN_NAMES = {
    "frame": re.compile("frame(id|no|num|number|index|idx)?"),
    "id": re.compile("(track|tracker|object|obj|target)?(id|identity)|track"),
    "left": re.compile("(bb|bbox|box)?(left|x|x1|xmin)"),
    "top": re.compile("(bb|bbox|box)?(top|y|y1|ymin)"),
    "width": re.compile("(bb|bbox|box)?(width|w)"),
    "height": re.compile("(bb|bbox|box)?(height|h)"),
    "score": re.compile("(det|detection)?(score|conf|confidence|prob|probability)|flag|scored|notignored"),
    "class": re.compile("(object|vehicle)?(class|cls|label|type|category)(id|name)?"),
}
_NUMBER = re.compile(r"[-+]?\.?\d[\d.eE+-]*")
_DECIMAL_COMMA = re.compile(r",\d")
_THOUSANDS_POINT = re.compile(r"\d\.\d{3}\b")
_BLANK_CHARACTERS = ' \t,;|"\x1a'
"""A line of only these is blank: a spreadsheet's empty row, or DOS's end-of-file mark."""


class LabelRows(NamedTuple):
    """The rows of a file of labelled tracks."""

    rows: Floats
    """(N, 6): frame, ID, left, top, width and height."""
    flags: NDArray[np.bool_]
    """(N,): False for a box that the file marks as not to be scored."""
    classes: NDArray[np.str_]
    """(N,): each box's class as it is written, a name or a number. Empty strings if the file has none."""


def read_detections(path: Path) -> Floats:
    """Returns a file's detections as (N, 6) frame, left, top, width, height and score, in order of frame.

    Boxes keep the file's unit. If the file has no scores, all are 1.
    """
    with _reading(path) as table:
        if not table:
            return np.zeros((0, 6))
        rows = table.frames_and_boxes()
        scores = table.numbers("score")[:, 0] if "score" in table.columns else None
    if scores is None or (scores == -1).all():  # The format marks an unused column with -1.
        scores = np.ones(len(rows))
    return np.column_stack([rows, scores])[np.argsort(rows[:, 0], kind="stable")]


def read_labels(path: Path) -> LabelRows:
    """Returns a file's labelled tracks, in the order of its lines. Boxes keep the file's unit."""
    with _reading(path) as table:
        if not table:
            raise UserError(f"it holds no rows of {_LAYOUT}")
        if "id" not in table.columns:
            raise UserError("none of its columns is named id")
        boxes, ids = table.frames_and_boxes(), table.numbers("id", limit=_MAX_ID)[:, 0]
        table.refuse((ids < 0) | (ids != ids.round()), "has no track ID")
        rows = np.insert(boxes, 1, ids, axis=1)
        repeated = np.ones(len(rows), bool)
        repeated[np.unique(rows[:, :2], axis=0, return_index=True)[1]] = False
        table.refuse(repeated, "gives an ID a second box in one frame")
        flags = table.numbers("score")[:, 0] != 0 if "score" in table.columns else np.ones(len(rows), bool)
        classes = table.texts("class") if "class" in table.columns else np.full(len(rows), "")
        return LabelRows(rows, flags, classes)


def write_tracks(file: IO[str], rows: Floats) -> None:
    """Writes (N, 7) rows of frame, ID, left, top, width, height and score."""
    for start in range(0, len(rows), _ROWS_PER_WRITE):
        chunk = rows[start : start + _ROWS_PER_WRITE]
        file.write((_ROW_FORMAT * len(chunk)) % tuple(chunk.ravel().tolist()))  # Faster than row by row.


class _Table:
    """The rows of MOTChallenge text, whose columns are read by their standard names."""

    def __init__(self, text: str) -> None:
        self._lines = lines = text.splitlines()
        filled = [index for index, line in enumerate(lines) if line.strip(_BLANK_CHARACTERS)]
        first_row = next((index for index in filled if _is_data(lines[index])), len(lines))
        headings = [lines[index] for index in filled if index < first_row]
        self._line_of_row = [
            index for index in filled if index >= first_row and not lines[index].startswith("#")
        ]
        if not self._line_of_row:
            if headings and not _named_columns(headings[-1]):
                raise UserError(f"it holds no rows of {_LAYOUT}")
            return
        self._separator = separator = _find_separator(lines[first_row])
        self._rows = [lines[index] for index in self._line_of_row]
        if separator != "," and any(map(_DECIMAL_COMMA.search, self._rows)):
            grouped = np.array([bool(_THOUSANDS_POINT.search(row)) for row in self._rows])
            self.refuse(grouped, "has a point that may separate thousands, as the file has decimal commas")
            self._rows = [row.replace(",", ".") for row in self._rows]
        first_cells = self._rows[0].rstrip(f" {separator or ''}").split(separator)
        self.columns = _find_columns(headings, separator, first_cells)
        """The number of each column that the file has, by its name in `_STANDARD_COLUMNS`."""

    def __len__(self) -> int:
        return len(self._line_of_row)

    def frames_and_boxes(self) -> Floats:
        """Returns (N, 5) frame, left, top, width and height."""
        table = self.numbers(*_FRAME_AND_BOX)
        frames, sizes = table[:, 0], table[:, 3:]
        self.refuse((frames < 0) | (frames != frames.round()), "does not start with a frame number")
        self.refuse(sizes.min(axis=1) < 0, "has a negative width or height")
        numbers, counts = np.unique(frames, return_counts=True)
        if counts.max() > MAX_PER_FRAME:
            raise UserError(f"frame {numbers[counts.argmax()]:.0f} has more than {MAX_PER_FRAME} boxes")
        return table

    def numbers(self, *names: str, limit: float = _MAX_MAGNITUDE) -> Floats:
        """Returns the named columns as (N, len(names))."""
        table: Floats = self._load(names, float, f"is not {_LAYOUT}")
        self.refuse(~(np.abs(table).max(axis=1) <= limit), "has a number that is out of range")
        return table

    def texts(self, name: str) -> NDArray[np.str_]:
        """Returns the named column as (N,) strings."""
        return np.strings.strip(self._load([name], str, f"has no {name}")[:, 0], ' \t"')

    def refuse(self, is_wrong: NDArray[np.bool_], problem: str) -> None:
        """Raises `UserError` for the first of the rows that the (N,) array marks, if there is one."""
        if is_wrong.any():
            raise self._error_in_row(int(is_wrong.argmax()), problem)

    def _load(self, names: Sequence[str], dtype: type, problem: str) -> NDArray[Any]:
        columns = [self.columns[name] for name in names]

        def load(rows: list[str]) -> NDArray[Any]:
            return np.loadtxt(
                rows, dtype, delimiter=self._separator, usecols=columns, ndmin=2, comments=None, quotechar='"'
            )

        try:
            return load(self._rows)
        except ValueError:
            for number, row in enumerate(self._rows):  # Finds the line to blame.
                try:
                    load([row])
                except ValueError:
                    raise self._error_in_row(number, problem) from None
            raise

    def _error_in_row(self, row: int, problem: str) -> UserError:
        index = self._line_of_row[row]
        return UserError(f"line {index + 1} {problem}: {self._lines[index][:60]!r}")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[_Table]:
    """Yields a file's table. A `UserError` that is raised meanwhile gains the file's name."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES // 2**20} MB")
        yield _Table(decode_text(content, errors="replace"))
    except UserError as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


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


def _find_columns(headings: list[str], separator: str | None, first_cells: list[str]) -> dict[str, int]:
    """Returns the number of each column by its standard name: as a heading has them, or else as usual."""
    standard = _standard_columns(first_cells)
    for heading in reversed(headings):
        if named := _named_columns(heading):
            if all(column == standard.get(name) for name, column in named.items()):
                return standard  # Its other columns only have names that we do not know.
            return named
        if "frame" in heading.lower() and len(heading.split(separator)) == len(first_cells):
            raise UserError(f"its columns are {heading[:80]!r}, not {_LAYOUT}")
    return standard


def _standard_columns(first_cells: list[str]) -> dict[str, int]:
    """Returns the columns of a file without a heading, given the cells of its first row."""
    columns = {name: column for column, name in enumerate(_STANDARD_COLUMNS)}
    after_box = [cell.strip(' \t"') for cell in first_cells[columns["score"] :]]
    has_name = len(after_box) > 1 and after_box[1][:1].isalpha()
    if len(after_box) < 2 or (len(first_cells) >= _WORLD_POSITION_COLUMNS and not has_name):
        del columns["class"]
    if not after_box:
        del columns["score"]
    return columns


def _named_columns(heading: str) -> dict[str, int]:
    """Returns the columns that a heading names. It is empty unless they include the frame and the box."""
    separator = "[,;|\t]" if re.search("[,;|\t]", heading) else " +"
    cells = [re.sub("[^a-z0-9]", "", cell) for cell in re.split(separator, heading.lower().lstrip("# "))]
    columns: dict[str, int] = {}
    for column, cell in enumerate(cells):
        for name, pattern in _COLUMN_NAMES.items():
            if pattern.fullmatch(cell):
                columns.setdefault(name, column)
    return columns if columns.keys() >= set(_FRAME_AND_BOX) else {}
