"""The importer of Darknet models: YOLOv2, YOLOv3, and their tiny and SPP kin."""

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

_CFG, _WEIGHTS = "torch/network.cfg", "torch/network.weights"
# Darknet reports from 0.25 on.
_THRESHOLDS = Thresholds(weak=0.1, confident=0.25, certain=0.5, nms_iou=0.45)


def export(source: str, folder: Path, hints: Hints) -> Manifest:
    hints.refuse_onnx_options()
    files = find_files(Path(source))
    network = Darknet(files.cfg, files.weights)
    labels = hints.labels_for(network.classes) or _labels(network.classes, files.names)
    spec = InputSpec("letterbox" if network.letterbox else "stretch", (network.size,), 128, network.step)
    picture = fit_batch(spec, sample_pictures()[1:2], network.size)
    with torch.no_grad():
        expected = network(torch.tensor(picture)).numpy()
    export_graph(network, folder, spec, picture, expected, _THRESHOLDS.weak)
    (folder / _CFG).parent.mkdir()
    shutil.copyfile(files.cfg, folder / _CFG)
    shutil.copyfile(files.weights, folder / _WEIGHTS)
    return Manifest(
        name=files.cfg.stem,
        origin=files.weights.name,
        importer="darknet",
        labels=labels,
        input=spec,
        thresholds=_THRESHOLDS,
        scoring=Scoring(0.005, 0.45, 300),
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    bundle.verify("torch/")
    return Darknet(bundle.folder / _CFG, bundle.folder / _WEIGHTS)


def _labels(count: int, lists: list[Path]) -> tuple[str, ...]:
    fitting = {names: file for file in lists if len(names := read_labels(str(file))) == count}
    if len(fitting) == 1:
        ((names, file),) = fitting.items()
        log.info("Its class names are taken from %s.", file.name)
        return names
    if not fitting and count == len(COCO_LABELS):
        log.info(
            "No .names file is beside it, so COCO's 80 classes are assumed. If it has others, give --labels."
        )
        return COCO_LABELS
    raise UserError(f"no single .names file beside it has its {count} classes. Name them with --labels.")
