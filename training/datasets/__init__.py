"""Labelled images, read from the formats that people have them in."""

from pathlib import Path
from typing import NamedTuple

from engines.manifest import Size


class Annotation(NamedTuple):
    label: str
    box: tuple[float, float, float, float]
    """Left, top, width, height in pixels."""
    area: float
    crowd: bool


class LabelledImage(NamedTuple):
    path: Path
    size: Size | None
    """Of the picture that was labelled, if that is stated."""
    annotations: list[Annotation]
