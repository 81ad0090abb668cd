"""One module for each family. K counts the classes without background."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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


def family_class(family: str) -> type[Network]:
    """Imported only now, since torch takes seconds."""
    module = importlib.import_module(f"{__name__}.{family.replace('-', '_')}")
    found: type[Network] = getattr(module, FAMILIES[family])
    return found
