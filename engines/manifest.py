"""What a bundle says about its model."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from engines.errors import UserError, suggestion

BUNDLE_FORMAT = 1


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"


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
    overlap: float
    """Of two boxes of one class with a higher IoU, the weaker is suppressed."""


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = BUNDLE_FORMAT
    name: str
    origin: str
    importer: str
    """The module of `engines.importers` that wrote the bundle and can open it in torch."""
    labels: tuple[str, ...]
    """By class index. An empty label marks an index that is not in use."""
    input: InputSpec
    thresholds: Thresholds
    checksums: dict[str, str] = {}
    """SHA-256 by path within the bundle."""

    def resolve_classes(self, wanted: Iterable[str]) -> tuple[str, ...]:
        """The model's own spelling of each wanted class. Letter case and `_` for a space do not matter."""
        known = {_plain(label): label for label in self.labels if label}
        resolved = []
        for name in wanted:
            if _plain(name) not in known:
                hint = suggestion(name, known.values()) or f" It knows: {', '.join(known.values())}."
                raise UserError(f"The model {self.name} has no class {name!r}.{hint}")
            resolved.append(known[_plain(name)])
        return tuple(resolved)


def _plain(label: str) -> str:
    return label.strip().casefold().replace("_", " ")
