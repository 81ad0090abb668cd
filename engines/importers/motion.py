"""Describes the `motion` model, whose bundle is only a manifest, since it has no network."""

from tracklane.engines.errors import UserError
from tracklane.engines.importers.hints import Hints
from tracklane.engines.manifest import MOTION, InputSpec, Manifest, Size, Thresholds

_SIZES = Size(216, 384), Size(384, 216), Size(252, 336), Size(336, 252), Size(288, 288)
"""Wide, upright and square pictures are all scaled to about the same number of pixels."""


def motion_manifest(hints: Hints) -> Manifest:
    """Returns the model's manifest. Its one class is `object`, unless `hints` gives it another name."""
    hints.refuse_onnx_options()
    if hints.labels and len(hints.labels) > 1:
        raise UserError(f"The model {MOTION} has one class, but {len(hints.labels)} labels are given.")
    return Manifest(
        name=MOTION,
        origin="background subtraction",
        importer=MOTION,
        labels=hints.labels or ("object",),
        input=InputSpec("letterbox", _SIZES),
        thresholds=Thresholds(weak=0.1, confident=0.5, certain=0.95, nms_iou=1.0),
        repeats_boxes=False,
    )
