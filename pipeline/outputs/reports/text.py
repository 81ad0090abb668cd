"""Lays a report out as CSV, or as the cells of a table."""

import csv
import functools
import io
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.report import Cell, Report
from tracklane.pipeline.analytics.tally import EMPTY, FULL_COVERAGE, Tally

_MAX_TABLE_ROWS = 5000
_ROWS_PER_WRITE = 50_000


def write_csv(report: Report, file: TextIO) -> None:
    file.write(_csv_line([*report.text_headings, *report.number_headings]))
    if isinstance(report, Tally):
        _write_counts(report, file)
    else:
        file.writelines(map(_csv_line, report.rows()))


def table_cells(report: Report) -> list[list[str]]:
    """Returns the rows as text for a table that a person reads."""
    if len(report) > _MAX_TABLE_ROWS:
        raise UserError(f"That is {len(report)} rows. Use --csv, a longer --every, or --since.")
    rows = list(report.rows())
    has_seconds = any(isinstance(cell, datetime) and cell.second for row in rows for cell in row)
    time_format = "%Y-%m-%d %H:%M:%S %Z" if has_seconds else "%Y-%m-%d %H:%M %Z"

    def text(heading: str, cell: Cell) -> str:
        if isinstance(cell, datetime):
            return cell.strftime(time_format)
        if isinstance(cell, float) and heading == "coverage":
            return "<0.01" if 0 < cell < 0.01 else f"{cell:.2f}"
        if isinstance(cell, float):
            return f"{cell:.1f}"
        return "" if cell is None else str(cell)

    return [list(map(text, report.text_headings + report.number_headings, row)) for row in rows]


def _write_counts(tally: Tally, file: TextIO) -> None:
    """Writes what `_csv_line` would, but formats each distinct cell once. A year has millions of rows."""
    start_text = functools.cache(lambda start: tally.intervals.local(start / 1000).isoformat() + ",")
    coverages = _texts(f"{steps / FULL_COVERAGE:g}\n" for steps in range(FULL_COVERAGE + 1))
    for each in tally.cameras:
        starts = _texts(map(start_text, each.starts.tolist()))
        series = _texts(_csv_line([each.camera, *tally.cells(one)])[:-1] + "," for one in each.series)
        largest = max(each.inward.max(), each.outward.max())
        counts = _texts("," if count == EMPTY else f"{count}," for count in range(EMPTY, largest + 1))
        shown = np.flatnonzero(each.has_row)
        for first in range(0, len(shown), _ROWS_PER_WRITE):
            at = shown[first : first + _ROWS_PER_WRITE]
            rows, columns = np.divmod(at, len(series))
            numbers = [counts[side.take(at) - EMPTY] for side in (each.inward, each.outward)]
            cells = np.column_stack(
                [starts[rows], series[columns], *numbers, coverages[each.coverage.take(at)]]
            )
            file.write("".join(cells.ravel().tolist()))


def _texts(texts: Iterable[str]) -> NDArray[Any]:
    return np.array(list(texts), object)


def _csv_line(cells: Iterable[Cell]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_csv_cell, cells))
    return line.getvalue()


def _csv_cell(cell: Cell) -> Cell:
    """Returns a cell as it is to be written, with a quote before text that a spreadsheet would run."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    if isinstance(cell, float):
        return round(cell, 2)
    return cell.isoformat() if isinstance(cell, datetime) else cell
