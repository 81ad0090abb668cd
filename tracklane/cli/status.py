"""`tracklane status`, which shows the cameras and workers of a running pipeline."""

from typing import Any

import click

from tracklane.cli import options
from tracklane.cli.display import console, counts_table, totals_table, workers_table
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import with_statuses


@click.command()
@options.pipeline
def status(**where: Any) -> None:
    """Show how each camera and worker is doing."""
    servers, screen = options.find_servers(**where), console()
    cameras = with_statuses(servers.results, list(Registry(servers.results).cameras().values()))
    screen.print(totals_table(cameras, with_state=True) if cameras else "No cameras.", "", sep="\n")
    if (counts := counts_table(cameras)).rows:
        screen.print(counts, "", sep="\n")
    for camera, each in cameras:
        if advice := each.health.still_decoding.advice:
            screen.print(f"{camera.name} is decoded even while it is still, because {advice}.", "", sep="\n")
    screen.print(workers_table(heartbeats.all_workers(servers.queues)))
