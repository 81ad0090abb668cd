"""`tracklane report`."""

import math
import sys
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError, suggestion

if TYPE_CHECKING:
    from tracklane.pipeline.analytics.report import Row, Tally

_HEADINGS = "start", "camera", "kind", "name", "label", "in", "out"
_MAX_TABLE_ROWS = 5000


def _length(text: str) -> int:
    from tracklane.pipeline.analytics.intervals import parse_length

    return parse_length(text)


def _zone(text: str) -> tzinfo:
    import zoneinfo

    known = {name.lower(): name for name in zoneinfo.available_timezones()}
    if (name := text.strip().lower().replace(" ", "_")) not in known:
        raise ValueError(
            f"{text!r} is not a time zone such as Europe/Paris.{suggestion(text, known.values())}"
        )
    return zoneinfo.ZoneInfo(known[name])


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a day or time such as 2026-03-01 or 2026-03-01T08:30.") from None


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[DIR|FILE]...")
@click.option("--camera", "names", multiple=True, metavar="NAME", help="Only this camera. May be repeated.")
@click.option(
    "--every", type=_length, default="1h", show_default=True, metavar="LENGTH", help="Such as 15m or 1d."
)
@click.option(
    "--tz", "zone", type=_zone, metavar="ZONE", help="Such as Europe/Paris.  [default: this machine's]"
)
@click.option("--since", type=_moment, metavar="TIME", help="From this day or time on.")
@click.option("--until", type=_moment, metavar="TIME", help="Up to this, but without it.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead of a table.")
@options.pipeline
def report(
    paths: tuple[Path, ...],
    names: tuple[str, ...],
    every: int,
    zone: tzinfo | None,
    since: datetime | None,
    until: datetime | None,
    as_csv: bool,
    **where: Any,
) -> None:
    """Print the counts of lines and zones for each interval.

    It reads the events that `run --out` wrote to DIR, or without one those of the running pipeline.
    """
    from tracklane.pipeline.analytics.intervals import Intervals
    from tracklane.pipeline.analytics.report import Tally
    from tracklane.pipeline.outputs.event_log import event_files, read_file

    def seconds(moment: datetime | None, otherwise: float) -> float:
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp() if moment else otherwise

    tally = Tally(Intervals(every, zone), seconds(since, -math.inf), seconds(until, math.inf))
    for file in event_files(paths):
        tally.add(event for event in read_file(file) if not names or event.camera in names)
    if not paths:
        _add_stored(tally, names, where)
    rows = list(tally.rows())
    if not rows:
        click.echo("Nothing crossed a line or entered a zone.", err=True)
    if as_csv:
        _print_csv(rows)
    elif rows:
        _print_table(rows)


def _add_stored(tally: "Tally", names: tuple[str, ...], where: dict[str, Any]) -> None:
    from tracklane.pipeline.outputs.event_log import is_trimmed, read_stored
    from tracklane.pipeline.transport import keys
    from tracklane.pipeline.transport.registry import Registry

    registry = Registry(client := options.find_servers(**where).results)
    for name in dict.fromkeys(names) or list(registry.cameras()):
        if not client.exists(keys.events(name)):
            registry.find(name)
            continue
        tally.add(read_stored(client, name))
        if is_trimmed(client, name):
            start = tally.drop_first_interval(name)
            click.echo(f"Redis no longer has all of {name!r} up to the interval at {start}.", err=True)


def _print_csv(rows: "list[Row]") -> None:
    import csv

    def text(cell: str) -> str:
        """A spreadsheet would run some as formulas."""
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_HEADINGS)
    writer.writerows((row.start.isoformat(), *map(text, row[1:5]), *row[5:]) for row in rows)


def _print_table(rows: "list[Row]") -> None:
    from tracklane.cli.display import console, table

    if len(rows) > _MAX_TABLE_ROWS:
        raise UserError(f"That is {len(rows)} rows. Use --csv, a longer --every, or --since.")
    shown = table(*_HEADINGS[:5], ">in", ">out")
    clock = "%H:%M:%S" if any(row.start.second for row in rows) else "%H:%M"
    for row in rows:
        shown.add_row(row.start.strftime(f"%Y-%m-%d {clock} %Z"), *map(str, row[1:]))
    console().print(shown)
