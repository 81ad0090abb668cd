"""Checks the labels of any format against their images, and corrects what is not ambiguous."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import ExifTags, Image

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size, plain_label
from tracklane.training.datasets.images import Annotation, Box, LabelledImage

log = logging.getLogger(__name__)

MAX_OBJECTS_PER_IMAGE = 10_000
_ASPECT_TOLERANCE = 0.02
_MIN_BOX_SIDE = 1e-3
"""A box with a side of fewer pixels than this has no area."""
_ROUNDING_ERROR = 0.01
"""A box that clipping moves by no more pixels than this is not counted as clipped."""
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap an image's width and height."""

RawAnnotation = tuple[str, Annotation]
"""The place of an annotation in its file, for error messages, and the annotation as it is written there."""


class LabelCleaner:
    """Turns the raw labels of one split into `LabelledImage`s, and counts what it corrects."""

    def __init__(self) -> None:
        self.missing_label_files = 0
        self._clipped = 0
        self._dropped = 0
        self._spellings: dict[str, str] = {}

    def clean(
        self,
        path: Path,
        annotations: Iterable[RawAnnotation],
        stated_size: Size | None = None,
        normalised: bool = False,
    ) -> LabelledImage:
        """Returns the image at `path` with its boxes scaled, turned and clipped to the upright image.

        The raw boxes are fractions of the image if `normalised`. Otherwise they are pixels of an image of
        `stated_size`, if the labels state a size, which differs from the file's where that was resized.
        """
        size, orientation = _read_header(path)
        units = Size(1, 1) if normalised else stated_size or size
        fits = normalised or _same_aspect(units, size)
        labelled_sideways = (
            not fits and orientation in _SIDEWAYS_ORIENTATIONS and _same_aspect(units, size.turned(1))
        )
        kept: list[Annotation] = []
        for location, item in annotations:
            if not fits and not labelled_sideways:
                raise UserError(
                    f"{location}: the labels are for an image of {units.width}x{units.height}, "
                    f"but {path.name} is {size.width}x{size.height}."
                )
            if not all(map(math.isfinite, item.box)):
                raise UserError(f"{location}: the box {item.box} is not four finite numbers.")
            if not item.label.strip():
                raise UserError(f"{location}: the class has no name.")
            if len(kept) == MAX_OBJECTS_PER_IMAGE:
                raise UserError(f"{location}: an image may have at most {MAX_OBJECTS_PER_IMAGE:,} objects.")
            xs = [x / units.width for x in item.box[::2]]
            ys = [y / units.height for y in item.box[1::2]]
            if labelled_sideways:
                xs, ys = _turn_upright(xs, ys, orientation)
            if box := self._clip([x * size.width for x in xs], [y * size.height for y in ys], size):
                kept.append(item._replace(label=self._first_spelling(item.label), box=box))
        return LabelledImage(path, size, kept)

    def log_summary(self, split: str, images: Sequence[LabelledImage]) -> None:
        """Logs one line with the size of a split, and what was corrected or ignored in it."""
        objects = [item for image in images for item in image.annotations]
        counts = {
            "images without a label file, taken as empty": self.missing_label_files,
            "boxes clipped to the picture": self._clipped,
            "boxes without area in the picture dropped": self._dropped,
            "crowds and difficult objects ignored": sum(1 for item in objects if not item.counts),
        }
        details = "".join(f"; {what}: {count}" for what, count in counts.items() if count)
        log.info("%s: %d images, %d boxes%s.", split, len(images), len(objects), details)

    def _first_spelling(self, label: str) -> str:
        """Returns a class's name as it was first seen, so that names that differ in case are one class."""
        return self._spellings.setdefault(plain_label(label), label.strip())

    def _clip(self, xs: list[float], ys: list[float], size: Size) -> Box | None:
        """Returns the part within the image of the box around these pixel coordinates, if it has an area."""
        given = min(xs), min(ys), max(xs), max(ys)
        limits = size.width, size.height, size.width, size.height
        clipped = [min(max(value, 0), limit) for value, limit in zip(given, limits, strict=True)]
        left, top, right, bottom = clipped
        if min(right - left, bottom - top) < _MIN_BOX_SIDE:
            self._dropped += 1
            return None
        if math.dist(clipped, given) > _ROUNDING_ERROR:
            self._clipped += 1
        return round(left, 6), round(top, 6), round(right, 6), round(bottom, 6)


def _turn_upright(xs: list[float], ys: list[float], orientation: int) -> tuple[list[float], list[float]]:
    """Maps fractions of an image that is stored sideways to fractions of the upright image."""
    xs, ys = ys, xs
    if orientation in (6, 7):
        xs = [1 - x for x in xs]
    if orientation in (7, 8):
        ys = [1 - y for y in ys]
    return xs, ys


def _same_aspect(first: Size, second: Size) -> bool:
    return abs(first.width * second.height / (first.height * second.width) - 1) < _ASPECT_TOLERANCE


def _read_header(path: Path) -> tuple[Size, int]:
    """Returns an image's upright size and its EXIF orientation, from 1 to 8, without decoding it."""
    try:
        with Image.open(path) as image:
            # PNG's own method would decode the pixels.
            tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            orientation = tag if isinstance(tag, int) and 1 <= tag <= 8 else 1
            size = Size(image.height, image.width)
            # Pillow has turned a TIFF's size already.
            if orientation in _SIDEWAYS_ORIENTATIONS and image.format != "TIFF":
                size = size.turned(1)
            return size, orientation
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{path} is not an image that can be read.") from None
