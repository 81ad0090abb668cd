"""`tracklane train`, `build`, `eval` and `specialise`."""

import contextlib
import re
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tracklane.cli import options
from tracklane.engines import PRECISIONS
from tracklane.training.detectors import FAMILIES

_data = click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="A folder of Pascal VOC, COCO JSON or YOLO text; or a COCO .json or YOLO data.yaml.",
)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*(\d{1,5})\s*(?:[x\u00d7,*]\s*(\d{1,5})\s*)?", text.lower())):
        raise ValueError(f"{text!r} is not a height and width such as 384x672.")
    return int(sides[1]), int(sides[2] or sides[1])


def _change(text: str) -> tuple[str, Any]:
    import yaml

    name, equals, value = text.partition("=")
    with contextlib.suppress(yaml.YAMLError):
        if equals:
            return name.strip().lower().replace("-", "_"), yaml.safe_load(value)
    raise ValueError(f"{text!r} is not NAME=VALUE, such as batch=8.")


def _minutes(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d+", text) or not float(text):
        raise ValueError(f"{text!r} is not a number of minutes above 0.")
    return float(text)


_input_size = click.option(
    "--size", type=_size, metavar="HxW", help="The input.  [default: up to 640 a side, as the objects need]"
)
_changes = click.option(
    "--set",
    "changes",
    type=_change,
    multiple=True,
    metavar="NAME=VALUE",
    help="Any other setting of the training.",
)


def _out(what_goes: str) -> Callable[[options.Command], options.Command]:
    return click.option(
        "--out",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"Where {what_goes}. It is a MODEL for the other commands.",
    )


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _print_scores(scores: Any) -> None:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{100 * value:.1f}"

    for name in ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "voc07"):
        title = name.replace("ap", "AP").replace("_", " ").replace("voc07", "VOC07 mAP")
        click.echo(f"{title:10} {shown(getattr(scores, name)):>5}")
    click.echo("\nObjects     AP   AP50  VOC07  Class")
    for row in scores.classes:
        figures = " ".join(f"{shown(value):>6}" for value in (row.ap, row.ap50, row.voc07))
        click.echo(f"{row.objects:7} {figures}  {_printable(row.name)}")


@click.command()
@click.argument("family", type=click.Choice(list(FAMILIES), case_sensitive=False), metavar="FAMILY")
@_data
@_out("the model goes")
@click.option("--minutes", type=_minutes, metavar="M", help="How long to train.  [default: 10]")
@click.option("--epochs", type=click.IntRange(1, 10**6), metavar="N", help="Or how often to see each image.")
@click.option("--backbone", metavar="NAME", help="Any of timm's, or `original`.  [default: resnet18.a1_in1k]")
@click.option("--paper", is_flag=True, help="The paper's backbone, input size, anchors and schedule.")
@click.option("--from-scratch", is_flag=True, help="Start the backbone from random weights.")
@_input_size
@click.option("--split", metavar="NAME", help="What to train on.  [default: train]")
@click.option(
    "--precision",
    type=click.Choice(("fp32", "bf16", "fp16"), case_sensitive=False),
    help="[default: mixed precision where the machine is faster in it]",
)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, metavar="N", help="For all that is random.")
@_changes
@options.device
def train(out: Path, device: int | None, size: tuple[int, int] | None, changes: Any, **job: Any) -> None:
    """Train a detector on labelled images.

    FAMILY is rcnn, fast-rcnn, faster-rcnn, fpn, ssd, yolov1, yolov2, yolov3 or student. After a kill, the
    same command goes on where it was.
    """
    from tracklane.engines.manifest import Size
    from tracklane.training.train.job import Job
    from tracklane.training.train.run import train

    if scores := train(Job(size=size and Size(*size), changes=dict(changes), **job), out, device):
        click.echo(f"Trained {out}. Checked on {scores.images} images:")
        _print_scores(scores)


