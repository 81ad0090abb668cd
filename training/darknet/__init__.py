"""The importer of Darknet models: YOLOv2, YOLOv3, and their tiny and SPP variants."""

import logging
import shutil
from pathlib import Path

import torch

from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError
from tracklane.engines.graphs.export import export_graph
from tracklane.engines.importers.coco import COCO_LABELS
from tracklane.engines.importers.darknet_files import find_files
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.labels import read_labels
from tracklane.engines.manifest import InputSpec, Manifest, Scoring, Thresholds
from tracklane.engines.samples import sample_pictures
from tracklane.training.darknet.network import Darknet

log = logging.getLogger(__name__)

_CFG_FILE = "torch/network.cfg"
_WEIGHTS_FILE = "torch/network.weights"
_PADDING = 128
"""The grey level with which Darknet letterboxes an image."""
# Darknet itself reports objects from a score of 0.25 on.
_THRESHOLDS = Thresholds(weak=0.1, confident=0.25, certain=0.5, nms_iou=0.45)


def export(source: str, folder: Path, hints: Hints) -> Manifest:
    """Writes a bundle's files into `folder`, for the model whose .cfg or .weights file is `source`."""
    hints.refuse_onnx_options()
    files = find_files(Path(source))
    network = Darknet(files.cfg, files.weights)
    labels = hints.labels_for(network.num_classes) or _find_labels(network.num_classes, files.names)
    spec = InputSpec(
        fit="letterbox" if network.letterbox else "stretch",
        sizes=(network.size,),
        padding=_PADDING,
        step=network.max_stride,
    )
    batch = fit_batch(spec, sample_pictures()[1:2], network.size)
    export_graph(network, folder, spec, batch, _THRESHOLDS.weak)
    (folder / _CFG_FILE).parent.mkdir()
    shutil.copyfile(files.cfg, folder / _CFG_FILE)
    shutil.copyfile(files.weights, folder / _WEIGHTS_FILE)
    return Manifest(
        name=files.cfg.stem,
        origin=files.weights.name,
        importer="darknet",
        labels=labels,
        input=spec,
        thresholds=_THRESHOLDS,
        scoring=Scoring(min_score=0.005, nms_iou=0.45, max_detections=300),
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    """Opens in torch a bundle that `export` wrote."""
    bundle.verify("torch/")
    return Darknet(bundle.folder / _CFG_FILE, bundle.folder / _WEIGHTS_FILE)


def _find_labels(count: int, names_files: list[Path]) -> tuple[str, ...]:
    """Returns the class names from the only names file that lists `count` classes.

    If no file does and `count` is 80, returns COCO's. Otherwise raises `UserError`.
    """
    files_by_names = {read_labels(str(file)): file for file in names_files}
    fitting = [names for names in files_by_names if len(names) == count]
    if len(fitting) == 1:
        log.info("Its class names are taken from %s.", files_by_names[fitting[0]].name)
        return fitting[0]
    if not fitting and count == len(COCO_LABELS):
        log.info(
            "No .names file is beside it, so COCO's 80 classes are assumed. If it has others, give --labels."
        )
        return COCO_LABELS
    raise UserError(f"no single .names file beside it has its {count} classes. Name them with --labels.")
