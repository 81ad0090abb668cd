"""Prints the scores of a detector or a classifier on images, and of the pipeline on a video."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tracklane.pipeline.evaluation.video import VideoScores
    from tracklane.training.classifier_scores import ClassifierScores
    from tracklane.training.scores import Scores

_MAX_CONFUSIONS = 10


def printable(name: str) -> str:
    """Escapes a class name that holds control characters, which a terminal would obey."""
    return name if name.isprintable() else repr(name)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def print_scores(scores: Scores) -> None:
    """Prints a detector's AP, in all and by class."""
    summary = {
        "AP": scores.ap,
        "AP50": scores.ap50,
        "AP75": scores.ap75,
        "AP small": scores.ap_small,
        "AP medium": scores.ap_medium,
        "AP large": scores.ap_large,
        "VOC07 mAP": scores.voc07,
    }
    for title, value in summary.items():
        click.echo(f"{title:10} {_percent(value):>5}")
    click.echo("\nObjects     AP   AP50  VOC07  Class")
    for row in scores.classes:
        figures = " ".join(f"{_percent(value):>6}" for value in (row.ap, row.ap50, row.voc07))
        click.echo(f"{row.objects:7} {figures}  {printable(row.name)}")


def print_classifier_scores(scores: ClassifierScores) -> None:
    """Prints a classifier's accuracy, each class's figures, and its commonest mistakes."""
    click.echo(f"Accuracy          {_percent(scores.accuracy):>5}")
    click.echo(f"Balanced accuracy {_percent(scores.balanced_accuracy):>5}")
    click.echo("\nImages  Recall  Precision  Class")
    for row in scores.classes:
        click.echo(
            f"{row.images:6} {_percent(row.recall):>7} {_percent(row.precision):>10}  {printable(row.name)}"
        )
    if scores.confusions:
        click.echo("\nImages  Mistake")
    for pair in scores.confusions[:_MAX_CONFUSIONS]:
        click.echo(f"{pair.images:6}  {printable(pair.actual)} taken for {printable(pair.predicted)}")


def print_video_scores(scores: VideoScores) -> None:
    """Prints how well a video was tracked, and any counts beside those of its labels."""
    classes = ", ".join(map(printable, scores.classes)) or "all its classes"
    click.echo(f"{scores.model}, tracking {classes}, on {scores.frames} frames")
    summary = {"HOTA": scores.hota, "DetA": scores.deta, "AssA": scores.assa, "IDF1": scores.idf1}
    for title, value in summary.items():
        click.echo(f"{title:5} {_percent(value):>5}")
    click.echo(f"IDs   {scores.found_ids:5}, for {scores.labelled_ids} labelled objects")
    if not scores.counts:
        return
    click.echo("\nLabelled  Counted  Error  Line or zone")
    for row in scores.counts:
        error = f"{row.error:+}" if row.error else "0"
        click.echo(f"{row.labelled:8} {row.counted:8} {error:>6}  {row.name}, {row.direction}")
    share = f" ({scores.count_errors / scores.labelled_count:.1%})" if scores.labelled_count else ""
    click.echo(f"Count errors: {scores.count_errors} of {scores.labelled_count}{share}")
