"""`tracklane camera`, which adds, removes and lists the cameras of a running pipeline."""

from typing import Any

import click
from msgspec.structs import asdict, replace

from tracklane.cli import options
from tracklane.cli.display import console, table
from tracklane.engines.store import locate_model
from tracklane.pipeline.config.file import CameraSection
from tracklane.pipeline.config.reconcile import add_by_command
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.supervisor.settings import CameraSettings
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import with_statuses


@click.group()
def camera() -> None:
    """Add, remove and list cameras, while the pipeline runs."""


@camera.command()
@click.argument("name")
@click.argument("source")
@click.option("--model", metavar="MODEL", help="This camera's own, in place of the default model.")
@options.camera
@options.pipeline
def add(name: str, source: str, model: str | None, cameras: CameraSettings, **where: Any) -> None:
    """Start tracking SOURCE as NAME.

    Write a password as ${VARIABLE}, in single quotes, to keep it out of Redis: the decoder fills it in.
    """
    chosen = replace(cameras.options, model=locate_model(model) if model else None)
    section = CameraSection(
        source=source,
        loop=cameras.loop,
        start_time=cameras.start_time,
        **asdict(chosen),
        **asdict(cameras.shapes),
    )
    add_by_command(options.find_servers(**where), name, section)
    click.echo(f"Added {name}.")


@camera.command()
@click.argument("name")
@options.pipeline
def remove(name: str, **where: Any) -> None:
    """Stop tracking a camera. Its results stay in Redis."""
    Registry(options.find_servers(**where).results).forget(name)
    click.echo(f"Removed {name}.")


@camera.command("list")
@options.pipeline
def list_cameras(**where: Any) -> None:
    """Show each camera's name, state and source."""
    client = options.find_servers(**where).results
    cameras = with_statuses(client, list(Registry(client).cameras().values()))
    shown = table("camera", "state", "source")
    for each, status in cameras:
        shown.add_row(each.name, str(status.health.state), redact(each.source))
    console().print(shown if cameras else "No cameras.")
