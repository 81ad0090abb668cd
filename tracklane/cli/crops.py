"""`tracklane crops`, which exports the best crops of a camera's tracks, to be sorted into classes."""

import contextlib
import logging
from pathlib import Path

import click

from tracklane.cli import options, training_options
from tracklane.engines.appearance import appearance_vector
from tracklane.engines.backends import open_runner
from tracklane.engines.crop_model import CropModel
from tracklane.engines.errors import UserError
from tracklane.engines.store import get_bundle
from tracklane.pipeline.crop_export.export import LIVE_MINUTES, fill_folder
from tracklane.pipeline.crop_export.folder import CropFolder, Describe
from tracklane.pipeline.crop_export.source import open_source
from tracklane.pipeline.processor.best_crops import MAX_CROPS
from tracklane.pipeline.supervisor.settings import CameraSettings

log = logging.getLogger(__name__)

_MAX_TRACKS = 20_000


@click.command()
@click.argument("source", metavar="[NAME=]SOURCE")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A new or empty folder.",
)
@click.option(
    "--per-track",
    type=click.IntRange(1, MAX_CROPS),
    default=2,
    show_default=True,
    metavar="N",
    help="The most crops of one track.",
)
@click.option(
    "--max-tracks",
    type=click.IntRange(1, _MAX_TRACKS),
    default=2000,
    show_default=True,
    metavar="N",
    help="Stop after this many tracks.",
)
@click.option(
    "--minutes",
    type=training_options.parse_minutes,
    metavar="M",
    help=f"Stop after this much video.  [default: all of a recording, and {LIVE_MINUTES} of a live camera]",
)
@click.option(
    "--groups",
    type=click.IntRange(1, 500),
    metavar="N",
    help="The folders for each class.  [default: the square root of its number of tracks]",
)
@click.option("--group-by", metavar="MODEL", help="An embedder to group by.  [default: colours]")
@options.model
@options.device
@options.filters
def crops(
    source: str,
    out: Path,
    per_track: int,
    max_tracks: int,
    minutes: float | None,
    groups: int | None,
    group_by: str | None,
    model: options.Model,
    backend: str,
    device: int | None,
    cameras: CameraSettings,
) -> None:
    """Export each track's best crops, in folders of those that look alike.

    SOURCE is a video, a folder of recordings or a live camera. Sort the crops into one folder for each
    class, and `tracklane train classifier` can learn from them.
    """
    detector = model.bundle()
    camera = open_source(source, cameras, detector)
    with contextlib.ExitStack() as stack:
        describe = _open_embedder(group_by, backend, device, stack) if group_by else appearance_vector
        folder = CropFolder(out, camera.name, describe, per_track, max_tracks)
        try:
            fill_folder(folder, camera, detector, backend, device, minutes)
        except KeyboardInterrupt:
            log.info("Stopped. Grouping the crops so far.")
        finally:
            totals = folder.group(groups)
    if not totals.tracks:
        raise UserError(
            f"Nothing was tracked in {camera.name}. `tracklane detect` shows what the model sees."
        )
    click.echo(f"Saved {totals.crops} crops of {totals.tracks} tracks in {totals.groups} folders of {out}")


def _open_embedder(name: str, backend: str, device: int | None, stack: contextlib.ExitStack) -> Describe:
    bundle = get_bundle(name, task="embedder")
    runner = stack.enter_context(contextlib.closing(open_runner(bundle, backend, device)))
    embedder = CropModel(bundle.manifest, runner)
    return lambda crop: embedder.run([crop])[0]
