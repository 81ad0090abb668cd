"""Sends one camera's frames on: motion for each, and the picture of those that are to be detected."""

import time

from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.stage_messages import (
    Audit,
    Ended,
    FrameMeta,
    Frames,
    InferenceRequest,
    Offline,
    PackedMotion,
    QueueEntry,
    RequestId,
)
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.stages.decoder.previewer import Previewer
from tracklane.pipeline.stages.decoder.routing import Route, Router
from tracklane.pipeline.transport import previews, request_queues
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.transport.request_queues import Replacing, ServedModel
from tracklane.pipeline.video.frames import Frame


class FramePublisher:
    def __init__(
        self, camera: Camera, lease: Lease, router: Router, published: Position, work_seconds: Histogram
    ) -> None:
        self._camera, self._lease, self._router = camera, lease, router
        self._route: Route | None = None
        self._audit: Audit | None = None
        """The newest."""
        self._inbox = Inbox(lease.client, camera)
        self._scaler, self._previewer, self._interest = VideoReformatter(), Previewer(), Interest.NONE
        self._work_seconds, self._worked = work_seconds, time.thread_time()
        self.position = max(self._inbox.position(), published, key=lambda position: position.frame)
        """The newest frame that the inbox has accepted."""
        self._newest = self.position
        self.unsent: list[FrameMeta] = []
        self.unanswered: dict[int, QueueEntry] = {}
        self.backlog = 0
        self.send()  # Opens the inbox to answers.

    def ask(self, frame: Frame, route: Route) -> bool:
        """Queues the picture of the frame that is added next, and a second if it is to be audited.

        The picture goes first: were we to die between the two, no frame would wait for it in vain. A live
        camera's takes the place of the one that it has in line. False if the detector is at work on that.
        """
        suspended = self._router.suspended(route)
        main, second = (route.teacher, route.own) if suspended else (route.own, route.teacher)
        assert main
        self._route = route
        if not self._post(*self._picture(frame, main, route, False)):
            return False
        if second and (teacher := route.own.manifest.teacher) and self._router.audit_is_due(route, frame.pts):
            queue, picture, pixels = self._picture(frame, second, route, True)
            # A live camera has one in line at most, so a busy teacher audits less often.
            if not (self._camera.live and self._audit and self._is_in_line(self._audit.posted, queue)):
                posted = request_queues.post(self._lease.client, queue, picture, pixels)
                self._audit = Audit(picture.request_id, posted, suspended, teacher.agreement)
                self._router.audited_pts = frame.pts
        return True

    def _is_in_line(self, posted: QueueEntry, queue: str) -> bool:
        return posted.queue == queue and request_queues.is_waiting(self._lease.client, posted)

    def _picture(
        self, frame: Frame, model: ServedModel, route: Route, audit: bool
    ) -> tuple[str, InferenceRequest, Pixels]:
        camera, (size, content) = self._camera, model.manifest.input.place(frame.size)
        picture = InferenceRequest(
            camera.name,
            camera.added,
            RequestId(self._lease.token, self._next_number, audit),
            content,
            route.classes,
            time.time(),
        )
        return model.queue_for(camera.name, size), picture, frame.scaled(self._scaler, content, "rgb24")

    def _post(self, queue: str, picture: InferenceRequest, pixels: Pixels) -> bool:
        number, client = self._next_number, self._lease.client
        if self._camera.live and self.unanswered:
            ((waiting, posted),) = self.unanswered.items()
            # An audit needs both answers for one frame, however long they take.
            if self._audit and self._audit.request_id.frame == waiting and self._is_in_line(posted, queue):
                return False
            outcome = (
                request_queues.replace(client, posted, picture, pixels) if posted.queue == queue else None
            )
            if outcome is Replacing.DONE:
                self.unanswered = {number: posted}
            if outcome in (Replacing.DONE, Replacing.TAKEN):
                return outcome is Replacing.DONE
            self.withdraw_pictures()
        self.unanswered[number] = request_queues.post(client, queue, picture, pixels)
        return True

    def add(self, frame: Frame, field: MotionField | None, pts: float, unix_time: float) -> FrameMeta:
        number = self._next_number
        posted = self.unanswered.get(number)
        request_id = RequestId(self._lease.token, number) if posted else None
        motion = None if field is None else PackedMotion.pack(field)
        note = FrameMeta(number, pts, unix_time, frame.size, motion, request_id, posted=posted)
        self.unsent.append(note)
        if posted and self._route and self._route.teacher:
            note.student = self._route.own.digest
            note.audit = self._audit if self._audit and self._audit.request_id.frame == number else None
        self._newest = Position(number, pts, unix_time, frame.place, frame.fingerprint)
        if jpeg := self._previewer.jpeg(frame, self._interest):
            previews.store(self._lease.client, self._camera, number, jpeg)
        before, self._worked = self._worked, time.thread_time()
        self._work_seconds.add(self._worked - before)
        return note

    def send(self) -> bool:
        """Passes on the frames added so far and learns what was answered. False if the inbox is full."""
        notes, self.unsent = self.unsent, []
        if not notes:
            return self._exchange(None, self.position)
        model = self._route.own.manifest.name if self._route else ""
        return self._exchange(Frames(model, notes), self._newest)

    def notify(self, message: Offline | Ended) -> None:
        self.send()
        self._exchange(message, self.position)

    def withdraw_pictures(self) -> None:
        unwanted, self.unanswered = list(self.unanswered.values()), {}
        request_queues.withdraw(self._lease.client, unwanted)

    @property
    def _next_number(self) -> int:
        return self.position.frame + 1 + len(self.unsent)

    def _exchange(self, message: Frames | Offline | Ended | None, position: Position) -> bool:
        accepted, self.backlog, answered, interest = self._inbox.send(self._lease, message, position)
        self._interest = Interest(interest)
        for frame in answered:
            self.unanswered.pop(frame, None)
        if accepted:
            self.position = position
        return accepted
