"""The guard: a state machine that decides whether a camera's student model or its teacher serves it.

An audit gives one frame to both models. A shortfall grows while they agree less than is expected of them, and
shrinks while they agree more (a CUSUM test). So one odd picture changes nothing, and a crowd that is missed
counts sooner than one person.

    trusted ── an audit leaves a shortfall ──► doubted ── the shortfall reaches its limit ──► suspended
       ▲                                          │                                              │
       └────────────── the shortfall is back at 0 ┴──────────────────────────────────────────────┘

The machine's state is a `GuardState`, which is stored in the camera's status. `judge` is its transition
function. `Guard` feeds it in the tracker, where results arrive. `AuditSchedule` obeys it in the decoder,
where requests are made.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from tracklane.engines.comparison import compare
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import InputSpec, Manifest, Teacher
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.stage_messages import Audit, FrameMeta, InferenceResult, QueueEntry, RequestId
from tracklane.pipeline.domain.status import GuardState

AUDIT_SECONDS = 15.0, 7.0, 2.0
"""The time between audits: normally, after one audit that left a shortfall, and after several in a row."""
# The share of the expected agreement that a student must reach: to stay in service, and to return to it.
_SERVING_BAR, _RESUMING_BAR = 0.8, 0.9
_MAX_SHORTFALL = 4.5
"""The shortfall, in objects, at which a student is suspended."""
# The most by which one audit can raise the shortfall, and lower that of a suspended student.
_MAX_RISE, _MAX_RECOVERY = 1.5, 0.75
_AGREEMENT_DECAY = 0.8
"""The weight that earlier audits keep in the reported agreement, each time that another is added."""


def is_guarded(model: Manifest, options: CameraOptions) -> bool:
    """Returns whether a camera's model is a student that its teacher is to audit."""
    return model.teacher is not None and options.guard is not False


def reported_classes(model: Manifest, options: CameraOptions) -> tuple[str, ...]:
    """Returns the class labels that a camera reports, as its model spells them. Empty stands for all."""
    classes = model.resolve_classes(options.classes or ())
    if not classes and is_guarded(model, options):
        # The teacher knows more classes than its student, and they must not come and go with it.
        return tuple(label for label in model.labels if label)
    return classes


def largest_input(models: Iterable[Manifest]) -> InputSpec:
    """Returns the largest input size among a camera's models, which limits downscaling in decoding."""
    return max((model.input for model in models), key=lambda spec: max(map(math.prod, spec.sizes)))


def judge(
    state: GuardState,
    student: InferenceResult,
    teacher: InferenceResult,
    expected_agreement: float,
    teacher_sees_only_motion: bool = False,
) -> GuardState:
    """Returns the guard's next state, given both models' results for one frame.

    A teacher that sees only motion cannot say that a standing object is not there. Its student is therefore
    judged only by whether it finds the moving objects of which that teacher is certain.
    """
    if student.set_aside or teacher.set_aside:
        return state
    comparison = compare(
        student.detections.only(student.classes),
        student.thresholds.confident,
        teacher.detections.only(teacher.classes),
        teacher.thresholds.certain if teacher_sees_only_motion else teacher.thresholds.confident,
    )
    if teacher_sees_only_motion:
        comparison = comparison._replace(invented=Detections.of())
    if not comparison.objects:  # An empty scene proves nothing.
        return replace(state, audits=state.audits + 1, doubtful_audits=0)

    bar = expected_agreement * (_RESUMING_BAR if state.suspended else _SERVING_BAR)
    change = min(bar * comparison.objects - len(comparison.agreed), _MAX_RISE)
    if state.suspended:
        change = max(change, -_MAX_RECOVERY)
    shortfall = min(max(state.shortfall + change, 0), _MAX_SHORTFALL)
    suspended = shortfall > 0 if state.suspended else shortfall == _MAX_SHORTFALL
    return replace(
        state,
        audits=state.audits + 1,
        shortfall=shortfall,
        suspended=suspended,
        doubtful_audits=state.doubtful_audits + 1 if shortfall and not suspended else 0,
        agreed=_AGREEMENT_DECAY * state.agreed + len(comparison.agreed),
        objects=_AGREEMENT_DECAY * state.objects + comparison.objects,
    )


