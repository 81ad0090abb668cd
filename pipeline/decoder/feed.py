"""Sends one camera's frames on: motion for each, and the picture of those that are to be detected."""

import time

from av.video.reformatter import VideoReformatter

from engines.detector import Pixels
from pipeline.cameras import Camera, Position
from pipeline.decoder.previewer import Previewer
from pipeline.decoder.routing import Route, Router
from pipeline.decoder.video import Frame
from pipeline.histogram import Histogram
from pipeline.motion import MotionField
from pipeline.transport import pictures, previews
from pipeline.transport.inbox import Inbox
from pipeline.transport.leases import Lease
from pipeline.transport.messages import (
    Audit,
    Ended,
    FrameNote,
    Frames,
    Offline,
    PackedMotion,
    Picture,
    Posted,
)
from pipeline.transport.pictures import Replacing, ServedModel
from pipeline.transport.previews import Interest


class Feed:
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
        self.unsent: list[FrameNote] = []
        self.unanswered: dict[int, Posted] = {}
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
        if not self._post(*self._picture(frame, main, route, self._lease.token)):
            return False
        if second and (teacher := route.own.manifest.teacher) and self._router.audit_is_due(route, frame.pts):
            queue, picture, pixels = self._picture(frame, second, route, -self._lease.token)
            # A live camera has one in line at most, so a busy teacher audits less often.
            if not (self._camera.live and self._audit and self._is_in_line(self._audit.posted, queue)):
                posted = pictures.post(self._lease.client, queue, picture, pixels)
                self._audit = Audit(picture.ticket, posted, suspended, teacher.agreement)
                self._router.audited_pts = frame.pts
        return True

    def _is_in_line(self, posted: Posted, queue: str) -> bool:
        return posted.queue == queue and pictures.is_waiting(self._lease.client, posted)

    def _picture(
        self, frame: Frame, model: ServedModel, route: Route, token: int
    ) -> tuple[str, Picture, Pixels]:
        camera, (size, content) = self._camera, model.manifest.input.place(frame.size)
        picture = Picture(
            camera.name, camera.added, (token, self._next_number), content, route.classes, time.time()
        )
        return model.queue_for(camera.name, size), picture, frame.scaled(self._scaler, content, "rgb24")

    def _post(self, queue: str, picture: Picture, pixels: Pixels) -> bool:
        number, client = self._next_number, self._lease.client
        if self._camera.live and self.unanswered:
            ((waiting, posted),) = self.unanswered.items()
            # An audit needs both answers for one frame, however long they take.
            if self._audit and self._audit.ticket[1] == waiting and self._is_in_line(posted, queue):
                return False
            outcome = pictures.replace(client, posted, picture, pixels) if posted.queue == queue else None
            if outcome is Replacing.DONE:
                self.unanswered = {number: posted}
            if outcome in (Replacing.DONE, Replacing.TAKEN):
                return outcome is Replacing.DONE
            self.withdraw_pictures()
        self.unanswered[number] = pictures.post(client, queue, picture, pixels)
        return True

    def add(self, frame: Frame, field: MotionField | None, pts: float, unix_time: float) -> FrameNote:
        number = self._next_number
        posted = self.unanswered.get(number)
        ticket = (self._lease.token, number) if posted else None
        motion = None if field is None else PackedMotion.pack(field)
        note = FrameNote(number, pts, unix_time, frame.size, motion, ticket, posted=posted)
        self.unsent.append(note)
        if posted and self._route and self._route.teacher:
            note.student = self._route.own.digest
            note.audit = self._audit if self._audit and self._audit.ticket[1] == number else None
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
        pictures.withdraw(self._lease.client, unwanted)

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
