"""What the stages send each other, as MessagePack.

These messages are internal, but some may be waiting in Redis during an upgrade. So fields keep the names and
the order that they have on the wire.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field

from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Box, Manifest, Size, Thresholds
from tracklane.engines.views import Crop
from tracklane.pipeline.domain.crops import CropNote, CropResult
from tracklane.pipeline.domain.motion import Detail, MotionField
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.domain.stillness import StillDecoding
from tracklane.pipeline.domain.stream_ids import StreamId


class RequestId(NamedTuple):
    """Identifies the frame that an inference request is for, among all that a camera's decoders have sent."""

    token: int
    """The fencing token of the decoder that sent the request."""
    frame: int


class PackedCrop(Struct, array_like=True):
    """A `Crop` with its pixels as bytes."""

    box: Box
    content: Size
    pixels: bytes

    @classmethod
    def pack(cls, crop: Crop) -> "PackedCrop":
        return cls(crop.box, Size(*crop.pixels.shape[:2]), crop.pixels.tobytes())

    def unpack(self) -> Crop:
        return Crop(self.box, np.frombuffer(self.pixels, np.uint8).reshape(*self.content, 3))


class InferenceRequest(Struct):
    """A decoder's request to detect objects in one frame. The pixels travel beside it, to spare a copy."""

    camera: str
    added: int
    """`Camera.added`, which tells the camera from earlier ones of the same name."""
    request_id: RequestId = field(name="ticket")
    content: Size
    """The size of the scaled picture."""
    classes: tuple[str, ...]
    """The classes to report. Empty for all."""
    queued: float
    """When the request was made, in Unix seconds."""
    audit: bool = False
    """True for an audit (see `drift.guard`): a frame's second request, to the model that is not serving."""
    crops: list[PackedCrop] = []
    """Enlarged parts of the frame, whose detections join the whole picture's in one result."""
    object_crop: CropNote | None = None
    """Set if the picture is not a frame, but one object's crop for a second-stage model."""


class InferenceResult(Struct, tag="Answer"):
    """The detections for one request, sent by inference to the camera's tracker."""

    request_id: RequestId = field(name="ticket")
    model: str
    thresholds: Thresholds
    boxes: list[list[float]]
    """This field and the next three are those of `Detections`."""
    scores: list[float]
    labels: list[str]
    colours: bytes
    set_aside: bool = False
    """True if the detector failed on the picture."""
    class_ids: dict[str, int] = {}
    """The model's index for each label that it found."""
    audit: bool = False
    """True if this answers an audit's request. See `InferenceRequest.audit`."""
    classes: tuple[str, ...] = ()
    """The request's classes. Detections of others are included, since the tracker weighs them too."""

    @classmethod
    def of(
        cls, request_id: RequestId, model: str, thresholds: Thresholds, detections: Detections
    ) -> "InferenceResult":
        """Builds a result from detections, converting their arrays to lists and bytes for serialisation."""
        return cls(
            request_id,
            model,
            thresholds,
            boxes=detections.boxes.tolist(),
            scores=detections.scores.tolist(),
            labels=detections.labels.tolist(),
            colours=detections.colours.tobytes(),
        )

    @classmethod
    def from_model(
        cls,
        request_id: RequestId,
        manifest: Manifest,
        detections: Detections | None,
        classes: tuple[str, ...],
        audit: bool,
    ) -> "InferenceResult":
        """Returns the result of running a model. `detections` is None if it failed on the picture."""
        found = Detections.of() if detections is None else detections
        result = cls.of(request_id, manifest.name, manifest.thresholds, found)
        result.classes, result.audit = classes, audit
        result.set_aside = detections is None
        result.class_ids = {label: manifest.labels.index(label) for label in sorted(set(result.labels))}
        return result

    @property
    def detections(self) -> Detections:
        return Detections.of(self.boxes, self.scores, self.labels, self.colours)


class QueueEntry(NamedTuple):
    """Where in Redis a request waits for inference."""

    queue: str
    id: bytes
    pixels_key: str


