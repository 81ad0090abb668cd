"""The pictures that show how a training went."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from training.datasets.images import LabelledImage
from training.scores import Curve, Found

FILES = LOSS_FILE, CURVES_FILE, SAMPLES_FILE = "loss.png", "precision-recall.png", "samples.jpg"
_POINTS, _MOST_CURVES = 100, 20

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
    names = sorted(curves, key=lambda name: -curves[name].objects)[:_MOST_CURVES]
    lines = [axes.plot(curves[name].recall, curves[name].precision)[0] for name in names]
    axes.set(xlabel="Recall", ylabel="Precision at an IoU of 0.5", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(lines, [f" {name[:40]}" for name in names], loc="lower left", fontsize="small")
    figure.savefig(out / CURVES_FILE)


def draw_samples(images: Sequence[LabelledImage], results: Sequence[Found], least: float, out: Path) -> None:
    figure = Figure((15, 8), layout="constrained")
    figure.suptitle("Predictions in yellow, labels in dashed green")
    for number, (image, found) in enumerate(zip(images[:6], results, strict=False), 1):
        axes = figure.add_subplot(2, 3, number)
        axes.imshow(image.read())
        axes.set_axis_off()
        boxes = [(item.box, "", "lime", "--") for item in image.annotations]
        for label, score, box in zip(*found, strict=True):
            boxes += [(box, f"{label[:40]} {score:.2f}", "yellow", "-")] * bool(score >= least)
        for (left, top, right, bottom), caption, colour, line in boxes:
            axes.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, ls=line)
            )
            axes.text(left, top, caption, size=7, bbox={"color": colour, "pad": 0.5}, clip_on=True)
    figure.savefig(out / SAMPLES_FILE)
