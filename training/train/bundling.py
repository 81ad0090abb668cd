"""Writes a trained network to the folder that the user gets: a bundle, and plots of how it does."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Manifest, Thresholds
from tracklane.training import trained
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.evaluate import detect_all
from tracklane.training.parts.network import Network
from tracklane.training.scores import PrecisionRecallCurve, Scores, curves, score
from tracklane.training.staging import seal, staging
from tracklane.training.train import plots, sizing

log = logging.getLogger(__name__)


def write_bundle(
    network: Network,
    family: str,
    labels: Sequence[str],
    validation: Sequence[LabelledImage],
    out: Path,
    gpu: int | None,
) -> Scores:
    """Writes the network's bundle, curves and samples to `out`, and returns its scores on `validation`.

    Those images also set the bundle's thresholds. The first of them checks the exported graph.
    """
    network.cpu().eval()
    scoring = network.design.scoring
    manifest = Manifest(
        name=out.resolve().name,
        origin=f"{family} on {network.design.backbone}",
        importer="trained",
        labels=tuple(labels),
        input=sizing.input_spec(network),
        thresholds=choose_thresholds([], scoring.nms_iou),  # Placeholders, until there are curves.
        scoring=scoring,
        proposes=network.proposes,
    )
    with staging(out) as folder:
        trained.save(network, trained.Description(family=family, design=network.design), folder)
        with closing(open_runner(seal(folder, manifest), "torch", gpu)) as runner:
            results = detect_all(manifest, runner, validation)
        by_class = curves(validation, results)
        manifest = replace(manifest, thresholds=choose_thresholds(by_class.values(), scoring.nms_iou))
        if not network.search:
            _try_to_export(network, manifest, folder, validation[0].read())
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


def _try_to_export(network: Network, manifest: Manifest, folder: Path, picture: Pixels) -> None:
    """Writes the ONNX graph, or warns that there will be none."""
    try:
        trained.write_graph(network, manifest, folder, picture)
    except Exception as error:  # Whatever a backbone trips the exporter with, the training is not lost.
        (folder / GRAPH_FILE).unlink(missing_ok=True)
        cause = str(error).strip().partition("\n")[0]
        log.warning("The model cannot be exported, so only torch will run it: %s", cause)
