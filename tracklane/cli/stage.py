"""`tracklane stage`, which runs one worker."""

from typing import Any

import click

from tracklane.cli import options
from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.supervisor.settings import StageSettings
from tracklane.pipeline.supervisor.stage_process import run_stage


@click.command()
@click.argument("role", type=click.Choice(STAGES))
@options.pipeline
@options.model
@options.device
@options.decoder
@click.option(
    "--shards",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="Inference: spread the picture queues over N cluster slots. Give all its workers the same N.",
)
@options.config
@options.out
@options.history
@options.monitor
@click.option(
    "--supervised", is_flag=True, hidden=True, help="`tracklane run` gives the assignment on standard input."
)
def stage(**settings: Any) -> None:
    """Run one worker of one stage.

    Any number of each can share a Redis, on any machines. Inference loads --model, and any that a camera
    names. A decoder sends the other cameras' pictures to the workers with its --model, or else to the
    longest-running one's. A tracker needs none. Outputs takes its settings from --config, --out and
    --history.
    """
    run_stage(StageSettings(**settings), say=click.echo)
