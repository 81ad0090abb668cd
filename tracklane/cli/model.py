"""`tracklane model`, which replaces a model while the pipeline runs."""

from typing import Any

import click

from tracklane.cli import options
from tracklane.pipeline.config.model_switch import reset_camera_model, set_camera_model, set_default_model


@click.group()
def model() -> None:
    """Replace a model while the pipeline runs."""


@model.command("set")
@click.argument("model")
@click.option(
    "--camera", "cameras", multiple=True, metavar="NAME", help="For this camera alone. May be repeated."
)
@options.hints
@options.pipeline
def set_model(model: options.Model, cameras: tuple[str, ...], **where: Any) -> None:
    """Switch to MODEL, with no gap in the results. One that does not work is refused.

    Without --camera it replaces the default model, which serves the cameras that have none of their own.
    """
    servers = options.find_servers(**where)
    if cameras:
        bundle = set_camera_model(servers, cameras, model)
        click.echo(f"Switched {', '.join(cameras)} to {bundle.manifest.name}.")
    else:
        bundle = set_default_model(servers, model)
        click.echo(f"Switched to {bundle.manifest.name}.")


@model.command()
@click.argument("cameras", nargs=-1, required=True, metavar="NAME...")
@options.pipeline
def reset(cameras: tuple[str, ...], **where: Any) -> None:
    """Put cameras back on the default model."""
    reset_camera_model(options.find_servers(**where), cameras)
    click.echo(f"Switched {', '.join(cameras)} to the default model.")
