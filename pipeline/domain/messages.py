"""The public messages, as they are published in Redis. Fields may be added; none may change or go."""

from types import NoneType

from msgspec import Struct, field

SCHEMA = 1


class Attribute(Struct, frozen=True):
    """What a track's crops have shown of one of its camera's `attributes`."""

    value: str
    score: float
    """How strongly the crops agree on the value, from 0 to 1."""


class TrackedObject(Struct, omit_defaults=True):
    """One object in one frame."""

    id: int | None
    """The track's ID, which is never reused. None for a confident detection that is not yet a track."""
    label: str
    score: float
    """The score of the object's last detection, from 0 to 1."""
    box: list[float]
    """Left, top, right and bottom, in pixels of the upright source picture."""
    class_id: int | None = field(default_factory=NoneType)  # Unlike a plain default, this is never omitted.
    """The label's index in the class list of the model that detected it."""
    position: list[float] | None = None
    """Where it is on the ground, in metres. Only a camera with a `ground` gives it."""
    speed: float | None = None
    """Its speed over the ground in metres a second, where that could be measured."""
    attributes: dict[str, Attribute] | None = None
    """Those that are known so far, by name."""


class FrameMessage(Struct):
    """The objects in one frame. Every frame has one such message, also when it is empty."""

    schema: int
    camera: str
    run: str
    """Changes whenever `frame` starts again from 0."""
    frame: int
    time: float
    """When the frame was taken, in Unix seconds."""
    pts: float
    """Seconds into the stream."""
    width: int
    height: int
    model: str
    """The name of the model whose detections are the newest."""
    detected_frame: int | None
    """The newest frame whose detections are included. None before the first."""
    objects: list[TrackedObject]


class EventMessage(Struct, omit_defaults=True):
    """Something that happened on a camera, such as a line crossing. `type` says which fields are set."""

    schema: int
    camera: str
    run: str
    frame: int
    time: float
    """When it happened, in Unix seconds."""
    event_id: str
    """Never used twice for a camera, so a consumer can drop an event that it gets again."""
    type: str
    id: int | None = None
    """The ID of the track that the event is about."""
    label: str | None = None
    reason: str | None = None
    """Why a camera's state changed, or why a student model was suspended or resumed."""
    name: str | None = None
    """The name of the line, zone or student model."""
    direction: str | None = None
    """`in` or `out`, for a line crossing."""
    seconds: float | None = None
    """For how long the object has been in the zone."""
    class_id: int | None = None
    box: list[float] | None = None
    """Where the object was last seen. This and the next three are as for a `TrackedObject`."""
    position: list[float] | None = None
    speed: float | None = None
    attributes: dict[str, Attribute] | None = None
