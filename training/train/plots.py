"""The plots that show how a training went: its losses, precision-recall curves and sample predictions."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tracklane.training.datasets.images import LabelledImage
from tracklane.training.scores import ImageDetections, PrecisionRecallCurve

LOSS_FILE = "loss.png"
CURVES_FILE = "precision-recall.png"
SAMPLES_FILE = "samples.jpg"
MAX_LABEL_LENGTH = 40
_MAX_LOSS_POINTS = 100
_MAX_CURVES = 20
_PANEL_ROWS, _PANEL_COLUMNS = 2, 3

matplotlib.rcParams["text.parse_math"] = False  # A class may have dollar signs in its name.


class Outline(NamedTuple):
    """A box to draw on an image."""

    box: Sequence[float]
    """Corners in the image's pixels."""
    caption: str
    colour: str
    line_style: str = "-"


def plot_losses(losses: Mapping[str, Sequence[float]], out: Path) -> None:
    """Plots each named loss by step, smoothed, into the folder `out`."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, values in losses.items():
        points = np.array([range(1, len(values) + 1), values])
        spans = np.array_split(points, min(_MAX_LOSS_POINTS, len(values)), axis=1)
        steps, means = np.transpose([span.mean(axis=1) for span in spans])
        axes.plot(steps, means, label=name)
    # The first steps' losses would flatten all the others.
    top = 2 * max(float(np.quantile(values, 0.9)) for values in losses.values())
    axes.set(xlabel="Step", ylabel="Loss", ylim=(0, top or None))
    axes.legend()
    figure.savefig(out / LOSS_FILE)


def plot_curves(curves: Mapping[str, PrecisionRecallCurve], out: Path) -> None:
    """Plots the precision-recall curves of the most frequent classes into the folder `out`."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    names = sorted(curves, key=lambda name: -curves[name].objects)[:_MAX_CURVES]
    lines = [axes.plot(curves[name].recall, curves[name].precision)[0] for name in names]
    axes.set(xlabel="Recall", ylabel="Precision at an IoU of 0.5", xlim=(0, 1), ylim=(0, 1.02))
    # Without the space, matplotlib would hide a name that starts with an underscore.
    axes.legend(lines, [f" {name[:MAX_LABEL_LENGTH]}" for name in names], loc="lower left", fontsize="small")
    figure.savefig(out / CURVES_FILE)


def draw_samples(
    images: Sequence[LabelledImage], results: Sequence[ImageDetections], min_score: float, out: Path
) -> None:
    """Draws the first images with their labels and predictions into the folder `out`."""

    def outlines(image: LabelledImage, found: ImageDetections) -> list[Outline]:
        labelled = [Outline(item.box, "", "lime", "--") for item in image.annotations]
        predicted = [
            Outline(box, f"{label[:MAX_LABEL_LENGTH]} {score:.2f}", "yellow")
            for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True)
            if score >= min_score
        ]
        return labelled + predicted

    panels = ((image, outlines(image, found)) for image, found in zip(images, results, strict=True))
    draw_panels("Predictions in yellow, labels in dashed green", panels, out / SAMPLES_FILE)


def draw_panels(title: str, panels: Iterable[tuple[LabelledImage, list[Outline]]], path: Path) -> None:
    """Saves a grid of the first six images, each with its outlines."""
    figure = Figure((15, 8), layout="constrained")
    figure.suptitle(title)
    for number, (image, outlines) in enumerate(itertools.islice(panels, _PANEL_ROWS * _PANEL_COLUMNS), 1):
        axes = figure.add_subplot(_PANEL_ROWS, _PANEL_COLUMNS, number)
        axes.imshow(image.read())
        axes.set_axis_off()
        for (left, top, right, bottom), caption, colour, line_style in outlines:
            axes.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, ls=line_style)
            )
            axes.text(left, top, caption, size=7, bbox={"color": colour, "pad": 0.5}, clip_on=True)
    figure.savefig(path)
