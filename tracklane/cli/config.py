"""`tracklane config`."""

from pathlib import Path
from typing import Any

import click

from tracklane.cli import options


@click.group()
def config() -> None:
    """Write out what is running, or bring it in line with a file."""


@config.command()
@options.pipeline
def export(**where: Any) -> None:
    """Print the running cameras and settings as a configuration file.

    A password that was typed in is replaced by a variable.
    """
    from tracklane.pipeline.config.file import Config, write_config
    from tracklane.pipeline.config.reconcile import section_of
    from tracklane.pipeline.domain.cameras import CameraOptions
    from tracklane.pipeline.transport import heartbeats
    from tracklane.pipeline.transport.registry import Registry

    servers = options.find_servers(**where)
    runs = {run.id: run for run in heartbeats.working(servers.queues, "run")}
    reports = [*runs.values(), *heartbeats.working(servers.queues, "inference")]
    sections = {}
    for name, camera in Registry(servers.results).cameras().items():
        if not camera.ended and (camera.owner is None or camera.owner in runs):
            # The file has one set of defaults, so with several runs each camera gets its own run's.
            if camera.owner and len(runs) > 1:
                camera = camera.with_defaults(runs[camera.owner].defaults)
            sections[name] = section_of(camera)
    defaults = reports[0].defaults if len(runs) == 1 else CameraOptions()
    text, variables = write_config(Config(reports[0].given_model if reports else None, defaults, sections))
    click.echo(text, nl=False)
    if variables:
        click.echo(f"Passwords are left out. Before using this file, set {', '.join(variables)}.", err=True)


@config.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.pipeline
def apply(file: Path, **where: Any) -> None:
    """Add, change and remove cameras to match FILE.

    Only cameras that an earlier `apply` added are removed. The file's common model is not used.
    """
    from tracklane.pipeline.config.file import load_config
    from tracklane.pipeline.config.reconcile import cameras_of, check_running, follow
    from tracklane.pipeline.transport.registry import Registry

    wanted, servers = load_config(file), options.find_servers(**where)
    registry = Registry(servers.results)
    cameras = cameras_of(wanted.cameras, registry.cameras(), here=False)
    cameras = [camera.with_defaults(wanted.defaults) for camera in cameras]
    check_running(servers, [camera.options for camera in cameras])
    click.echo("\n".join(follow(registry, cameras, None)) or "Nothing changed.")
