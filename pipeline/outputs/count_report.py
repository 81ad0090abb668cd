"""Sums stored events into counts for each interval, and lays them out, for `tracklane report`."""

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
from tracklane.pipeline.analytics.report import Row, Tally
from tracklane.pipeline.outputs.event_log import StoredEvents, event_files, read_file
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.registry import Registry

log = logging.getLogger(__name__)

TEXT_HEADINGS = "start", "camera", "kind", "name", "label"
COUNT_HEADINGS = "in", "out"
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


def new_tally(
    interval_seconds: int, zone: tzinfo | None, since: datetime | None, until: datetime | None
) -> Tally:
    """Returns an empty `Tally`, which counts the events from `since` to `until` for each interval.

    A time without a time zone of its own is in `zone`, which by default is this machine's.
    """

    def unix_seconds(time: datetime) -> float:
        return time.replace(tzinfo=time.tzinfo or zone).timestamp()

    first = unix_seconds(since) if since else -math.inf
    last = unix_seconds(until) if until else math.inf
    return Tally(Intervals(interval_seconds, zone), first, last)


def count_files(tally: Tally, paths: Iterable[Path], cameras: Collection[str]) -> None:
    """Adds the events in the files and folders that `--out` wrote. No `cameras` means all."""
    for file in event_files(paths):
        tally.add(event for event in read_file(file) if not cameras or event.camera in cameras)


def count_stored(tally: Tally, client: RedisClient, cameras: Collection[str]) -> None:
    """Adds the events in Redis, leaving out an interval that is partly trimmed. No `cameras` means all."""
    registry = Registry(client)
    for name in dict.fromkeys(cameras or registry.cameras()):
        events = StoredEvents(client, name)
        if not events.exist():
            registry.find(name)  # A name that no camera has is an error.
            continue
        tally.add(events)
        if events.are_trimmed():
            start = tally.drop_first_interval(name)
            log.warning("Redis no longer has all of %r up to the interval at %s.", name, start)


def write_csv(rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*TEXT_HEADINGS, *COUNT_HEADINGS])
    for row in rows:
        names = map(_escape_formula, (row.camera, row.kind, row.name, row.label))
        writer.writerow([row.start.isoformat(), *names, row.inward, row.outward])


def table_cells(rows: Sequence[Row]) -> list[list[str]]:
    """The rows as text for a table that a person reads."""
    if len(rows) > _MAX_TABLE_ROWS:
        raise UserError(f"That is {len(rows)} rows. Use --csv, a longer --every, or --since.")
    clock = "%H:%M:%S" if any(row.start.second for row in rows) else "%H:%M"
    cells = []
    for row in rows:
        start = row.start.strftime(f"%Y-%m-%d {clock} %Z")
        cells.append([start, row.camera, row.kind, row.name, row.label, str(row.inward), str(row.outward)])
    return cells


def _escape_formula(cell: str) -> str:
    """Quotes a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
