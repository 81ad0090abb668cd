"""`tracklane report`, which prints the counts of lines and zones, or a study of the traffic."""

import sys
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from tracklane.cli import options
from tracklane.cli.display import console, table
from tracklane.pipeline.analytics.intervals import parse_length
from tracklane.pipeline.outputs import count_report
from tracklane.pipeline.outputs.count_report import STUDIES, parse_time, parse_time_zone


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[DIR|FILE]...")
@click.option("--camera", "names", multiple=True, metavar="NAME", help="Only this camera. May be repeated.")
@click.option("--routes", is_flag=True, help="Count the movements from line to line.")
@click.option("--speeds", is_flag=True, help="Give the median and 85th percentile speed at each line.")
@click.option("--dwell", is_flag=True, help="Give the waiting times in each zone.")
@click.option(
    "--every",
    type=parse_length,
    metavar="LENGTH",
    help="Such as 15m or 1d.  [default: 1h for counts, and otherwise the whole period]",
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
    every: int | None,
    zone: tzinfo | None,
    since: datetime | None,
    until: datetime | None,
    as_csv: bool,
    **others: Any,
) -> None:
    """Print the counts of lines and zones for each interval, or routes, speeds or waiting times.

    It reads the events that `run --out` wrote to DIR, or without one those of the running pipeline.
    """
    studies = [name for name in STUDIES if others.pop(name)]
    if len(studies) > 1:
        raise click.UsageError("Give only one of --routes, --speeds and --dwell.")
    made = count_report.new_report(studies[0] if studies else None, every, zone, since, until)
    if paths:
        count_report.count_files(made, paths, names)
    else:
        count_report.count_stored(made, options.find_servers(**others).results, names)
    rows = list(made.rows())
    if as_csv:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        count_report.write_csv(made, rows, sys.stdout)
    elif rows:
        shown = table(*made.TEXT_HEADINGS, *(f">{heading}" for heading in made.NUMBER_HEADINGS))
        for cells in count_report.table_cells(rows):
            shown.add_row(*cells)
        console().print(shown)
    for note in made.notes():
        click.echo(note, err=True)
