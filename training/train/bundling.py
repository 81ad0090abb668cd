"""Writes a trained network to the folder that the user gets: a bundle, and plots of how it does."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.engines.detector import Pixels
from tracklane.engines.importers import load_torch_module
from tracklane.engines.manifest import Manifest, Thresholds
from tracklane.training import trained
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.evaluate import detect_all
from tracklane.training.parts.network import Network
from tracklane.training.scores import PrecisionRecallCurve, Scores, curves, score
from tracklane.training.staging import seal, staging
from tracklane.training.train import plots, sizing

log = logging.getLogger(__name__)


def describe(network: Network, labels: Sequence[str], origin: str, out: Path) -> Manifest:
    """Returns the manifest of a trained detector, with thresholds that `write_bundle` will replace."""
    scoring = network.design.scoring
    return Manifest(
        name=out.resolve().name,
        origin=origin,
        importer="trained",
        labels=tuple(labels),
        input=sizing.input_spec(network),
        thresholds=choose_thresholds([], scoring.nms_iou),
        scoring=scoring,
        proposes=network.proposes,
    )


def write_bundle(
    manifest: Manifest,
    save: Callable[[Path], None],
    validation: Sequence[LabelledImage],
    out: Path,
    gpu: int | None,
    export: bool = True,
) -> Scores:
    """Writes a detector's bundle, curves and samples to `out`, and returns its scores on `validation`.

    `save` writes the weights into a folder, as the manifest's importer reads them. The validation images
    also set the bundle's thresholds. The first of them checks the exported graph.
    """
    with staging(out) as folder:
        save(folder)
        bundle = seal(folder, manifest)
        with closing(open_runner(bundle, "torch", gpu)) as runner:
            results = detect_all(manifest, runner, validation)
        by_class = curves(validation, results)
        thresholds = choose_thresholds(by_class.values(), manifest.thresholds.nms_iou)
        manifest = replace(manifest, thresholds=thresholds)
        if export:
            _try_to_export(load_torch_module(bundle), manifest, folder, validation[0].read())
        seal(folder, manifest)
    plots.plot_curves(by_class, out)
    plots.draw_samples(validation, results, manifest.thresholds.confident, out)
    return score(validation, results, by_class)


def choose_thresholds(class_curves: Iterable[PrecisionRecallCurve], nms_iou: float) -> Thresholds:
    """Returns thresholds that report objects from the score at which the classes' mean F1 is highest."""
    candidates = np.arange(5, 91) / 100
    f1 = np.zeros(len(candidates))
    for curve in class_curves:
        reported = np.searchsorted(-curve.scores, -candidates, side="right")
        f1 += 2 * np.append(0, curve.hits.cumsum())[reported] / (reported + curve.objects)
    # The middle of the plateau, since its highest point is chance.
    confident = round(float(np.median(candidates[f1 >= 0.98 * f1.max()])), 2)
    return Thresholds(
        weak=round(confident / 3, 2),
        confident=confident,
        certain=round(confident + (1 - confident) / 4, 2),
        nms_iou=nms_iou,
    )


def _try_to_export(network: torch.nn.Module, manifest: Manifest, folder: Path, picture: Pixels) -> None:
    """Writes the ONNX graph, or warns that there will be none."""
    try:
        trained.write_graph(network, manifest, folder, picture)
    except Exception as error:  # Whatever a backbone trips the exporter with, the training is not lost.
        (folder / GRAPH_FILE).unlink(missing_ok=True)
        cause = str(error).strip().partition("\n")[0]
        log.warning("The model cannot be exported, so only torch will run it: %s", cause)
