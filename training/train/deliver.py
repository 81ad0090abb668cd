"""From a trained network to the folder that the user gets: a bundle, and pictures of how it does."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.engines.manifest import Manifest, Thresholds
from tracklane.training import trained
from tracklane.training.datasets.images import LabelledImage
from tracklane.training.evaluate import detect_all
from tracklane.training.parts.network import Network
from tracklane.training.scores import Curve, Scores, curves, score
from tracklane.training.staging import sealed, staging
from tracklane.training.train import report, sizing
from tracklane.training.train.checkpoint import Record

log = logging.getLogger(__name__)


def deliver(
    network: Network,
    family: str,
    labels: Sequence[str],
    checked: Sequence[LabelledImage],
    record: Record,
    out: Path,
    gpu: int | None,
) -> Scores:
    network.cpu().eval()
    scoring = network.design.scoring
    manifest = Manifest(
        name=out.resolve().name,
        origin=f"{family} on {network.design.backbone}",
        importer="trained",
        labels=tuple(labels),
        input=sizing.input_spec(network),
        thresholds=thresholds_for([], scoring.overlap),
        scoring=scoring,
        proposes=network.proposes,
    )
    with staging(out) as folder:
        trained.save(network, trained.Description(family=family, design=network.design), folder)
        with closing(open_runner(sealed(folder, manifest), "torch", gpu)) as runner:
            results = detect_all(manifest, runner, checked)
        by_class = curves(checked, results)
        manifest = replace(manifest, thresholds=thresholds_for(by_class.values(), scoring.overlap))
        if not network.search:
            try:
                trained.write_graph(network, manifest, folder, checked[0].read())
            except Exception as error:
                # Whatever a backbone trips the exporter with, the training is not lost.
                (folder / GRAPH_FILE).unlink(missing_ok=True)
                cause = str(error).strip().partition("\n")[0]
                log.warning("The model cannot be exported, so only torch will run it: %s", cause)
        sealed(folder, manifest)
    report.plot_losses(record.losses, out)
    report.plot_curves(by_class, out)
    report.draw_samples(checked, results, manifest.thresholds.confident, out)
    return score(checked, results)


def thresholds_for(by_class: Iterable[Curve], overlap: float) -> Thresholds:
    """Objects are reported from the score at which the classes' mean F1 is highest."""
    bars = np.arange(5, 91) / 100
    f1 = np.zeros(len(bars))
    for curve in by_class:
        reported = np.searchsorted(-curve.scores, -bars, side="right")
        f1 += 2 * np.append(0, curve.hits.cumsum())[reported] / (reported + curve.objects)
    # The middle of the plateau, since its highest point is chance.
    confident = round(float(np.median(bars[f1 >= 0.98 * f1.max()])), 2)
    return Thresholds(round(confident / 3, 2), confident, round(confident + (1 - confident) / 4, 2), overlap)
