"""Saves a picture with its accepted and rejected detections drawn, for `tracklane detect`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from msgspec import Struct

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.outputs.canvas import BgrCanvas
from tracklane.pipeline.outputs.drawing import DrawnDetection, draw_detections


class Finding(Struct, omit_defaults=True):
    """One detection, as `tracklane detect` prints it."""

    label: str
    score: float
    box: list[float]
    """Left, top, right and bottom, in pixels of the upright source picture."""
    reason: str = ""
    """One word for why it was rejected, if it was."""
    detail: str = ""
    """The same as a phrase, with the numbers."""


def save_drawn(
    path: Path, picture: Pixels, source: Size, findings: Sequence[Finding], shapes: Shapes
) -> None:
    """Saves an RGB picture with findings drawn, the first on top. `source` is the size of their pixels."""
    image = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), np.uint8)
    scale = np.tile(np.divide(image.shape[1::-1], source[::-1]), 2)
    boxes = [
        DrawnDetection(each.label, each.score, (scale * each.box).tolist(), each.reason) for each in findings
    ]
    draw_detections(BgrCanvas(image), boxes, shapes)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def free_names(names: Iterable[str], out: Path) -> list[Path]:
    """Returns a path in `out` for each file name, which overwrites neither an original nor another copy."""
    paths: dict[Path, None] = {}
    for name in map(Path, names):
        suffix = name.suffix if name.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        path, number = out / f"{name.stem}{suffix}", 1
        while path in paths or path.exists():
            number += 1
            path = out / f"{name.stem}-{number}{suffix}"
        paths[path] = None
    return list(paths)
