"""What the stages send each other, as MessagePack. These are internal and may change with any release."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from engines.detections import Detections
from engines.manifest import Size, Thresholds
from pipeline.cameras import Bookmark
from pipeline.motion import MotionField

Ticket = tuple[int, int]
"""Names one picture: its decoder's fencing token and its frame. The token of an audit's is negated."""


class Picture(Struct):
    """Decoder to inference. The pixels travel in a field of their own, to spare a copy."""

    camera: str
    added: int
    ticket: Ticket
    content: Size
    classes: tuple[str, ...]
    """Empty for all."""
    queued: float


class Posted(NamedTuple):
    """Where a picture waits for inference."""

    queue: str
    id: bytes
    pixels: str


class PackedMotion(Struct, array_like=True):
    columns: int
    cells: bytes

    @classmethod
    def pack(cls, field: MotionField) -> "PackedMotion":
        return cls(field.cells.shape[1], field.cells.astype("<i2", copy=False).tobytes())

    def unpack(self) -> MotionField:
        return MotionField(np.frombuffer(self.cells, "<i2").reshape(-1, self.columns, 2))


class Audit(Struct, array_like=True):
    """A frame's second picture, which went to whichever of student and teacher did not get the first."""

    ticket: Ticket
    posted: Posted
    of_suspended: bool
    usual_agreement: float


class FrameNote(Struct, array_like=True):
    number: int
    pts: float
    time: float
    size: Size
    motion: PackedMotion | None
    ticket: Ticket | None
    """Set when this frame's picture went to inference."""
    trouble: str = ""
    """Why the camera is detected too rarely for its results to be trusted."""
    dropped_before: int = 0
    posted: Posted | None = None
    bookmark: Bookmark | None = None
    frozen_seconds: float = 0.0
    student: str = ""
    """With a ticket: the digest of the camera's student, if it is under guard."""
    audit: Audit | None = None

    @property
    def field(self) -> MotionField | None:
        return None if self.motion is None else self.motion.unpack()


class Frames(Struct, tag=True):
    """Decoder to tracker."""

    model: str
    notes: list[FrameNote]


class Offline(Struct, tag=True):
    """Decoder to tracker: a live camera was lost."""

    reason: str
    lasting: bool = False
    """It takes a person to mend, so it is news even of a camera that is offline already."""
    held_up: bool = False
    """The cause is in Tracklane, such as a model that cannot be loaded, and not in the camera."""


class Ended(Struct, tag=True):
    """Decoder to tracker: a recording has no more frames."""

    frames: int
    faults: list[str]
    failed: bool


class Answer(Struct, tag=True):
    """Inference to tracker."""

    ticket: Ticket
    model: str
    thresholds: Thresholds
    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    colours: bytes
    set_aside: bool = False
    """The detector failed on this picture."""

    @classmethod
    def of(cls, ticket: Ticket, model: str, thresholds: Thresholds, found: Detections) -> "Answer":
        return cls(
            ticket,
            model,
            thresholds,
            found.boxes.tolist(),
            found.scores.tolist(),
            found.labels.tolist(),
            found.colours.tobytes(),
        )

    @property
    def detections(self) -> Detections:
        return Detections.of(self.boxes, self.scores, self.labels, self.colours)


InboxMessage = Frames | Offline | Ended | Answer

encode = msgspec.msgpack.encode
decode_inbox = msgspec.msgpack.Decoder(InboxMessage).decode
decode_picture = msgspec.msgpack.Decoder(Picture).decode
