"""The trainable detectors, one module for each family. `training.parts` states their tensor conventions."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line lists the families, and must start without torch.
    from tracklane.training.parts.network import Network

FAMILIES = {
    "rcnn": "Rcnn",
    "fast-rcnn": "FastRcnn",
    "faster-rcnn": "FasterRcnn",
    "fpn": "Fpn",
    "ssd": "Ssd",
    "yolov1": "YoloV1",
    "yolov2": "YoloV2",
    "yolov3": "YoloV3",
    "student": "Student",
}
"""The name of each family's class, by the name that users give, which is also that of its module."""


def family_class(family: str) -> type[Network]:
    """Imports and returns a family's class. This loads torch, which takes seconds."""
    module = importlib.import_module(f"{__name__}.{family.replace('-', '_')}")
    network_class: type[Network] = getattr(module, FAMILIES[family])
    return network_class
