"""The public messages. Fields may be added; none may change or go."""

from msgspec import Struct

SCHEMA = 1


class TrackedObject(Struct):
    id: int | None
    label: str
    score: float
    box: list[float]


class FrameMessage(Struct):
    schema: int
    camera: str
    run: str
    frame: int
    time: float
    pts: float
    width: int
    height: int
    model: str
    detected_frame: int | None
    objects: list[TrackedObject]


class EventMessage(Struct, omit_defaults=True):
    schema: int
    camera: str
    run: str
    frame: int
    time: float
    event_id: str
    type: str
    id: int | None = None
    label: str | None = None
    reason: str | None = None
    name: str | None = None
    direction: str | None = None
    seconds: float | None = None