class PackedMotion(Struct, array_like=True):
    """A `MotionField` as little-endian bytes."""

    columns: int
    cells: bytes
    details: "list[tuple[int, int, PackedMotion]]" = []
    """The row, the column and the field of each `Detail`."""

    @classmethod
    def pack(cls, motion: MotionField | None) -> "PackedMotion | None":
        return None if motion is None else cls._of(motion)

    @classmethod
    def _of(cls, motion: MotionField) -> "PackedMotion":
        details = [(row, column, cls._of(part)) for row, column, part in motion.details]
        return cls(motion.cells.shape[1], motion.cells.astype("<i2", copy=False).tobytes(), details)

    def unpack(self) -> MotionField:
        """Returns the field on one grid, which holds its details too."""
        cells = np.frombuffer(self.cells, "<i2").reshape(-1, self.columns, 2)
        details = tuple(Detail(row, column, part.unpack()) for row, column, part in self.details)
        return MotionField(cells, details).flattened()


class Audit(Struct, array_like=True):
    """A spot check of a student model against its teacher: a frame's second inference request.

    It goes to whichever of the two models did not get the first, so that their results can be compared.
    """

    request_id: RequestId
    queue_entry: QueueEntry | None
    teacher_serving: bool
    """True if the frame's first request went to the teacher, and this one to the student."""
    expected_agreement: float
    """How well the two models agreed on held-out footage when the student was trained, from 0 to 1."""
    teacher_sees_only_motion: bool = False


class FrameMeta(Struct, array_like=True):
    """Everything that the tracker needs to know about one frame. It holds no pixels."""

    number: int
    pts: float
    """Seconds into the stream."""
    time: float
    """Unix seconds."""
    size: Size
    """The size of the upright source picture, in its own pixels."""
    packed_motion: PackedMotion | None
    request_id: RequestId | None = None
    """Set if the frame was sent to inference."""
    degradation: str = ""
    """Why a live camera is detected too rarely for its results to be trusted. Empty if it is not."""
    dropped_before: int = 0
    """How many frames of a live camera were lost just before this one."""
    queue_entry: QueueEntry | None = None
    """Where the request waits, if it went through Redis."""
    resume_point: ResumePoint | None = None
    frozen_seconds: float = 0.0
    student: str = ""
    """The digest of the camera's student model, if the frame has a request and the drift guard is on."""
    audit: Audit | None = None
    display_size: Size | None = None
    """The size of the upright picture in square pixels. None means that it is `size`."""
    still_decoding: StillDecoding = StillDecoding.UNKNOWN
    """Whether the decoder skips the camera's still frames, if it has found that out."""
    is_held: bool = False
    """Whether the decoder keeps the frame's pixels for a while, so that crops can be ordered from it."""

    @property
    def aspect(self) -> float:
        """The picture's true width over its height."""
        height, width = self.display_size or self.size
        return width / height

    @property
    def motion(self) -> MotionField | None:
        """How the picture moved since the frame before, or None if that is unknown."""
        return None if self.packed_motion is None else self.packed_motion.unpack()


class Frames(Struct, tag=True):
    """Consecutive frames, sent by a decoder to the camera's tracker."""

    model: str
    """The name of the camera's model, which results carry until its first detections arrive."""
    frames: list[FrameMeta] = field(name="notes")


class Offline(Struct, tag=True):
    """A decoder's notice that it has lost a live camera."""

    reason: str
    lasting: bool = False
    """True if a person must mend the fault. It then causes an event even if the camera is already offline."""
    held_up: bool = False
    """True if the cause is in Tracklane, such as a model that cannot be loaded, and not in the camera."""


class Ended(Struct, tag=True):
    """A decoder's notice that a recording has no more frames."""

    frames: int
    faults: list[str]
    failed: bool

    @classmethod
    def after(cls, frames: int, faults: list[str], failed: bool = False) -> "Ended":
        """Returns the notice for a recording that ended after `frames` frames. With none, it has failed."""
        if not frames:
            return cls(0, faults or ["it holds no frames"], failed=True)
        return cls(frames, faults, failed)


InboxMessage = Frames | Offline | Ended | InferenceResult | CropResult


class InboxEntry(NamedTuple):
    """An entry of a camera's inbox, the ordered stream of decoder and inference messages for its tracker."""

    id: StreamId
    message: InboxMessage


encode = msgspec.msgpack.encode
decode_inbox = msgspec.msgpack.Decoder(InboxMessage).decode
decode_request = msgspec.msgpack.Decoder(InferenceRequest).decode
