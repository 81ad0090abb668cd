"""What the stages send each other, as MessagePack. These are internal and may change with any release."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Manifest, Size, Thresholds
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.status import ResumePoint


class RequestId(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Identifies one inference request among all of its camera's."""

    token: int
    """The fencing token of the decoder that sent it."""
    frame: int
    audit: bool = False
    """True for the second request of an audited frame, which goes to the model that is not serving."""


class InferenceRequest(Struct):
    """Decoder to inference. The pixels travel in a field of their own, to spare a copy."""

    camera: str
    added: int
    request_id: RequestId = msgspec.field(name="ticket")
    content: Size
    classes: tuple[str, ...]
    """Empty for all."""
    queued: float


class QueueEntry(NamedTuple):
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

    request_id: RequestId
    posted: QueueEntry
    of_suspended: bool
    usual_agreement: float


class FrameMeta(Struct, array_like=True):
    number: int
    pts: float
    time: float
    size: Size
    motion: PackedMotion | None
    request_id: RequestId | None
    """Set when this frame's picture went to inference."""
    trouble: str = ""
    """Why the camera is detected too rarely for its results to be trusted."""
    dropped_before: int = 0
    posted: QueueEntry | None = None
    bookmark: ResumePoint | None = None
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
    notes: list[FrameMeta]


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


class InferenceResult(Struct, tag="Answer"):
    """Inference to tracker."""

    request_id: RequestId = msgspec.field(name="ticket")
    model: str
    thresholds: Thresholds
    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    colours: bytes
    set_aside: bool = False
    """The detector failed on this picture."""
    class_ids: dict[str, int] = {}
    """The model's number for each label that it found."""

    @classmethod
    def from_model(
        cls, request_id: RequestId, manifest: Manifest, detections: Detections | None
    ) -> "InferenceResult":
        """The result of running a model. `detections` is None if it failed on the picture."""
        found = Detections.of() if detections is None else detections
        result = cls.of(request_id, manifest.name, manifest.thresholds, found)
        result.set_aside = detections is None
        result.class_ids = {label: manifest.labels.index(label) for label in set(result.labels)}
        return result

    @classmethod
    def of(
        cls, request_id: RequestId, model: str, thresholds: Thresholds, found: Detections
    ) -> "InferenceResult":
        return cls(
            request_id,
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


InboxMessage = Frames | Offline | Ended | InferenceResult

encode = msgspec.msgpack.encode
decode_inbox = msgspec.msgpack.Decoder(InboxMessage).decode
decode_request = msgspec.msgpack.Decoder(InferenceRequest).decode
