"""The stored form of a track's path, which takes four bytes a point."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

_POINT = struct.Struct("<HBB")
"""The time as a share of the track's life, and the place as shares of the picture."""
POINT_FIELDS = [("time", "<u2"), ("x", "u1"), ("y", "u1")]
"""The same, as NumPy describes it."""
_TIME_STEPS, PLACE_STEPS = 65535, 255


class PathPoint(NamedTuple):
    """Where an object's anchor was at a Unix time, as fractions of the picture's width and height."""

    time: float
    x: float
    y: float


def pack_path(points: Sequence[PathPoint]) -> bytes:
    """Returns the stored form of some points in order of time. It keeps neither their first time nor last."""
    start = points[0].time
    seconds = points[-1].time - start or 1.0
    return b"".join(
        _POINT.pack(
            _steps((time - start) / seconds, _TIME_STEPS), _steps(x, PLACE_STEPS), _steps(y, PLACE_STEPS)
        )
        for time, x, y in points
    )


def unpack_path(packed: bytes, start: float, end: float) -> list[PathPoint]:
    """Returns the points of a stored path that lasted from `start` to `end`."""
    return [
        PathPoint(start + (end - start) * time / _TIME_STEPS, x / PLACE_STEPS, y / PLACE_STEPS)
        for time, x, y in _POINT.iter_unpack(packed)
    ]


def _steps(share: float, steps: int) -> int:
    return round(min(max(share, 0.0), 1.0) * steps)
