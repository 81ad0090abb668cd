"""A camera's lines, zones and ignored regions. Points are fractions of the picture's width and height."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from tracklane.engines.errors import UserError

MAX_SHAPES = 200
"""Of one camera."""
MAX_POINTS = 500
MAX_NAME_LENGTH = 200

Fraction = Annotated[float, Meta(ge=0, le=1)]
Point = tuple[Fraction, Fraction]
Line = tuple[Point, Point]
Polygon = Annotated[list[Point], Meta(min_length=3, max_length=MAX_POINTS)]


class Zone(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    points: Polygon
    dwell_seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None


class Shapes(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    lines: dict[str, Line] = {}
    zones: dict[str, Zone] = {}
    ignore: dict[str, Polygon] = {}

    def __len__(self) -> int:
        return len(self.lines) + len(self.zones) + len(self.ignore)

    def over(self, others: "Shapes") -> "Shapes":
        """Both's. Where a name is in both, ours counts."""
        return Shapes(others.lines | self.lines, others.zones | self.zones, others.ignore | self.ignore)

    def without(self, kind: str, name: str) -> "Shapes":
        return replace(
            self, **{kind: {key: each for key, each in getattr(self, kind).items() if key != name}}
        )

    def checked(self) -> "Shapes":
        if len(self) > MAX_SHAPES:
            raise UserError(f"A camera may have {MAX_SHAPES} lines, zones and ignored regions at most.")
        for name in (*self.lines, *self.zones, *self.ignore):
            if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
                raise UserError(
                    f"{name[:20]!r} is not a name: up to {MAX_NAME_LENGTH} characters on one line."
                )
        for name, (start, end) in self.lines.items():
            if start == end:
                raise UserError(f"The line {name!r} starts where it ends.")
        for name, points in (
            *((name, zone.points) for name, zone in self.zones.items()),
            *self.ignore.items(),
        ):
            if _is_flat(points):
                raise UserError(f"The points of {name!r} lie on one line, so they enclose nothing.")
        return self


def _is_flat(points: list[Point]) -> bool:
    (x, y), (far_x, far_y) = min(points), max(points)
    return all(abs((far_x - x) * (b - y) - (far_y - y) * (a - x)) < 1e-9 for a, b in points)
