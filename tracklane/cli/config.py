"""`tracklane config`, which exports and applies configuration files."""

from pathlib import Path
from typing import Any

import click

from tracklane.cli import options
from tracklane.pipeline.config.file import load_config, write_config
from tracklane.pipeline.config.reconcile import apply_config, running_config


@click.group()
def config() -> None:
    """Write out what is running, or bring it in line with a file."""


@config.command()
@options.pipeline
def export(**where: Any) -> None:
    """Print the running cameras and settings as a configuration file.

    A password that was typed in is replaced by a variable.
    """
    text, variables = write_config(running_config(options.find_servers(**where)))
    click.echo(text, nl=False)
    if variables:
        click.echo(f"Passwords are left out. Before using this file, set {', '.join(variables)}.", err=True)


@config.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.pipeline
def apply(file: Path, **where: Any) -> None:
    """Add, change and remove cameras to match FILE.

    Only cameras that an earlier `apply` added are removed. The file's default model is not used.
    """
    wanted = load_config(file)
    changes = apply_config(options.find_servers(**where), wanted)
    click.echo("\n".join(changes) or "Nothing changed.")
