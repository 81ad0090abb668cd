"""Turns events into the rows of the history's tables."""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from tracklane.pipeline.domain.journal import TrackPath
from tracklane.pipeline.domain.messages import Attribute, EventMessage
from tracklane.pipeline.outputs.history.schema import COUNT_SECONDS

Row = dict[str, Any]

SHAPE_KINDS: dict[str, Literal["line", "zone"]] = {
    "line_crossed": "line",
    "zone_entered": "zone",
    "zone_left": "zone",
    "dwell_exceeded": "zone",
}
"""The kind of shape that each type of event names."""
COUNTED_TYPES = "line_crossed", "zone_entered", "zone_left"
COUNTED_COLUMNS = "run", "time_ms", "type", "shape", "label", "direction"
"""The columns of `events` that `count_rows` needs."""

_BOX = struct.Struct("<4H")


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def number_of(event: EventMessage) -> int:
    """Returns the number in an event's ID."""
    return int(event.event_id.rpartition("-")[2])


def pack_box(box: Sequence[float]) -> bytes:
    """Returns left, top, right and bottom in whole pixels, as little-endian 16-bit numbers."""
    return _BOX.pack(*(min(max(round(side), 0), 65535) for side in box))


def unpack_box(packed: bytes) -> list[float]:
    return list(_BOX.unpack(packed))


def event_row(event: EventMessage, run: int, shape: int | None) -> Row:
    details = {"position": event.position, "reason": event.reason, "name": None if shape else event.name}
    return {
        "run": run,
        "time_ms": milliseconds(event.time),
        "number": number_of(event),
        "type": event.type,
        "frame": event.frame,
        "track": event.id,
        "label": event.label,
        "shape": shape,
        "direction": event.direction,
        "seconds": event.seconds,
        "speed": event.speed,
        "box": pack_box(event.box) if event.box else None,
        "details": {name: value for name, value in details.items() if value is not None} or None,
        "attributes": _attributes(event),
    }


def track_row(ended: EventMessage, run: int, path: TrackPath | None) -> Row:
    return {
        "run": run,
        "time_ms": milliseconds(ended.time),
        "number": number_of(ended),
        "track": ended.id,
        "label": ended.label or "",
        "speed": ended.speed,
        "on_ground": ended.position is not None,
        "first_seen_before_ms": path and milliseconds(ended.time - path.start),
        "last_seen_before_ms": path and milliseconds(ended.time - path.end),
        "path": path and path.points,
        "attributes": _attributes(ended),
    }


def _attributes(event: EventMessage) -> Any:
    return msgspec.to_builtins(event.attributes) if event.attributes else None


def attributes_in(stored: Any) -> dict[str, Attribute] | None:
    """Returns the attributes in a value of an `attributes` column."""
    return msgspec.convert(stored, dict[str, Attribute]) if stored else None


def count_rows(events: Iterable[Sequence[Any]], sign: int = 1) -> list[Row]:
    """Sums the `COUNTED_COLUMNS` of some events into rows of `counts`. A `sign` of -1 negates them."""
    inward, outward = Counter[tuple[Any, ...]](), Counter[tuple[Any, ...]]()
    for run, time_ms, kind, shape, label, direction in events:
        if kind in COUNTED_TYPES:
            totals = inward if direction == "in" or kind == "zone_entered" else outward
            for seconds in COUNT_SECONDS:
                totals[seconds, run, time_ms - time_ms % (1000 * seconds), shape, label or ""] += sign
    return [
        dict(zip(("seconds", "run", "start_ms", "shape", "label"), key, strict=True))
        | {"inward": inward[key], "outward": outward[key]}
        for key in sorted(inward.keys() | outward.keys())
    ]
