"""`tracklane report`, which prints the counts of lines and zones, or a study of the traffic."""

import sys
import time
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from tracklane.cli import history_options, options
from tracklane.pipeline.analytics.intervals import parse_length
from tracklane.pipeline.analytics.report import Report
from tracklane.pipeline.analytics.studies import STUDIES, Routes
from tracklane.pipeline.domain.outputs import OFF
from tracklane.pipeline.outputs.reports.request import Request, parse_period
from tracklane.pipeline.outputs.reports.sources import Sources
from tracklane.pipeline.outputs.reports.text import table_cells, write_csv


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[DIR|FILE]...")
@history_options.cameras
@click.option("--routes", is_flag=True, help="Count the movements from line to line.")
@click.option("--speeds", is_flag=True, help="Give the median and 85th percentile speed at each line.")
@click.option("--dwell", is_flag=True, help="Give the waiting times in each zone.")
@click.option("--by", metavar="ATTRIBUTE", help="Give each value of this attribute its own rows.")
@click.option(
    "--every",
    type=parse_length,
    metavar="LENGTH",
    help="Such as 15m or 1d.  [default: 1h for counts, and otherwise the whole period]",
)
@history_options.zone
@history_options.since
@history_options.until
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead of a table.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write a web page with charts, routes and heat maps instead.",
)
@click.option(
    "--picture",
    "pictures",
    multiple=True,
    metavar="[CAMERA=]FILE",
    help="A camera's view, for its heat map.  [default: its newest snapshot]",
)
@options.history
@options.config
@options.pipeline
def report(
    names: tuple[str, ...],
    by: str | None,
    every: int | None,
    zone: tzinfo | None,
    since: str | None,
    until: str | None,
    as_csv: bool,
    html: Path | None,
    pictures: tuple[str, ...],
    **others: Any,
) -> None:
    """Print the counts of lines and zones for each interval, or routes, speeds or waiting times.

    It reads what `run --out` wrote to DIR. Without one, it reads the history of the pipeline that is running,
    or else of the last one that ran.
    """
    studies = [study for name, study in STUDIES.items() if others.pop(name)]
    if len(studies) > 1 and not html:
        raise click.UsageError("Give only one of --routes, --speeds and --dwell.")
    if html and as_csv:
        raise click.UsageError("Give only one of --csv and --html.")
    if pictures and not html:
        raise click.UsageError("--picture is for --html.")
    if html:
        studies = list(dict.fromkeys([Routes, *studies]))
    now = time.time()
    times = parse_period(since, until, zone, now)
    request = Request(cameras=names, times=times, studies=studies, by=by, zone=zone, now=now)
    with Sources(request) as sources:
        _add_sources(sources, **others)
        records = request.records(sources.opened)
        if html:
            from tracklane.pipeline.outputs.reports import page  # noqa: PLC0415  (It loads OpenCV.)

            chosen = page.pictures_by_camera(pictures, [each.camera for each in records])
            text, notes = page.make_page(records, request, every, chosen, sources.folders)
        else:
            made = request.table(records, every)
            notes = made.notes
    if html:
        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_text(text, encoding="utf-8", errors="replace")
    elif as_csv:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        write_csv(made, sys.stdout)
    elif len(made):
        _print_table(made)
    for note in notes:
        click.echo(note, err=True)


def _add_sources(
    sources: Sources,
    paths: tuple[Path, ...],
    history: str | None,
    config: Path | None,
    redis_url: str | None,
    queue_url: str | None,
    state_dir: Path,
) -> None:
    """Adds what the options name. Each import here is slow, and most reports need few of them."""
    location = history_options.named_history(history, config, has_paths=bool(paths))
    if location and location != OFF:
        sources.add_history(location)
    if paths:
        sources.add_paths(paths, use_histories=location != OFF)
    if not sources.opened:
        from tracklane.pipeline.supervisor.history_finder import add_pipeline  # noqa: PLC0415
        from tracklane.pipeline.supervisor.state_folder import StateFolder  # noqa: PLC0415

        add_pipeline(sources, StateFolder(state_dir), redis_url, queue_url, use_history=location != OFF)


def _print_table(made: Report) -> None:
    from tracklane.cli.display import console, table  # noqa: PLC0415

    shown = table(*made.text_headings, *(f">{heading}" for heading in made.number_headings))
    for cells in table_cells(made):
        shown.add_row(*cells)
    console().print(shown)
