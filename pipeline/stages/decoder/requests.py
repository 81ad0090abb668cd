"""Turns a frame that is to be detected into requests: which models get it, and as what pixels.

The decoder stage and `tracklane.track` both use this. They differ only in how a request reaches its model.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from av.video.reformatter import VideoReformatter

from tracklane.engines.manifest import Box, InputSpec, Manifest, Placement, Size
from tracklane.engines.motion.detector import MotionDetector
from tracklane.engines.views import Views
from tracklane.pipeline.domain.stage_messages import Audit, InferenceResult, QueueEntry, RequestId
from tracklane.pipeline.drift.guard import AuditSchedule
from tracklane.pipeline.video.far.cutting import cut_crop
from tracklane.pipeline.video.frames import Frame


class _Model(Protocol):
    """What a decoder knows of a model, from its bundle or from an inference worker's heartbeat."""

    @property
    def digest(self) -> str: ...

    @property
    def manifest(self) -> Manifest: ...


Model = TypeVar("Model", bound=_Model)


class Route(NamedTuple, Generic[Model]):
    """The models that detect for one camera, and the classes that they are to report."""

    model: Model
    teacher: Model | None
    """The teacher model that audits `model`, if that is a student and the camera's guard is on."""
    classes: tuple[str, ...]
    """Empty for all."""

    @property
    def models(self) -> list[Model]:
        return [self.model, self.teacher] if self.teacher else [self.model]

    @property
    def motion_model(self) -> Model | None:
        """The `motion` model, if that is the camera's model or its teacher."""
        return next((each for each in self.models if each.manifest.is_motion), None)

    @property
    def crop_input(self) -> InputSpec | None:
        """The input that crops of far objects are made for, or None if the camera's model takes none.

        A student has learned from whole views only, and its audits must compare like with like.
        """
        manifest = self.model.manifest
        return None if manifest.teacher or manifest.is_motion else manifest.input


class ModelInput(NamedTuple):
    """A frame as a network takes it."""

    size: Size
    """The network's input size."""
    views: Views
    """The scaled picture and any crops of it, each of which goes at the top left of an input."""


class Request(NamedTuple, Generic[Model]):
    """One frame's request to one model."""

    id: RequestId
    model: Model
    classes: tuple[str, ...]
    audit: bool
    """True for a frame's second request, whose result is only compared with the first's."""
    result: InferenceResult | None
    """Set for the `motion` model, which answers at once. Only a network's request has to be sent."""
    crops: Sequence[Box] = ()
    """The parts of the frame that the model is also shown enlarged."""


class RequestMaker:
    """Makes one camera's requests, and holds the state that they depend on.

    That is the schedule of its audits, and the background that the `motion` model has learned.
    """

    def __init__(self, audits: AuditSchedule) -> None:
        self.audits = audits
        self._scaler = VideoReformatter()
        self._motion: MotionDetector | None = None
        self._deadline = math.inf

    def deadline(self) -> float:
        """Returns the timestamp by which the camera's model asks for its next frame. Only `motion` does."""
        return self._deadline

    def requests(
        self, frame: Frame, request_id: RequestId, route: Route[Model], crops: Sequence[Box] = ()
    ) -> tuple[Request[Model], Request[Model] | None]:
        """Returns the request whose detections are to be tracked, and an audit's if one is due.

        The caller may leave the audit out. If it does make it, it calls `open_audit`.
        """
        moving = self.find_moving(frame, request_id, route)

        def request_to(model: Model, audit: bool) -> Request[Model]:
            result = moving if model.manifest.is_motion else None
            if result:
                result.audit = audit
            return Request(request_id, model, route.classes, audit, result, crops if route.crop_input else ())

        serving, auditing = route.model, route.teacher
        if route.teacher and self.audits.teacher_serves(route.model.digest):
            serving, auditing = route.teacher, route.model
        if auditing and self.audits.is_due(route.model.digest, frame.pts):
            return request_to(serving, audit=False), request_to(auditing, audit=True)
        return request_to(serving, audit=False), None

    def open_audit(
        self, frame: Frame, request_id: RequestId, route: Route[Model], entry: QueueEntry | None = None
    ) -> Audit:
        """Records that a frame's audit was requested, and returns it for the frame's metadata."""
        teacher = route.model.manifest.teacher
        assert teacher, "only a student is audited"
        return self.audits.open_audit(route.model.digest, teacher, request_id, frame.pts, entry)

    def model_input(self, frame: Frame, model: Manifest, crops: Sequence[Box] = ()) -> ModelInput:
        """Scales a frame, and these parts of it, for a model."""
        size, content = place(frame, model)
        whole = frame.scaled(self._scaler, content, "rgb24")
        return ModelInput(size, Views(whole, [cut_crop(frame, box, size) for box in crops]))

    def find_moving(self, frame: Frame, request_id: RequestId, route: Route[Model]) -> InferenceResult | None:
        """Shows a frame to the route's `motion` model and returns its result, or None if there is none.

        As a teacher, too, it must see every detected frame, or its background would be stale at an audit.
        """
        if not (model := route.motion_model):
            self._motion, self._deadline = None, math.inf
            return None
        self._motion = self._motion or MotionDetector()
        picture = self.model_input(frame, model.manifest).views.whole
        found = self._motion.detect(picture, frame.pts, model.manifest.labels[0])
        self._deadline = self._motion.deadline if model is route.model else math.inf
        return InferenceResult.from_model(request_id, model.manifest, found, route.classes, audit=False)


def place(frame: Frame, model: Manifest) -> Placement:
    """Chooses a model's input size for a frame, and the size to scale the frame to."""
    return model.input.place(frame.display_size)
