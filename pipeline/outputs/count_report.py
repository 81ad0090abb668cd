"""Feeds stored events to a report, and lays out its rows, for `tracklane report`."""

import csv
import logging
import math
import zoneinfo
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TextIO

from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.report import Cell, Report, Tally
from tracklane.pipeline.analytics.studies import Dwell, Routes, Speeds, Study
from tracklane.pipeline.outputs.event_log import StoredEvents, event_files, read_file
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.registry import Registry

log = logging.getLogger(__name__)

STUDIES: dict[str, type[Study]] = {"routes": Routes, "speeds": Speeds, "dwell": Dwell}
_HOUR = 3600
_MAX_TABLE_ROWS = 5000


def parse_time_zone(text: str) -> tzinfo:
    """The time zone with this IANA name, in any case."""
    known = {name.lower(): name for name in zoneinfo.available_timezones()}
    if (name := text.strip().lower().replace(" ", "_")) not in known:
        raise ValueError(
            f"{text!r} is not a time zone such as Europe/Paris.{suggestion(text, known.values())}"
        )
    return zoneinfo.ZoneInfo(known[name])


def parse_time(text: str) -> datetime:
    """A day or a time in ISO 8601."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a day or time such as 2026-03-01 or 2026-03-01T08:30.") from None


def new_report(
    study: str | None,
    interval_seconds: int | None,
    zone: tzinfo | None,
    since: datetime | None,
    until: datetime | None,
) -> Report:
    """Returns an empty report of the events from `since` to `until`: one of `STUDIES`, or else the counts.

    Without `interval_seconds`, counts are by the hour and a study is of the whole period. A time without a
    time zone of its own is in `zone`, which by default is this machine's.
    """

    def unix_seconds(time: datetime) -> float:
        return time.replace(tzinfo=time.tzinfo or zone).timestamp()

    first = unix_seconds(since) if since else -math.inf
    last = unix_seconds(until) if until else math.inf
    if first >= last:
        raise UserError("--until must be later than --since.")
    if study is None:
        return Tally(Intervals(interval_seconds or _HOUR, zone), first, last)
    return STUDIES[study](Intervals(interval_seconds or 1, zone), first, last, whole=not interval_seconds)


def count_files(report: Report, paths: Iterable[Path], cameras: Collection[str]) -> None:
    """Adds the events in the files and folders that `--out` wrote. No `cameras` means all."""
    for file in event_files(paths):
        report.add(event for event in read_file(file) if not cameras or event.camera in cameras)


def count_stored(report: Report, client: RedisClient, cameras: Collection[str]) -> None:
    """Adds the events in Redis, leaving out an interval that is partly trimmed. No `cameras` means all."""
    registry = Registry(client)
    for name in dict.fromkeys(cameras or registry.cameras()):
        events = StoredEvents(client, name)
        if not events.exist():
            registry.find(name)  # A name that no camera has is an error.
            continue
        report.add(events)
        if events.are_trimmed():
            start = report.drop_first_interval(name)
            log.warning("Redis no longer has all of %r up to the interval at %s.", name, start)


def write_csv(report: Report, rows: Iterable[Sequence[Cell]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*report.TEXT_HEADINGS, *report.NUMBER_HEADINGS])
    writer.writerows(map(_csv_cell, row) for row in rows)


def table_cells(rows: Sequence[Sequence[Cell]]) -> list[list[str]]:
    """The rows as text for a table that a person reads."""
    if len(rows) > _MAX_TABLE_ROWS:
        raise UserError(f"That is {len(rows)} rows. Use --csv, a longer --every, or --since.")
    has_seconds = any(isinstance(cell, datetime) and cell.second for row in rows for cell in row)
    time_format = "%Y-%m-%d %H:%M:%S %Z" if has_seconds else "%Y-%m-%d %H:%M %Z"

    def text(cell: Cell) -> str:
        if isinstance(cell, datetime):
            return cell.strftime(time_format)
        if isinstance(cell, float):
            return f"{cell:.1f}"
        return "" if cell is None else str(cell)

    return [list(map(text, row)) for row in rows]


def _csv_cell(cell: Cell) -> Cell:
    """Returns a cell as it is to be written, with a quote before text that a spreadsheet would run."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    if isinstance(cell, float):
        return round(cell, 2)
    return cell.isoformat() if isinstance(cell, datetime) else cell
