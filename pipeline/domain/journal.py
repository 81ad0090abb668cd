"""A camera's journal: what its tracker hands to the history, in entries that each stand alone.

Besides copies of the public events, an entry says what no message does: which seconds were watched, with
which lines and zones, and the paths of the tracks that ended.
"""

import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.shapes import Line, Shapes, Zone

UNKNOWN_REVISION = 0
"""The revision of a line or zone that is known only by its name, as in a file of events."""


class Span(NamedTuple):
    """A stretch of time, in Unix seconds."""

    start: float
    end: float


class ShapeId(NamedTuple):
    """One form of a line or zone."""

    kind: Literal["line", "zone"]
    name: str
    revision: int
    """A checksum of its points and classes, so it differs once the shape is moved, flipped or drawn again."""


class TrackPath(NamedTuple):
    """Where a track went, from its first sighting to its last."""

    id: int
    start: float
    end: float
    points: bytes
    """See `domain.paths`."""


class Appearance(Struct, frozen=True, kw_only=True):
    """How a track looked in one of its best crops. A track has a few, and the last may follow its end."""

    id: int
    """The track's ID."""
    label: str
    frame: int
    time: float
    """When the crop's frame was taken, in Unix seconds."""
    quality: float
    """Higher for a crop that is larger, sharper, more whole and less hidden. Always above 0."""
    space: str
    """Only vectors of one space can be compared. See `engines.appearance.space_of`."""
    model: str
    """The embedder as the camera's `search` names it. Empty for colours alone."""
    vector: bytes
    """Little-endian float16 of unit length. The dot product of two is their likeness."""
    picture: bytes
    """A small JPEG of the crop. Empty if the camera has `blur`."""


class JournalEntry(Struct, kw_only=True, omit_defaults=True):
    """What one commit of a tracker adds to a camera's history."""

    format: int
    """`STATE_FORMAT`. A default would be left out of the stored form."""
    run: str
    live: bool
    origin: float | None = None
    """The `time` of a recording's first frame."""
    dated: bool = True
    """False for a recording that does not say when it was made, whose times are those of its processing."""
    footage: str = ""
    """See `Camera.footage`."""
    size: tuple[int, int] | None = None
    """The picture's width and height, once a frame has come."""
    shapes: list[ShapeId] | None = None
    """The lines and zones that were being counted. None for events that were imported."""
    geometry: Shapes | None = None
    """Those shapes in full. Only the first entry of each tracker's work on a camera has them."""
    undone: tuple[int, int] | None = None
    """Events with a number between these two were lost by Redis, and their frames are tracked again."""
    watched: list[Span] = []
    events: list[EventMessage] = []
    paths: list[TrackPath] = []
    appearances: list[Appearance] = []


def identified(shapes: Shapes) -> Iterator[tuple[ShapeId, Line | Zone]]:
    """Yields each line and zone with its ID."""
    for name, line in shapes.full_lines.items():
        yield ShapeId("line", name, _revision_of(line)), line
    for name, zone in shapes.zones.items():
        yield ShapeId("zone", name, _revision_of(zone)), zone


def _revision_of(shape: Line | Zone) -> int:
    """Returns a checksum that fits a signed 32-bit column. Histories hold these, so it never changes."""
    points = [(float(x), float(y)) for x, y in shape.points]
    return zlib.crc32(msgspec.json.encode([points, sorted(shape.classes)])) >> 1 or 1
