"""`tracklane tail`, which prints results as they are published."""

from typing import Any

import click

from tracklane.cli import options
from tracklane.pipeline.outputs.tail import follow_lines
from tracklane.pipeline.transport.reader import Topic


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--events", is_flag=True, help="Print events instead of tracks.")
@options.pipeline
def tail(names: tuple[str, ...], events: bool, **where: Any) -> None:
    """Print results as they are published, as JSON lines, until Ctrl-C.

    Starts with each camera's newest message. Without a NAME it follows all cameras, new ones too.
    """
    topic = Topic.EVENTS if events else Topic.TRACKS
    for lines in follow_lines(options.find_servers(**where).results, topic, names):
        click.echo(lines)
