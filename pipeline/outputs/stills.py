"""Detects objects in still images and draws them, for `tracklane detect`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tracklane.engines.detector import Detector, read_picture
from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.drawing import draw_box


def detect_stills(
    detector: Detector, images: Sequence[Path], classes: Sequence[str], out: Path
) -> Iterator[dict[str, Any] | None]:
    """Writes a copy of each image to `out`, with its detections drawn.

    Gives each image's result in order, ready for JSON, or None for an image that cannot be read.
    """
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

    def detect_and_draw(path: Path, drawn: Path) -> dict[str, Any] | None:
        try:
            picture = read_picture(path)
        except (UserError, OSError):
            return None
        height, width, _ = picture.shape
        image = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        detections = detector.detect_image(picture).only(classes)
        detections = detections[detections.scores >= detector.manifest.thresholds.confident]
        boxes = (detections.boxes * (width, height, width, height)).round(1)
        objects = [
            {"label": label, "score": round(score, 3), "box": box}
            for label, score, box in zip(
                detections.labels.tolist(), detections.scores.tolist(), boxes.tolist(), strict=True
            )
        ]
        for item in reversed(objects):  # The highest score is drawn last, on top.
            draw_box(np.asarray(image), **item)
        drawn.write_bytes(cv2.imencode(drawn.suffix, image)[1].tobytes())
        return {"image": str(path), "drawn": str(drawn), "width": width, "height": height, "objects": objects}

    with ThreadPoolExecutor(detector.runner.lanes) as pool:
        yield from pool.map(detect_and_draw, images, _free_names(images, out))


def _free_names(images: Sequence[Path], out: Path) -> Iterator[Path]:
    """A path in `out` for each image's copy, which overwrites neither an original nor another copy."""
    taken: set[Path] = set()
    for image in images:
        suffix = image.suffix if image.suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
        name, number = out / f"{image.stem}{suffix}", 1
        while name in taken or name.exists():
            number += 1
            name = out / f"{image.stem}-{number}{suffix}"
        taken.add(name)
        yield name
