"""What a bundle says about its model."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tracklane.engines.errors import UserError, suggestion

BUNDLE_FORMAT = 1
MIN_SIDE, MAX_SIDE = 32, 4096
MAX_PIXELS = 70_000_000
"""Of a video's picture: twice 8K."""


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"

    def turned(self, quarter_turns: int) -> "Size":
        return Size(self.width, self.height) if quarter_turns % 2 else self


class Placement(NamedTuple):
    """How a picture enters a model: scaled to `content`, at the top left of an input of `size`."""

    size: Size
    content: Size


class InputSpec(Struct, frozen=True):
    fit: Literal["letterbox", "stretch"]
    sizes: tuple[Size, ...]
    """The buckets that pictures of all shapes share, so that few engines are compiled."""
    padding: int = 0
    """The grey level right of and below a letterboxed picture."""
    step: int | None = None
    """The graph takes other sizes too, whose sides are multiples of this."""
    largest: Size | None = None
    batched: bool = True
    """Else the graph takes one picture at a time."""

    def with_size(self, size: Size) -> "InputSpec":
        """For pictures of all shapes at this one size."""
        largest = self.largest or Size(MAX_SIDE, MAX_SIDE)
        if size not in self.sizes:
            if not self.step:
                raise UserError(f"This model's graph takes only {self.sizes[0]}. Export it again for {size}.")
            if any(
                side % self.step or not MIN_SIDE <= side <= most
                for side, most in zip(size, largest, strict=True)
            ):
                rule = f"multiples of {self.step} " if self.step > 1 else ""
                raise UserError(
                    f"This model takes sides that are {rule}from {MIN_SIDE} up to {largest}, not {size}."
                )
        return replace(self, sizes=(size,))

    def place(self, picture: Size) -> Placement:
        if self.fit == "stretch":
            aspect = picture.width / picture.height
            nearest = min(self.sizes, key=lambda size: abs(math.log(size.width / size.height / aspect)))
            return Placement(nearest, nearest)

        def scale(size: Size) -> float:
            return min(size.height / picture.height, size.width / picture.width)

        # The least padding among the buckets that show the picture largest.
        best = max(self.sizes, key=lambda size: (scale(size), -size.height * size.width))
        return Placement(best, Size(*(max(1, round(side * scale(best))) for side in picture)))


class Thresholds(Struct, frozen=True):
    """Scores mean different things in different models, so each bundle carries its own."""

    weak: float
    """Lower scores are discarded. From here on, a detection can keep a track alive."""
    confident: float
    """From here on it is reported, and becomes a track when it is seen again."""
    certain: float
    """From here on it becomes a track at once."""
    nms_iou: float = field(name="overlap")
    """Of two boxes of one class with a higher IoU, the weaker is suppressed."""


class Scoring(Struct, frozen=True, forbid_unknown_fields=True):
    """AP rewards every guess, so it is measured with far laxer thresholds than tracking uses."""

    least: float
    overlap: float
    most: int
    """Detections in a picture."""


class Build(Struct, frozen=True, kw_only=True):
    """What `tracklane build` compiled into the bundle."""

    backend: str
    precision: str | None
    """None for the fastest floating point of the machine that runs it."""
    target: str = ""
    """What the engines run on, where they are tied to a library version and GPU."""
    checked: bool = True
    """Else they could not run where they were built, and are checked when they are first loaded."""


class Teacher(Struct, frozen=True):
    """The model that labelled a student's footage. The student's bundle holds a copy of it."""

    digest: str
    agreement: float
    """Between the two, on the footage that was held out."""


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = BUNDLE_FORMAT
    name: str
    origin: str
    importer: str
    """The one that wrote the bundle and can open it in torch."""
    labels: tuple[str, ...]
    """By class index. An empty label marks an index that is not in use."""
    input: InputSpec
    thresholds: Thresholds
    repeats_boxes: bool = True
    """The model was trained to have overlapping boxes suppressed. Its published accuracy counts on that."""
    scoring: Scoring | None = None
    """What its authors measure it with, where that is known."""
    proposes: bool = False
    """The graph computes boxes between its layers, which takes more digits than bf16 has."""
    build: Build | None = None
    teacher: Teacher | None = None
    checksums: dict[str, str] = {}
    """SHA-256 by path within the bundle."""

    def build_for(self, backend: str) -> Build | None:
        return self.build if self.build and self.build.backend == backend else None

    def resolve_classes(self, wanted: Iterable[str]) -> tuple[str, ...]:
        """The model's own spelling of each wanted class. Letter case and `_` for a space do not matter."""
        known = {plain_label(label): label for label in self.labels if label}
        resolved = []
        for name in wanted:
            if plain_label(name) not in known:
                hint = suggestion(name, known.values()) or f" It knows: {', '.join(known.values())}."
                raise UserError(f"The model {self.name} has no class {name!r}.{hint}")
            resolved.append(known[plain_label(name)])
        return tuple(resolved)


def plain_label(label: str) -> str:
    return label.strip().casefold().replace("_", " ")