@click.command()
@click.argument("model")
@_out("the bundle goes")
@options.backend
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="[default: fp16 on a GPU, and on a CPU its fastest floating point]",
)
@click.option("--size", type=_size, metavar="HxW", help="One input size, in place of the model's usual ones.")
@click.option("--calibrate", metavar="SOURCE", help="For int8: a video, camera or image folder like yours.")
@click.option("--svd", is_flag=True, help="Compress a trained model's fully connected layers.")
@options.device
@options.hints
def build(model: options.Model, size: tuple[int, int] | None, **settings: Any) -> None:
    """Compile MODEL's engines ahead of time, and check them."""
    from tracklane.engines.manifest import Size
    from tracklane.training.build import build_bundle

    wanted = size and Size(*size)
    bundle = build_bundle(model.bundle(size=wanted), size=wanted, **settings)
    click.echo(f"Built {bundle.manifest.name} in {settings['out']}")


@click.command("eval")
@click.argument("model")
@_data
@click.option("--split", metavar="NAME", help="What to measure on.  [default: val, else test]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with figures from 0 to 1.")
@options.backend
@options.device
@options.hints
def evaluate(
    model: options.Model, data: Path, split: str | None, as_json: bool, backend: str, device: int | None
) -> None:
    """Measure MODEL's COCO AP and VOC07 mAP on labelled images."""
    import msgspec

    from tracklane.engines.backends import open_runner
    from tracklane.training.datasets import Dataset
    from tracklane.training.evaluate import detect_all, warn_of_unknown_classes
    from tracklane.training.scores import score

    images, bundle = Dataset(data).read(split), model.bundle()
    name = bundle.manifest.name
    warn_of_unknown_classes(bundle.manifest, images)
    with contextlib.closing(open_runner(bundle, backend, device)) as runner:
        scores = score(images, detect_all(bundle.manifest, runner, images))
    if as_json:
        click.echo(
            msgspec.json.encode({**msgspec.to_builtins(scores), "model": name, "engine": runner.description})
        )
    else:
        click.echo(f"{name} with {runner.description}, on {scores.images} images")
        _print_scores(scores)


def _print_report(report: Any) -> None:
    click.echo(
        f"\nBeside {report.teacher}, on the last {report.held_out_frames} frames, which were held out:"
    )
    click.echo("Agreement  Agreed  Missed  Invented  Class")
    for name, marks in [*report.classes.items(), *[("(all)", report.overall)] * (len(report.classes) > 1)]:
        figures = f"{marks.agreement:9.0%} {marks.agreed:7} {marks.missed:7} {marks.invented:9}"
        click.echo(f"{figures}  {_printable(name)}")
    click.echo(
        f"{report.speed_up:g} times as fast: {report.student_ms:.1f} ms against {report.teacher_ms:.1f}."
    )


@click.command()
@click.argument("source")
@_out("the student, its labels and its report go")
@options.model
@click.option(
    "--classes", metavar="A,B", help="What it must learn.  [default: all that are seen often enough]"
)
@click.option(
    "--minutes", type=_minutes, default="30", show_default=True, metavar="M", help="For all the steps."
)
@_input_size
@_changes
@options.device
def specialise(
    source: str, out: Path, model: options.Model, classes: str | None, size: Any, changes: Any, **course: Any
) -> None:
    """Make a small, fast model for one fixed camera, with no labelling by hand.

    --model is the teacher: it labels SOURCE, a recording or a live camera, and later audits the student.
    The same command goes on after a kill, and trains again after the labels were corrected.
    """
    began = time.monotonic()
    from tracklane.engines.manifest import Size
    from tracklane.pipeline.domain.cameras import split_classes
    from tracklane.training.specialise.run import Course, specialise
    from tracklane.training.specialise.workplace import DISAGREEMENTS_FILE

    def show(report: Any) -> None:
        _print_report(report)
        click.echo(f"The worst disagreements are in {out / DISAGREEMENTS_FILE}.")

    course |= {"size": size and Size(*size), "changes": dict(changes)}
    specialise(Course(source, model.bundle(), out, split_classes(classes or ""), **course), began, show)
    click.echo(f"Give it to a camera with: tracklane model set {shlex.quote(str(out))} --camera NAME")
