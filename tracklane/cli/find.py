"""`tracklane find`, which ranks a history's tracks by how much they look like a picture."""

import math
import time
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import click
import msgspec

from tracklane.cli import history_options, options
from tracklane.engines.detector import Pixels, read_picture
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.cameras import split_classes
from tracklane.pipeline.domain.outputs import HISTORY_FILE, OFF
from tracklane.pipeline.outputs.history.read_only import read_only
from tracklane.pipeline.outputs.reports.request import parse_period
from tracklane.pipeline.outputs.search.by_picture import find_picture
from tracklane.pipeline.outputs.search.results import DEFAULT_COUNT, MAX_COUNT, Filters, Match


def _box(text: str) -> tuple[float, ...]:
    """Parses four numbers, which may be copied with their brackets from a message's `box`."""
    try:
        box = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        box = ()
    if len(box) != 4 or not all(map(math.isfinite, box)) or box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError(f"{text!r} is not left, top, right and bottom, such as 410,220,480,390.")
    return box


@click.command()
@click.argument("picture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path), metavar="[DIR]")
@click.option(
    "--box",
    type=_box,
    metavar="X,Y,X,Y",
    help="The object's corners in a larger picture, in pixels, or all as fractions of the picture.",
)
@history_options.cameras
@click.option("--classes", type=split_classes, metavar="A,B", help="Only these classes, such as person,car.")
@history_options.since
@history_options.until
@history_options.zone
@click.option(
    "--count",
    type=click.IntRange(1, MAX_COUNT),
    default=DEFAULT_COUNT,
    show_default=True,
    metavar="N",
    help="How many tracks to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Save the tracks' pictures here.",
)
@click.option("--model", metavar="MODEL", help="The cameras' embedder, if it is no longer where they had it.")
@options.history
@options.config
@options.pipeline
def find(
    picture: Path,
    box: tuple[float, ...] | None,
    names: tuple[str, ...],
    classes: tuple[str, ...] | None,
    since: str | None,
    until: str | None,
    zone: tzinfo | None,
    count: int,
    as_json: bool,
    out: Path | None,
    model: str | None,
    **others: Any,
) -> None:
    """List the tracks that look most like PICTURE, which is a crop of one object.

    It searches what `run --out` wrote to DIR. Without one, it searches the history of the pipeline that is
    running, or else of the last one that ran. Only cameras with `search: true` store appearances.

    The rows are candidates for a person to look at. A high score does not show that two are the same.
    """
    times = parse_period(since, until, zone, time.time())
    filters = Filters(cameras=names, labels=classes or (), times=times, count=count)
    crop = _cut(read_picture(picture), box) if box else read_picture(picture)
    location = _locate(**others)
    embedder = ModelSpec(model).bundle(task="embedder") if model else None
    with read_only(location) as connection:
        found = find_picture(connection, crop, filters, embedder)
        files: list[Path | None] = []
        if out:
            from tracklane.pipeline.outputs.search.saving import save_pictures  # noqa: PLC0415

            files = save_pictures(connection, found.matches, out)
    if not found.matches and not found.searched:
        raise UserError(" ".join(found.notes))
    if as_json:
        rows = msgspec.to_builtins(found.matches)
        for row, file in zip(rows, files, strict=False):
            row["picture"] = file and str(file)
        click.echo(msgspec.json.format(msgspec.json.encode(rows)))
    else:
        _print_table(found.matches, zone)
    if None in files:
        found.notes.append("Some of these tracks have no picture, since their camera has `blur`.")
    for note in found.notes:
        click.echo(note, err=True)


def _cut(picture: Pixels, box: tuple[float, ...]) -> Pixels:
    height, width, _ = picture.shape
    scales = (width, height) * 2 if max(box) <= 1 else (1,) * 4
    left, top, right, bottom = (max(round(side * scale), 0) for side, scale in zip(box, scales, strict=True))
    if not (crop := picture[top:bottom, left:right]).size:
        raise UserError(f"--box holds nothing of the picture, which has {width}x{height} pixels.")
    return crop


def _locate(
    path: Path | None,
    history: str | None,
    config: Path | None,
    redis_url: str | None,
    queue_url: str | None,
    state_dir: Path,
) -> str:
    """Returns the location of the history that the options name."""
    location = history_options.named_history(history, config, has_paths=path is not None)
    if location == OFF:
        raise UserError("The history is switched off, and only a history holds appearances.")
    if location:
        return location
    if path is None:  # The Redis client is slow to import.
        from tracklane.cli.pipeline_history import pipeline_history  # noqa: PLC0415

        return pipeline_history(state_dir, redis_url, queue_url)
    if path.is_dir() and not (path / HISTORY_FILE).is_file():
        raise UserError(
            f"{path} holds no {HISTORY_FILE}. Give the folder that `run --out` wrote, or --history."
        )
    return str(path / HISTORY_FILE if path.is_dir() else path)


def _print_table(matches: list[Match], zone: tzinfo | None) -> None:
    from tracklane.cli.display import console, table  # noqa: PLC0415

    has_attributes = any(each.attributes for each in matches)
    shown = table("camera", ">id", "time", ">score", "label", *["attributes"] * has_attributes)
    for each in matches:
        when = datetime.fromtimestamp(each.time, UTC).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")
        values = ", ".join(f"{name}: {known.value}" for name, known in (each.attributes or {}).items())
        shown.add_row(
            each.camera, str(each.id), when, f"{each.score:.3f}", each.label, *[values] * has_attributes
        )
    console().print(shown)
