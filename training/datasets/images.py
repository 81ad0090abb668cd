"""An image with its labels, whichever format they came in."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from tracklane.engines.detector import Pixels, read_picture
from tracklane.engines.manifest import Size

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Annotation(NamedTuple):
    """One labelled object. In a `LabelledImage`, its box is in pixels of the upright image."""

    label: str
    box: Box
    crowd: bool = False
    """COCO's `iscrowd`: the box holds many objects that were not labelled one by one."""
    difficult: bool = False
    """VOC's `difficult`: the object is too hard to recognise for a detector to be judged by it."""
    area: float | None = None
    """The area of the object itself, in square pixels, where the labels state one."""

    @property
    def counts(self) -> bool:
        """Whether a detector must find it. Crowds and difficult objects are ignored."""
        return not (self.crowd or self.difficult)


class LabelledImage(NamedTuple):
    """An image file and the objects in it."""

    path: Path
    size: Size
    """The size of the upright image, after any EXIF rotation."""
    annotations: list[Annotation]

    def read(self) -> Pixels:
        """Decodes the upright image, as uint8 RGB (height, width, 3)."""
        return read_picture(self.path)


def classes_in(images: Iterable[LabelledImage]) -> set[str]:
    """Returns the names of the classes that have at least one object which is not ignored."""
    return {item.label for image in images for item in image.annotations if item.counts}


def fingerprint(images: Iterable[LabelledImage]) -> str:
    """Returns a SHA-256 of the images' names and labels. It stays the same when the data set is moved."""
    labels = [(image.path.name, image.annotations) for image in images]
    return hashlib.sha256(msgspec.json.encode(labels)).hexdigest()
