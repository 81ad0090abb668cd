"""A camera's lines, zones and ignored regions. Points are fractions of the picture's width and height."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError

MAX_SHAPES = 200
"""The limit on one camera's lines, zones and ignored regions together."""
MAX_POINTS = 500
MAX_NAME_LENGTH = 200
MAX_CLASSES = 2000

Fraction = Annotated[float, Meta(ge=0, le=1)]
Point = tuple[Fraction, Fraction]
Segment = tuple[Point, Point]
Polygon = Annotated[list[Point], Meta(min_length=3, max_length=MAX_POINTS)]
Classes = Annotated[
    tuple[Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)], ...], Meta(max_length=MAX_CLASSES)
]


class Line(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A line whose crossings are counted."""

    points: Segment
    classes: Classes = ()
    """The labels of the objects that it counts. Without any, it counts all."""


class Zone(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A polygon whose entries, exits and occupancy are counted."""

    points: Polygon
    dwell_seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """An object that stays this long causes a `dwell_exceeded` event."""
    classes: Classes = ()
    """The labels of the objects that it counts. Without any, it counts all."""


class Shapes(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A set of lines, zones and ignored regions, each by its name."""

    lines: dict[str, Segment | Line] = {}
    """A line that has no settings may be only its points, and is stored and listed as it was given."""
    zones: dict[str, Zone] = {}
    ignore: dict[str, Polygon] = {}
    """The regions in which detections are discarded."""

    def __len__(self) -> int:
        return len(self.lines) + len(self.zones) + len(self.ignore)

    @property
    def full_lines(self) -> dict[str, Line]:
        """The lines, each as a `Line` whichever way it was given."""
        return {name: line if isinstance(line, Line) else Line(line) for name, line in self.lines.items()}

    @property
    def classes(self) -> tuple[str, ...]:
        """Every label that a line or a zone names, each once."""
        counting: list[Line | Zone] = [*self.full_lines.values(), *self.zones.values()]
        return tuple(dict.fromkeys(label for shape in counting for label in shape.classes))

    def over(self, others: "Shapes") -> "Shapes":
        """Returns the union of two sets of shapes. On a clash of names, `self` wins."""
        return Shapes(
            lines=others.lines | self.lines,
            zones=others.zones | self.zones,
            ignore=others.ignore | self.ignore,
        )

    def without(self, kind: str, name: str) -> "Shapes":
        """Returns these shapes less one. `kind` is "lines", "zones" or "ignore"."""
        kept = {key: shape for key, shape in getattr(self, kind).items() if key != name}
        return replace(self, **{kind: kept})

    def checked(self) -> "Shapes":
        """Returns `self`, or raises `UserError` for too many shapes, a bad name or a degenerate shape."""
        if len(self) > MAX_SHAPES:
            raise UserError(f"A camera may have {MAX_SHAPES} lines, zones and ignored regions at most.")
        for name in (*self.lines, *self.zones, *self.ignore):
            if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
                raise UserError(
                    f"{name[:20]!r} is not a name: up to {MAX_NAME_LENGTH} characters on one line."
                )
        for name, line in self.full_lines.items():
            start, end = line.points
            if start == end:
                raise UserError(f"The line {name!r} starts where it ends.")
        for name, zone in self.zones.items():
            _check_has_area(name, zone.points)
        for name, points in self.ignore.items():
            _check_has_area(name, points)
        return self


def _check_has_area(name: str, points: list[Point]) -> None:
    """Refuses a polygon whose points all lie on the line through its two extreme points."""
    start_x, start_y = min(points)
    end_x, end_y = max(points)
    cross_products = (
        (end_x - start_x) * (y - start_y) - (end_y - start_y) * (x - start_x) for x, y in points
    )
    if all(abs(product) < 1e-9 for product in cross_products):
        raise UserError(f"The points of {name!r} lie on one line, so they enclose nothing.")
