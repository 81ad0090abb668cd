"""The pictures that show how a training went."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tracklane.training.datasets.images import LabelledImage
from tracklane.training.scores import Curve, Found

FILES = LOSS_FILE, CURVES_FILE, SAMPLES_FILE = "loss.png", "precision-recall.png", "samples.jpg"
_POINTS, _MAX_CURVES = 100, 20

matplotlib.rcParams["text.parse_math"] = False  # A class may have dollar signs in its name.


def plot_losses(losses: Mapping[str, Sequence[float]], out: Path) -> None:
    axes = (figure := Figure(layout="constrained")).subplots()
    for name, values in losses.items():
        spans = np.array_split(
            np.array([range(1, len(values) + 1), values]), min(_POINTS, len(values)), axis=1
        )
        axes.plot(*np.transpose([span.mean(axis=1) for span in spans]), label=name)
    # The first steps' losses would flatten all the others.
    top = 2 * max(float(np.quantile(values, 0.9)) for values in losses.values())
    axes.set(xlabel="Step", ylabel="Loss", ylim=(0, top or None))
    axes.legend()
    figure.savefig(out / LOSS_FILE)


def plot_curves(curves: Mapping[str, Curve], out: Path) -> None:
    axes = (figure := Figure(layout="constrained")).subplots()
    names = sorted(curves, key=lambda name: -curves[name].objects)[:_MAX_CURVES]
    lines = [axes.plot(curves[name].recall, curves[name].precision)[0] for name in names]
    axes.set(xlabel="Recall", ylabel="Precision at an IoU of 0.5", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(lines, [f" {name[:40]}" for name in names], loc="lower left", fontsize="small")
    figure.savefig(out / CURVES_FILE)


class Outline(NamedTuple):
    box: Sequence[float]
    caption: str
    colour: str
    line: str = "-"


def draw_samples(images: Sequence[LabelledImage], results: Sequence[Found], least: float, out: Path) -> None:
    def outlines(image: LabelledImage, found: Found) -> list[Outline]:
        return [Outline(item.box, "", "lime", "--") for item in image.annotations] + [
            Outline(box, f"{label[:40]} {score:.2f}", "yellow")
            for label, score, box in zip(*found, strict=True)
            if score >= least
        ]

    panels = ((image, outlines(image, found)) for image, found in zip(images, results, strict=True))
    draw_boxes("Predictions in yellow, labels in dashed green", panels, out / SAMPLES_FILE)


def draw_boxes(title: str, panels: Iterable[tuple[LabelledImage, list[Outline]]], path: Path) -> None:
    """On the first six images."""
    figure = Figure((15, 8), layout="constrained")
    figure.suptitle(title)
    for number, (image, outlines) in enumerate(itertools.islice(panels, 6), 1):
        axes = figure.add_subplot(2, 3, number)
        axes.imshow(image.read())
        axes.set_axis_off()
        for (left, top, right, bottom), caption, colour, line in outlines:
            axes.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, ls=line)
            )
            axes.text(left, top, caption, size=7, bbox={"color": colour, "pad": 0.5}, clip_on=True)
    figure.savefig(path)
