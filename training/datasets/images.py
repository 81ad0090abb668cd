"""An image with its labels, whichever format they came in, and what is mended on the way."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from PIL import ExifTags, Image

from tracklane.engines.detector import Pixels, read_picture
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size, plain_label

log = logging.getLogger(__name__)

MAX_OBJECTS = 10_000
"""In one image."""
_SAME_SHAPE = 0.02

Box = tuple[float, float, float, float]
"""Left, top, right, bottom."""


class Annotation(NamedTuple):
    label: str
    box: Box
    crowd: bool = False
    difficult: bool = False
    area: float | None = None
    """Of the object itself, where the labels say."""

    @property
    def counts(self) -> bool:
        return not (self.crowd or self.difficult)


class LabelledImage(NamedTuple):
    path: Path
    size: Size
    """Of the upright picture, in whose pixels the boxes are."""
    annotations: list[Annotation]

    def read(self) -> Pixels:
        return read_picture(self.path)


def classes_in(images: Iterable[LabelledImage]) -> set[str]:
    return {item.label for image in images for item in image.annotations if item.counts}


def fingerprint(images: Iterable[LabelledImage]) -> str:
    """Of the labels. It stays the same when the data is moved."""
    return hashlib.sha256(
        msgspec.json.encode([(each.path.name, each.annotations) for each in images])
    ).hexdigest()


class Tally(Counter[str]):
    """What was mended in one split."""

    def __init__(self) -> None:
        super().__init__()
        self._spellings: dict[str, str] = {}

    def label(self, given: str) -> str:
        """Names that differ only in letter case are one class."""
        return self._spellings.setdefault(plain_label(given), given.strip())

    def report(self, split: str, images: Sequence[LabelledImage]) -> None:
        objects = [item for image in images for item in image.annotations]
        self["crowds and difficult objects ignored"] = sum(not item.counts for item in objects)
        notes = "".join(f"; {what}: {count}" for what, count in self.items() if count)
        log.info("%s: %d images, %d boxes%s.", split, len(images), len(objects), notes)

    def labelled(
        self,
        path: Path,
        annotations: Iterable[tuple[str, Annotation]],
        frame: Size | None,
        fractions: bool = False,
    ) -> LabelledImage:
        """Each annotation comes with its place, for errors. `frame` is the size that the labels state."""
        size, orientation = _header(path)
        turned = orientation > 4
        frame = Size(1, 1) if fractions else frame or size
        as_stored = turned and not fractions and not _alike(frame, size) and _alike(frame, size.turned(1))
        kept: list[Annotation] = []
        for place, item in annotations:
            if not (fractions or as_stored or _alike(frame, size)):
                raise UserError(
                    f"{place}: the labels are for an image of {frame.width}x{frame.height}, "
                    f"but {path.name} is {size.width}x{size.height}."
                )
            if not all(map(math.isfinite, item.box)):
                raise UserError(f"{place}: the box {item.box} is not four finite numbers.")
            if not item.label.strip():
                raise UserError(f"{place}: the class has no name.")
            if len(kept) == MAX_OBJECTS:
                raise UserError(f"{place}: an image may have at most {MAX_OBJECTS:,} objects.")
            xs, ys = [x / frame.width for x in item.box[::2]], [y / frame.height for y in item.box[1::2]]
            if as_stored:
                xs, ys = _mirrored(ys, orientation in (6, 7)), _mirrored(xs, orientation in (7, 8))
            if box := self._within([x * size.width for x in xs], [y * size.height for y in ys], size):
                kept.append(item._replace(label=self.label(item.label), box=box))
        return LabelledImage(path, size, kept)

    def _within(self, xs: list[float], ys: list[float], size: Size) -> Box | None:
        given = min(xs), min(ys), max(xs), max(ys)
        limits = (size.width, size.height) * 2
        left, top, right, bottom = box = [
            min(max(value, 0), most) for value, most in zip(given, limits, strict=True)
        ]
        if min(right - left, bottom - top) < 1e-3:
            self["boxes without area in the picture dropped"] += 1
            return None
        self["boxes clipped to the picture"] += math.dist(box, given) > 0.01
        return round(left, 6), round(top, 6), round(right, 6), round(bottom, 6)


def _mirrored(fractions: list[float], mirror: bool) -> list[float]:
    return [1 - value for value in fractions] if mirror else fractions


def _alike(first: Size, second: Size) -> bool:
    """In shape. People resize their images and keep the labels."""
    return abs(first.width * second.height / (first.height * second.width) - 1) < _SAME_SHAPE


def _header(path: Path) -> tuple[Size, int]:
    """The upright size, and the EXIF orientation."""
    try:
        with Image.open(path) as image:
            # PNG's own method would decode the pixels.
            tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            orientation = tag if isinstance(tag, int) and 1 <= tag <= 8 else 1
            # Pillow has turned a TIFF's size already.
            turns = orientation > 4 and image.format != "TIFF"
            return Size(image.height, image.width).turned(turns), orientation
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{path} is not an image that can be read.") from None
