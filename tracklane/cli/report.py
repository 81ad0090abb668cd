"""`tracklane report`, which prints the counts of lines and zones."""

import sys
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from tracklane.cli import options
from tracklane.cli.display import console, table
from tracklane.pipeline.analytics.intervals import parse_length
from tracklane.pipeline.outputs import count_report
from tracklane.pipeline.outputs.count_report import COUNT_HEADINGS, TEXT_HEADINGS, parse_time, parse_time_zone


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[DIR|FILE]...")
@click.option("--camera", "names", multiple=True, metavar="NAME", help="Only this camera. May be repeated.")
@click.option(
    "--every", type=parse_length, default="1h", show_default=True, metavar="LENGTH", help="Such as 15m or 1d."
)
@click.option(
    "--tz",
    "zone",
    type=parse_time_zone,
    metavar="ZONE",
    help="Such as Europe/Paris.  [default: this machine's]",
)
@click.option("--since", type=parse_time, metavar="TIME", help="From this day or time on.")
@click.option("--until", type=parse_time, metavar="TIME", help="Up to this, but without it.")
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
    tally = count_report.new_tally(every, zone, since, until)
    if paths:
        count_report.count_files(tally, paths, names)
    else:
        count_report.count_stored(tally, options.find_servers(**where).results, names)
    rows = list(tally.rows())
    if not rows:
        click.echo("Nothing crossed a line or entered a zone.", err=True)
    if as_csv:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        count_report.write_csv(rows, sys.stdout)
    elif rows:
        shown = table(*TEXT_HEADINGS, *(f">{heading}" for heading in COUNT_HEADINGS))
        for cells in count_report.table_cells(rows):
            shown.add_row(*cells)
        console().print(shown)
