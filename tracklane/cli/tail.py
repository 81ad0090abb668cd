"""`tracklane tail`."""

import time
from typing import Any

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError, suggestion

_TAIL_POLL_SECONDS = 0.05


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--events", is_flag=True, help="Print events instead of tracks.")
@options.pipeline
def tail(names: tuple[str, ...], events: bool, **where: Any) -> None:
    """Print results as they are published, as JSON lines, until Ctrl-C.

    Starts with each camera's newest message. Without a NAME it follows all cameras, new ones too.
    """
    from tracklane.pipeline.transport import keys
    from tracklane.pipeline.transport.connection import read_streams
    from tracklane.pipeline.transport.registry import Registry

    client = options.find_servers(**where).results
    registry, key_of = Registry(client), keys.events if events else keys.tracks
    for name in set(names) - set(registry.cameras()):
        if not client.exists(key_of(name)):
            raise UserError(f"There is no camera named {name!r}.{suggestion(name, registry.cameras())}")
    cursors: dict[str, bytes] = {}
    while True:
        for key in set(map(key_of, names or registry.cameras())) - cursors.keys():
            newest_two = client.xrevrange(key, count=2)
            cursors[key] = newest_two[1][0] if len(newest_two) == 2 else b"0-0"
        streams = read_streams(client, cursors.items(), 1000)
        for key, entries in zip(list(cursors), streams, strict=True):
            if entries:
                cursors[key] = entries[-1][0]
                click.echo(b"\n".join(fields[b"data"] for _, fields in entries))
        if not any(streams):
            time.sleep(_TAIL_POLL_SECONDS)
