"""`tracklane detect`, which finds objects in still images."""

import json
import logging
from contextlib import closing
from pathlib import Path

import click

from tracklane.cli import options
from tracklane.engines import MAX_IMAGE_PIXELS
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.stills import detect_stills
from tracklane.pipeline.supervisor.run_folder import new_run_folder

log = logging.getLogger(__name__)


@click.command()
@click.argument(
    "images",
    nargs=-1,
    required=True,
    metavar="IMAGE...",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@options.model
@options.device
@options.classes
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the drawn copies go.  [default: a new folder under runs/]",
)
def detect(
    images: tuple[Path, ...],
    model: options.Model,
    backend: str,
    device: int | None,
    classes: tuple[str, ...] | None,
    out: Path | None,
) -> None:
    """Detect objects in still images.

    Prints a line of JSON for each image, and saves a copy of it with the boxes drawn.
    """
    bundle = model.bundle()
    wanted = bundle.manifest.resolve_classes(classes or ())
    unreadable = []
    with closing(open_runner(bundle, backend, device)) as runner:
        out = out or new_run_folder()
        out.mkdir(parents=True, exist_ok=True)
        results = detect_stills(Detector(bundle.manifest, runner), images, wanted, out)
        for path, result in zip(images, results, strict=True):
            if result is None:
                unreadable.append(str(path))
            else:
                click.echo(json.dumps(result))
    if unreadable:
        raise UserError(
            f"Not an image of up to {MAX_IMAGE_PIXELS // 10**6} million pixels: {', '.join(unreadable)}."
        )
    log.info("Drawn with %s in %s", runner.description, out)