class Guard:
    """The tracker's side of the guard, which pairs the two results of each audit and judges them.

    An audit that is not yet judged is not saved, so a crash may cost a live camera that one audit.
    """

    def __init__(self, state: GuardState | None) -> None:
        self.state = state
        """None until the camera's student has been audited, and for a camera without one."""
        self._audit: Audit | None = None
        self._served: InferenceResult | None = None
        """The serving model's result for the audited frame."""

    @property
    def open_audit(self) -> RequestId | None:
        """The request ID of the audit that is waiting to be judged, if there is one."""
        return self._audit.request_id if self._audit else None

    @property
    def can_judge(self) -> bool:
        """Whether an audit is open and the serving model's result has come, so only the other is needed."""
        return self._audit is not None and self._served is not None

    def add_frame(self, frame: FrameMeta) -> None:
        """Records a frame that was sent to inference, and opens its audit if it has one.

        An earlier audit that still lacks the serving model's result is cancelled. If the camera's student
        model has changed, the guard's state is reset.
        """
        if self.state and self.state.student != frame.student:  # The camera has another model.
            self.state = None
            self.cancel_audit()
        if not self._served:  # The audited frame's first request has been replaced by this frame's.
            self.cancel_audit()
        if frame.audit:
            self._audit, self._served = frame.audit, None
            self.state = replace(self.state or GuardState(frame.student, 0), audited_pts=frame.pts)

    def add_result(self, result: InferenceResult) -> None:
        """Keeps a result of the serving model if it is for the frame that is being audited."""
        if self._audit and self._audit.request_id.frame == result.request_id.frame:
            self._served = result

    def close_audit(self, result: InferenceResult) -> dict[str, str] | None:
        """Ends the open audit by comparing `result`, from the non-serving model, with the serving model's.

        Updates `state`. If that suspends or resumes the student, returns the fields of the event to publish.
        """
        assert self._audit and self._served and self.state
        student, teacher = (result, self._served) if self._audit.teacher_serving else (self._served, result)
        was_suspended = self.state.suspended
        self.state = judge(
            self.state, student, teacher, self._audit.expected_agreement, self._audit.teacher_sees_only_motion
        )
        self.cancel_audit()
        if self.state.suspended == was_suspended:
            return None
        if self.state.suspended:
            event, reason = "student_suspended", f"it no longer agrees with {teacher.model}, which takes over"
        else:
            event, reason = "student_resumed", f"it agrees with {teacher.model} again"
        return {"type": event, "name": student.model, "reason": reason}

    def cancel_audit(self) -> None:
        self._audit = self._served = None


class AuditSchedule:
    """The decoder's side of the guard, which says which model serves and which frames are audited.

    It goes by a copy of the guard's state, which lags behind the tracker's. A live camera takes the newest
    state. A recording takes a new state only when `needs_verdict` says so, which keeps timing out of its
    results. A `student` is always given by its bundle's digest.
    """

    def __init__(self, state: GuardState | None = None, last_frame: int = -1) -> None:
        """`last_frame` is the newest frame that an earlier decoder sent, which may have been audited."""
        self.state = state
        self._audited_pts = -math.inf
        self._unjudged_frame = last_frame if last_frame >= 0 else None

    @property
    def has_audited(self) -> bool:
        return self._audited_pts > -math.inf

    def teacher_serves(self, student: str) -> bool:
        """Returns whether the student is suspended."""
        state = self._state_of(student)
        return state is not None and state.suspended

    def is_due(self, student: str, pts: float) -> bool:
        """Returns whether a frame that is about to be detected should also be audited."""
        state = self._state_of(student)
        urgency = min(state.doubtful_audits, len(AUDIT_SECONDS) - 1) if state else 0
        return pts - self._audited_pts >= AUDIT_SECONDS[urgency]

    def open_audit(
        self,
        student: str,
        teacher: Teacher,
        request_id: RequestId,
        pts: float,
        entry: QueueEntry | None = None,
    ) -> Audit:
        """Records that a frame's audit request was made, and returns the `Audit` to send to `Guard`."""
        self._unjudged_frame, self._audited_pts = request_id.frame, pts
        return Audit(
            request_id, entry, self.teacher_serves(student), teacher.agreement, teacher.sees_only_motion
        )

    def restart(self) -> None:
        """Makes an audit due at once, since a live stream that is opened again counts its time from 0."""
        self._audited_pts = -math.inf

    def needs_verdict(self, pts: float) -> bool:
        """Returns whether a recording must wait for its last audit's outcome before detecting at `pts`.

        One audit alone cannot suspend a trusted student, only bring the next audit forward. So with a trusted
        student the wait is put off until that earlier audit could be due.
        """
        if self._unjudged_frame is None:
            return False
        doubted = self.state is not None and self.state.shortfall > 0
        return doubted or pts - self._audited_pts >= AUDIT_SECONDS[1]

    def take_verdict(self, state: GuardState | None, published_frame: int) -> bool:
        """Adopts the tracker's guard state once the last audited frame is published.

        Returns whether the state was adopted.
        """
        if self._unjudged_frame is not None and published_frame < self._unjudged_frame:
            return False
        self.state, self._unjudged_frame = state, None
        self._audited_pts = state.audited_pts if state else -math.inf
        return True

    def _state_of(self, student: str) -> GuardState | None:
        return self.state if self.state and self.state.student == student else None
