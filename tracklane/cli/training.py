"""The commands `tracklane train`, `build` and `specialise`.

Each imports its part of `training` only when it runs: that takes torch or other heavy libraries, which
`--help` must not wait for and a serving install does not have.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import yaml

from tracklane.cli import options
from tracklane.cli.scores import print_scores, printable
from tracklane.engines import PRECISIONS
from tracklane.engines.errors import needs_full_install
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import split_classes
from tracklane.training.detectors import FAMILIES

if TYPE_CHECKING:
    from tracklane.training.specialise.evaluation import Report

Change = tuple[str, Any]
"""One `--set`: a setting's name and its value."""

_data = click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="A folder of Pascal VOC, COCO JSON or YOLO text; or a COCO .json or YOLO data.yaml.",
)


def _parse_size(text: str) -> Size:
    """Parses HEIGHTxWIDTH, or one number for a square."""
    if not (sides := re.fullmatch(r"\s*(\d{1,5})\s*(?:[x\u00d7,*]\s*(\d{1,5})\s*)?", text.lower())):
        raise ValueError(f"{text!r} is not a height and width such as 384x672.")
    return Size(height=int(sides[1]), width=int(sides[2] or sides[1]))


def _parse_change(text: str) -> Change:
    """Parses NAME=VALUE, where the value is YAML."""
    name, equals, value = text.partition("=")
    with contextlib.suppress(yaml.YAMLError):
        if equals:
            return name.strip().lower().replace("-", "_"), yaml.safe_load(value)
    raise ValueError(f"{text!r} is not NAME=VALUE, such as batch=8.")


def _parse_minutes(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d+", text) or not float(text):
        raise ValueError(f"{text!r} is not a number of minutes above 0.")
    return float(text)


_input_size = click.option(
    "--size",
    type=_parse_size,
    metavar="HxW",
    help="The input.  [default: up to 640 a side, as the objects need]",
)
_changes = click.option(
    "--set",
    "changes",
    type=_parse_change,
    multiple=True,
    metavar="NAME=VALUE",
    help="Any other setting of the training.",
)


def _out(what_goes: str) -> Callable[[options.Command], options.Command]:
    """Returns the `--out` option. `what_goes` completes its help, as in "the model goes"."""
    return click.option(
        "--out",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"Where {what_goes}. It is a MODEL for the other commands.",
    )


def _print_report(report: Report, disagreements: Path) -> None:
    click.echo(
        f"\nBeside {report.teacher}, on the last {report.held_out_frames} frames, which were held out:"
    )
    click.echo("Agreement  Agreed  Missed  Invented  Class")
    rows = list(report.classes.items())
    if len(rows) > 1:
        rows.append(("(all)", report.overall))
    for name, metrics in rows:
        figures = f"{metrics.agreement:9.0%} {metrics.agreed:7} {metrics.missed:7} {metrics.invented:9}"
        click.echo(f"{figures}  {printable(name)}")
    click.echo(
        f"{report.speed_up:g} times as fast: {report.student_ms:.1f} ms against {report.teacher_ms:.1f}."
    )
    click.echo(f"The worst disagreements are in {disagreements}.")


@click.command()
@click.argument("family", type=click.Choice(list(FAMILIES), case_sensitive=False), metavar="FAMILY")
@_data
@_out("the model goes")
@click.option("--minutes", type=_parse_minutes, metavar="M", help="How long to train.  [default: 10]")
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
def train(out: Path, device: int | None, changes: Sequence[Change], **job: Any) -> None:
    """Train a detector on labelled images.

    FAMILY is rcnn, fast-rcnn, faster-rcnn, fpn, ssd, yolov1, yolov2, yolov3 or student. After a kill, the
    same command goes on where it was.
    """
    with needs_full_install("`tracklane train`"):
        from tracklane.training.train import run  # noqa: PLC0415
        from tracklane.training.train.job import Job  # noqa: PLC0415

        scores = run.train(Job(changes=dict(changes), **job), out, device)
    if scores:  # Under torchrun, only the main process has them.
        click.echo(f"Trained {out}. Checked on {scores.images} images:")
        print_scores(scores)


@click.command()
@click.argument("model")
@_out("the bundle goes")
@options.backend
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="[default: fp16 on a GPU, and on a CPU its fastest floating point]",
)
@click.option(
    "--size", type=_parse_size, metavar="HxW", help="One input size, in place of the model's usual ones."
)
@click.option("--calibrate", metavar="SOURCE", help="For int8: a video, camera or image folder like yours.")
@options.aspect
@click.option("--svd", is_flag=True, help="Compress a trained model's fully connected layers.")
@options.device
@options.hints
def build(model: options.Model, out: Path, size: Size | None, **settings: Any) -> None:
    """Compile MODEL's engines ahead of time, and check them."""
    with needs_full_install("This build"):
        from tracklane.training.build import build_bundle  # noqa: PLC0415

        bundle = build_bundle(model.bundle(size=size), out, size=size, **settings)
    click.echo(f"Built {bundle.manifest.name} in {out}")


@click.command()
@click.argument("source")
@_out("the student, its labels and its report go")
@options.model
@click.option(
    "--classes", metavar="A,B", help="What it must learn.  [default: all that are seen often enough]"
)
@click.option(
    "--minutes", type=_parse_minutes, default="30", show_default=True, metavar="M", help="For all the steps."
)
@options.aspect
@_input_size
@_changes
@options.device
def specialise(
    out: Path, model: options.Model, classes: str | None, changes: Sequence[Change], **settings: Any
) -> None:
    """Make a small, fast model for one fixed camera, with no labelling by hand.

    --model is the teacher: it labels SOURCE, a recording or a live camera, and later audits the student.
    The same command goes on after a kill, and trains again after the labels were corrected.
    """
    began = time.monotonic()
    with needs_full_install("`tracklane specialise`"):
        from tracklane.training.specialise import run  # noqa: PLC0415

        config = run.DistillConfig(
            teacher=model.bundle(),
            out=out,
            classes=split_classes(classes or ""),
            changes=dict(changes),
            **settings,
        )
        run.specialise(config, began, _print_report)
    click.echo(f"Give it to a camera with: tracklane model set {shlex.quote(str(out))} --camera NAME")
