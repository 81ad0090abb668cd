"""The commands `tracklane train`, `build` and `specialise`.

Each imports its part of `training` only when it runs: that takes torch or other heavy libraries, which
`--help` must not wait for and a serving install does not have.
"""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracklane.cli import options, training_options
from tracklane.cli.embedder import embedder
from tracklane.cli.scores import print_classifier_scores, print_scores, printable
from tracklane.cli.training_options import Change
from tracklane.engines import PRECISIONS, TASKS
from tracklane.engines.errors import needs_full_install
from tracklane.engines.manifest import Size, Task
from tracklane.pipeline.domain.cameras import split_classes
from tracklane.training.detectors import FAMILIES

if TYPE_CHECKING:
    from tracklane.training.specialise.evaluation import Report

_data = click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help=training_options.DATA_HELP,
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


class _TrainCommand(click.Command):
    """The command `train`, which hands `train embedder` over to a command with other options."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and args[0].lower() == "embedder":
            return embedder.make_context(f"{info_name} embedder", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=_TrainCommand)
@click.argument(
    "family", type=click.Choice([*FAMILIES, "finetune", "classifier"], case_sensitive=False), metavar="FAMILY"
)
@_data
@training_options.out("the model goes")
@click.option(
    "--minutes", type=training_options.parse_minutes, metavar="M", help="How long to train.  [default: 10]"
)
@training_options.epochs
@click.option("--from", "start", metavar="MODEL", help="Go on from this model, also with other classes.")
@click.option(
    "--backbone",
    metavar="NAME",
    help="Any of timm's, or `original`.  [default: ResNet-18, or MobileNetV3 for a classifier]",
)
@click.option("--paper", is_flag=True, help="The paper's backbone, input size, anchors and schedule.")
@click.option("--from-scratch", is_flag=True, help="Start the backbone from random weights.")
@training_options.input_size
@click.option("--split", metavar="NAME", help="What to train on.  [default: train]")
@training_options.precision
@training_options.seed
@training_options.changes
@options.device
def train(
    out: Path, device: int | None, changes: Sequence[Change], start: str | None, **settings: Any
) -> None:
    """Train a detector, a classifier or an embedder.

    For a detector, FAMILY is rcnn, fast-rcnn, faster-rcnn, fpn, ssd, yolov1, yolov2, yolov3 or student; or
    `finetune`, which goes on --from a DETR, RT-DETR or D-FINE. `classifier` learns from class folders, and
    `embedder` has a --help of its own. After a kill, the same command goes on where it was.
    """
    with needs_full_install("`tracklane train`"):
        from tracklane.training.train import run  # noqa: PLC0415
        from tracklane.training.train.job import Job  # noqa: PLC0415

        job = Job(changes=dict(changes), **settings)
        if start is not None:
            job = job._replace(starting_model=options.Model(start).bundle(task=None))
        job.check()
        scores: Any
        show: Callable[[Any], None] = print_scores
        if job.family == "classifier":
            from tracklane.training.classifier.task import ClassifierTask  # noqa: PLC0415

            scores, show = run.run_task(lambda: ClassifierTask(job), out, device), print_classifier_scores
        elif job.family == "finetune":
            from tracklane.training.finetune.task import FinetuneTask  # noqa: PLC0415

            scores = run.run_task(lambda: FinetuneTask(job), out, device)
        else:
            scores = run.train(job, out, device)
    if scores:  # Under torchrun, only the main process has them.
        click.echo(f"Trained {out}. Checked on {scores.images} images:")
        show(scores)


@click.command()
@click.argument("model")
@training_options.out("the bundle goes")
@options.backend
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS, case_sensitive=False),
    help="[default: fp16 on a GPU, and on a CPU its fastest floating point]",
)
@click.option(
    "--size",
    type=training_options.parse_size,
    metavar="HxW",
    help="One input size, in place of the model's usual ones.",
)
@click.option(
    "--calibrate",
    metavar="SOURCE",
    help="For int8: a video, camera or image folder like yours; for a classifier or an embedder, of crops.",
)
@options.aspect
@click.option("--svd", is_flag=True, help="Compress a trained model's fully connected layers.")
@click.option(
    "--task",
    type=click.Choice(TASKS, case_sensitive=False),
    help="What to import MODEL as. A classifier's source can be an embedder.  [default: what it is for]",
)
@options.device
@options.hints
def build(model: options.Model, out: Path, size: Size | None, task: Task | None, **settings: Any) -> None:
    """Compile MODEL's engines ahead of time, and check them."""
    with needs_full_install("This build"):
        from tracklane.training.build import build_bundle  # noqa: PLC0415

        bundle = build_bundle(model.bundle(size=size, task=task), out, size=size, **settings)
    click.echo(f"Built {bundle.manifest.name} in {out}")


@click.command()
@click.argument("source")
@training_options.out("the student, its labels and its report go")
@options.model
@click.option(
    "--classes", metavar="A,B", help="What it must learn.  [default: all that are seen often enough]"
)
@click.option(
    "--minutes",
    type=training_options.parse_minutes,
    default="30",
    show_default=True,
    metavar="M",
    help="For all the steps.",
)
@options.aspect
@training_options.input_size
@training_options.changes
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
