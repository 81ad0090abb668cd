"""`tracklane eval`, which measures a model on labelled images, or the whole pipeline on a labelled video."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from tracklane.cli import options
from tracklane.cli.scores import print_classifier_scores, print_scores, print_video_scores
from tracklane.cli.training_options import DATA_HELP
from tracklane.engines.errors import UserError, needs_full_install
from tracklane.pipeline.supervisor.settings import CameraSettings


@click.command("eval")
@click.argument("model")
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help=f"Images. {DATA_HELP}",
)
@click.option("--split", metavar="NAME", help="Which images to measure on.  [default: val, else test]")
@click.option("--video", metavar="FILE", help="Or a video, or a folder of its frames.")
@click.option(
    "--tracks",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The video's labels, as MOTChallenge text.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
@options.backend
@options.device
@options.hints
@options.camera
def evaluate(
    model: options.Model,
    data: Path | None,
    split: str | None,
    video: str | None,
    tracks: Path | None,
    cameras: CameraSettings,
    as_json: bool,
    backend: str,
    device: int | None,
) -> None:
    """Measure MODEL on labelled images, or on a labelled video.

    With --data it gives a detector's COCO AP and VOC07 mAP, or a classifier's accuracy. With --video and
    --tracks it gives HOTA and IDF1, and the errors in the count of each --line and --zone. The options of a
    camera then apply as in `tracklane run`, except that without --classes it tracks the labelled classes.
    """
    if data and not (video or tracks):
        if cameras != CameraSettings():
            raise UserError("A camera's options, such as --classes and --line, are for --video only.")
        _evaluate_images(model, data, split, as_json, backend, device)
    elif video and tracks and not (data or split):
        _evaluate_video(model, video, tracks, cameras, as_json, backend, device)
    else:
        raise click.UsageError("Give either --data for images, or both --video and --tracks for a video.")


def _evaluate_images(
    model: options.Model, data: Path, split: str | None, as_json: bool, backend: str, device: int | None
) -> None:
    with needs_full_install("`tracklane eval --data`"):
        from tracklane.training.datasets import Dataset  # noqa: PLC0415
        from tracklane.training.datasets.class_folders import ClassFolders  # noqa: PLC0415
        from tracklane.training.evaluate import evaluate_classifier, evaluate_model  # noqa: PLC0415

        bundle = model.bundle(task=None)
        show: Callable[[Any], None]
        scores: Any
        if bundle.manifest.task == "classifier":
            name, engine, scores = evaluate_classifier(
                bundle, ClassFolders(data).read(split), backend, device
            )
            show = print_classifier_scores
        else:
            bundle.manifest.require_task("detector")
            name, engine, scores = evaluate_model(bundle, Dataset(data).read(split), backend, device)
            show = print_scores
    if as_json:
        click.echo(msgspec.json.encode({**msgspec.to_builtins(scores), "model": name, "engine": engine}))
    else:
        click.echo(f"{name} with {engine}, on {scores.images} images")
        show(scores)


def _evaluate_video(
    model: options.Model,
    video: str,
    tracks: Path,
    settings: CameraSettings,
    as_json: bool,
    backend: str,
    device: int | None,
) -> None:
    # These load the video libraries and Numba, which --help must not wait for.
    from tracklane.pipeline.config.intake import make_camera  # noqa: PLC0415
    from tracklane.pipeline.evaluation.video import evaluate_video  # noqa: PLC0415

    camera = make_camera("video", video, settings.options, settings.loop, start_time=settings.start_time)
    if camera.live:
        raise UserError("--video must be a recording that is played once, and not a live camera or a loop.")
    camera = msgspec.structs.replace(camera, shapes=settings.shapes.checked())
    scores = evaluate_video(camera, tracks, model.bundle, backend, device)
    if as_json:
        click.echo(msgspec.json.encode(scores))
    else:
        print_video_scores(scores)
