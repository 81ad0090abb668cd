"""`tracklane detect`, which finds objects in still images and in single frames of video."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import cv2
import msgspec
from msgspec.structs import replace

from tracklane.cli import options
from tracklane.engines import MAX_IMAGE_PIXELS
from tracklane.engines.errors import UserError, suggestion
from tracklane.pipeline.config.file import load_config
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.diagnostics.detect import Inspection, Inspector
from tracklane.pipeline.domain.cameras import Camera, CameraOptions, file_stem
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.sources import Kind, check_source, default_name, has_variables, kind_of
from tracklane.pipeline.domain.tuning import check_settings, named_classes
from tracklane.pipeline.outputs.stills import free_names
from tracklane.pipeline.supervisor.run_folder import new_run_folder
from tracklane.pipeline.supervisor.settings import CameraSettings
from tracklane.pipeline.video.folders import STILL_SUFFIXES

log = logging.getLogger(__name__)

_VIDEOS_LIKE_IMAGES = {".mjpeg", ".mjpg"}
"""The suffixes of videos that begin with a whole JPEG."""


class _Subject(NamedTuple):
    """What is to be looked at, and with which settings."""

    sources: Sequence[str]
    model: ModelSpec
    options: CameraOptions
    shapes: Shapes


def _seconds(text: str) -> float:
    """Parses seconds, `M:SS` or `H:MM:SS`."""
    if not (match := re.fullmatch(r"(\d{1,9}(?::[0-5]?\d){0,2}(?:\.\d*)?|\.\d+) ?s?", text.strip())):
        raise ValueError(f"{text!r} is not a time into the video, such as 83.5 or 1:23.")
    return sum(float(part) * 60.0**place for place, part in enumerate(reversed(match[1].split(":"))))


@click.command()
@click.argument("sources", nargs=-1, metavar="IMAGE|VIDEO|URL...")
@click.option(
    "--at", type=_seconds, metavar="TIME", help="How far into a video, in seconds or as 1:23.  [default: 0]"
)
@click.option("--rejected", is_flag=True, help="Also show the detections that were rejected, and why.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Take the model and settings from this file. Options override them.",
)
@click.option(
    "--camera",
    metavar="NAME",
    help="The camera in --config whose settings apply, and whose source is read if you give none.",
)
@options.model
@options.device
@options.filters
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the drawn copies go.  [default: a new folder under runs/]",
)
def detect(
    sources: Sequence[str],
    at: float | None,
    rejected: bool,
    config: Path | None,
    camera: str | None,
    model: options.Model,
    backend: str,
    device: int | None,
    cameras: CameraSettings,
    out: Path | None,
) -> None:
    """Detect objects in images, or in one frame of a video or camera.

    Prints a line of JSON for each picture, and saves a copy of it with the boxes drawn.
    """
    subject = _with_config(_Subject(sources, model, cameras.options, cameras.shapes), config, camera)
    if not subject.sources:
        raise click.UsageError("Give an image, a video or a camera's URL, or --config with --camera.")
    check_settings(subject.options, subject.shapes.checked())
    are_images = list(map(_is_image, subject.sources))
    images = [Path(each) for each, is_image in zip(subject.sources, are_images, strict=True) if is_image]
    videos = [
        _video(each, subject.options)
        for each, is_image in zip(subject.sources, are_images, strict=True)
        if not is_image
    ]
    if at and all(each.live for each in videos):
        raise click.UsageError("--at is for recorded video. An image or a live camera has only one time.")
    bundle = subject.model.bundle()
    bundle.manifest.resolve_classes(named_classes(subject.options, subject.shapes))
    if images:
        bundle.manifest.require_network("it cannot run on single pictures")

    unreadable = []
    with Inspector(
        bundle, subject.options, subject.shapes, backend=backend, device=device, with_rejected=rejected
    ) as inspector:
        out = out or new_run_folder()
        out.mkdir(parents=True, exist_ok=True)
        drawn = free_names(
            [*(each.name for each in images), *(f"{file_stem(v.name)}.jpg" for v in videos)], out
        )
        for path, result in zip(images, inspector.images(images, drawn), strict=True):
            if result is None:
                unreadable.append(str(path))
            else:
                _print(result)
        for video, copy in zip(videos, drawn[len(images) :], strict=True):
            _print(inspector.video(video, at or 0.0, copy))
    if unreadable:
        raise UserError(
            f"Not an image of up to {MAX_IMAGE_PIXELS // 10**6} million pixels: {', '.join(unreadable)}."
        )
    log.info("Drawn with %s in %s", inspector.description, out)


def _with_config(given: _Subject, path: Path | None, name: str | None) -> _Subject:
    """Fills in what the command leaves out from a configuration file's camera `name`, and its defaults."""
    if not path:
        if name is not None:
            raise click.UsageError("--camera names a camera in the file that --config gives.")
        return given
    config = load_config(path)
    if name is None and len(config.cameras) == 1:
        (name,) = config.cameras
    sources, chosen, shapes = given.sources, given.options, given.shapes
    if name is not None:
        if not (section := config.cameras.get(name)):
            raise UserError(f"{path} has no camera named {redact(name)!r}.{suggestion(name, config.cameras)}")
        sources, chosen, shapes = (
            sources or [section.source],
            chosen.over(section),
            shapes.over(section.shapes),
        )
    chosen = chosen.over(config.defaults)
    model = given.model._replace(name=given.model.name or chosen.model or config.model)
    return _Subject(sources, model, replace(chosen, model=None), shapes)


def _is_image(source: str) -> bool:
    """Returns whether a source is a still image. Refuses a path that does not exist."""
    check_source(source)
    if kind_of(source) is not Kind.PATH or has_variables(source):
        return False
    path = Path(source)
    if not path.exists() and not re.search(r"[*?\[]", source):
        raise UserError(f"{redact(source)} does not exist.")
    if not path.is_file() or path.suffix.lower() in _VIDEOS_LIKE_IMAGES:
        return False
    # OpenCV crashes on a name that is not UTF-8, unless it is given as bytes.
    name: Any = os.fsencode(source)
    return path.suffix.lower() in STILL_SUFFIXES or cv2.haveImageReader(name)


def _video(source: str, chosen: CameraOptions) -> Camera:
    try:
        return make_camera(default_name(source), source, chosen)
    except UserError as error:
        if kind_of(source) is Kind.PATH and Path(source).is_file():
            raise UserError(f"Not an image or a video. {error}") from None
        raise


def _print(result: Inspection) -> None:
    """Prints a picture's JSON, and for a reader, on standard error, each rejection."""
    click.echo(msgspec.json.format(msgspec.json.encode(result), indent=0))
    if result.rejected is not None:
        log.info("%s: %d accepted, %d rejected", result.image, len(result.objects), len(result.rejected))
        for each in result.rejected:
            left, top, *_ = each.box
            log.info("  %s %.2f at %.0f, %.0f: %s", each.label, each.score, left, top, each.detail)
