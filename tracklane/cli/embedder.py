"""The command `tracklane train embedder`. Like the other trainings, it imports torch only when it runs."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracklane.cli import options, training_options
from tracklane.cli.training_options import Change
from tracklane.engines.errors import needs_full_install
from tracklane.pipeline.supervisor.settings import CameraSettings

if TYPE_CHECKING:
    from tracklane.training.embedder.task import Check

log = logging.getLogger(__name__)

_DEFAULT_MINUTES = 3


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="RECORDING...")
@training_options.out("the embedder goes")
@click.option(
    "--minutes",
    type=training_options.parse_minutes,
    metavar="M",
    help=f"How long to train, after tracking.  [default: {_DEFAULT_MINUTES}]",
)
@training_options.epochs
@click.option("--from", "start", metavar="MODEL", help="Go on from an embedder that this command made.")
@click.option("--backbone", metavar="NAME", help="One of timm's convolutional ones.  [default: ResNet-18]")
@click.option("--from-scratch", is_flag=True, help="Start the backbone from random weights.")
@click.option(
    "--size",
    type=training_options.parse_size,
    metavar="HxW",
    help="The input.  [default: 64x32 for upright objects, else 64x64]",
)
@training_options.precision
@training_options.seed
@training_options.changes
@options.model
@options.device
@options.filters
def embedder(
    sources: Sequence[str],
    out: Path,
    start: str | None,
    changes: Sequence[Change],
    model: options.Model,
    backend: str,
    device: int | None,
    cameras: CameraSettings,
    **settings: Any,
) -> None:
    """Learn to tell a site's objects apart from its own tracks, with no labels.

    Each RECORDING is a video or a folder of videos, and --model is the detector that tracks it. After a
    kill, the same command tracks again, and goes on training where it was.
    """
    with needs_full_install("`tracklane train`"):
        from tracklane.pipeline.crop_export.source import open_source  # noqa: PLC0415
        from tracklane.training.embedder.task import EmbedderTask  # noqa: PLC0415
        from tracklane.training.embedder.tracks import read_tracks  # noqa: PLC0415
        from tracklane.training.train import run, transfer  # noqa: PLC0415
        from tracklane.training.train.job import Job  # noqa: PLC0415

        job = Job("embedder", Path(), changes=dict(changes), **settings)
        if not (job.minutes or job.epochs):
            job = job._replace(minutes=_DEFAULT_MINUTES)
        if start is not None:
            earlier = options.Model(start).bundle(task=None)
            transfer.check_start(earlier, job.family)
            job = job._replace(starting_model=earlier)
        job.check()
        detector = model.bundle()
        recordings = [open_source(source, cameras, detector) for source in sources]
        check = run.run_task(
            lambda: EmbedderTask(job, read_tracks(recordings, detector, backend, device)), out, device
        )
    if check:  # Under torchrun, only the main process has it.
        _print_check(check, out)


def _print_check(check: Check, out: Path) -> None:
    click.echo(f"Trained {out}. A camera uses it with `search: {{model: {json.dumps(str(out.resolve()))}}}`.")
    if not (check.by_colour and check.with_embedder):
        log.warning("There were too few tracks to check it. On new objects it may be no better than colours.")
        return
    click.echo(f"Finding {check.held_out} tracks again that it did not learn from:")
    click.echo(f"  by colours alone:  {check.by_colour}\n  with the embedder: {check.with_embedder}")
    if check.with_embedder.first <= check.by_colour.first:
        log.warning("It is no better than colours alone. Give it more footage, or use `search: true`.")
