"""Sends one camera's frames through Redis: every frame's motion, and the pixels of those to be detected."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracklane.engines.detector import Pixels
from tracklane.engines.manifest import Box, Size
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
    PackedCrop,
    PackedMotion,
    QueueEntry,
    RequestId,
)
from tracklane.pipeline.domain.status import Position, Status
from tracklane.pipeline.drift.guard import AuditSchedule
from tracklane.pipeline.stages.decoder.previewer import Previewer
from tracklane.pipeline.stages.decoder.requests import Request, RequestMaker, Route, place
from tracklane.pipeline.transport import previews, request_queues
from tracklane.pipeline.transport.inbox import Inbox, ResultSender
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.previews import Interest
from tracklane.pipeline.transport.request_queues import Replacement, ServedModel
from tracklane.pipeline.video.frames import Frame

if TYPE_CHECKING:
    from tracklane.pipeline.stages.decoder.crop_sender import CropSender


class FramePublisher:
    """Numbers one camera's frames, sends them to its tracker, and keeps track of its inference requests.

    For each frame, call `request_detection` if it is to be detected, and then `add`. `send` passes the added
    frames on. The request goes first so that, if the decoder dies between the two, the tracker does not wait
    for a detection that was never requested.
    """

    def __init__(
        self,
        camera: Camera,
        lease: Lease,
        status: Status,
        work_seconds: Histogram,
        crops: "CropSender | None" = None,
    ) -> None:
        self._camera, self._lease = camera, lease
        self.crops = crops
        self.decoded = -1
        """The newest frame that this decoder has seen. A recording's may be before `position`."""
        self._inbox = Inbox(lease.client, camera)
        self.position = max(self._inbox.position(), status.published.position, key=lambda each: each.frame)
        """The newest frame that the tracker's inbox has accepted."""
        self.audits = AuditSchedule(status.guard, self.position.frame)
        self.unsent: list[FrameMeta] = []
        self.unanswered: dict[int, QueueEntry] = {}
        """The requests without a result yet, by frame number."""
        self.backlog = 0
        """How many inbox entries the tracker has not finished with."""
        self._newest_added = self.position
        self._route: Route[ServedModel] | None = None
        self._newest_audit: Audit | None = None
        self.maker = RequestMaker(self.audits)
        self._requested_frame: int | None = None
        self._results = ResultSender(lease.client)
        self._previewer, self._interest = Previewer(), Interest.NONE
        self._work_seconds, self._thread_time = work_seconds, time.thread_time()
        self.send()  # This opens the inbox to results.

    @property
    def is_viewed_closely(self) -> bool:
        """Whether someone has this one camera open in the web view."""
        return self._interest is Interest.CLOSE

    def request_detection(self, frame: Frame, route: Route[ServedModel], crops: Sequence[Box] = ()) -> bool:
        """Queues a request for the frame that is added next, and a second one if an audit is due.

        A live camera has one request outstanding, so the new one replaces it in the queue. Returns False if
        that is not possible now, as when the detector has already taken the old one.
        """
        self._route = route
        request_id = RequestId(self._lease.token, self._next_number)
        serving, audit = self.maker.requests(frame, request_id, route, crops)
        if not self._post_serving_request(frame, serving):
            return False
        self._requested_frame = serving.id.frame
        if audit:
            self._post_audit(frame, audit, route)
        return True

    def replay(self, frame: Frame, route: Route[ServedModel]) -> None:
        """Takes a frame that an earlier decoder had detected, so as to reach the state that it had."""
        self.maker.find_moving(frame, RequestId(self._lease.token, self._next_number), route)

    def add(self, frame: Frame, motion: MotionField | None, pts: float, unix_time: float) -> FrameMeta:
        """Adds a frame to those that `send` will pass on, and returns its metadata for the caller to fill."""
        number = self._next_number
        meta = FrameMeta(
            number, pts, unix_time, frame.size, PackedMotion.pack(motion), display_size=frame.display_size
        )
        if number == self._requested_frame:
            self._requested_frame = None
            meta.request_id = RequestId(self._lease.token, number)
            meta.queue_entry = self.unanswered.get(number)
            if self.crops:
                self.crops.frames.add(number, frame, unix_time)
                meta.is_held = True
            if self._route and self._route.teacher:
                meta.student, meta.audit = self._route.model.digest, self._audit_of(number)
        self.unsent.append(meta)
        self.decoded = number
        self._newest_added = Position(number, pts, unix_time, frame.file_position, frame.fingerprint)
        if jpeg := self._previewer.jpeg(frame, self._interest):
            previews.store(self._lease.client, self._camera, number, jpeg)
        previous, self._thread_time = self._thread_time, time.thread_time()
        self._work_seconds.add(self._thread_time - previous)
        return meta

    def send(self) -> bool:
        """Passes on the added frames and learns which requests are answered. False if the inbox is full."""
        frames, self.unsent = self.unsent, []
        if not frames:
            return self._exchange(None, self.position)
        model = self._route.model.manifest.name if self._route else ""
        return self._exchange(Frames(model, frames), self._newest_added)

    def notify(self, notice: Offline | Ended) -> None:
        """Sends the tracker a notice, after the frames that were added before it."""
        self.send()
        self._exchange(notice, self.position)

    def withdraw_requests(self) -> None:
        """Takes the unanswered requests out of their queues."""
        unwanted, self.unanswered = list(self.unanswered.values()), {}
        request_queues.withdraw(self._lease.client, unwanted)

    @property
    def _next_number(self) -> int:
        return self.position.frame + 1 + len(self.unsent)

    def _audit_of(self, frame_number: int) -> Audit | None:
        audit = self._newest_audit
        return audit if audit and audit.request_id.frame == frame_number else None

    def _post_serving_request(self, frame: Frame, serving: Request[ServedModel]) -> bool:
        """Queues the request whose detections are tracked, rather than an audit's. False if it must wait."""
        if serving.result:
            if self._camera.live and self.unanswered:
                self.withdraw_requests()
            self._results.send_own(self._camera, serving.result)
            return True
        number, client, queue = self._next_number, self._lease.client, self._queue_for(frame, serving.model)
        outstanding = next(iter(self.unanswered), None) if self._camera.live else None
        entry = None if outstanding is None else self.unanswered[outstanding]
        # An audit needs both results for one frame, however long they take.
        if outstanding is not None and self._audit_of(outstanding) and self._is_queued(entry, queue):
            return False
        request, pixels = self._encode(frame, serving)
        if entry and entry.queue == queue:
            outcome = request_queues.replace(client, entry, request, pixels)
            if outcome is Replacement.TAKEN:
                return False
            if outcome is Replacement.DONE:
                self.unanswered = {number: entry}
                return True
        if entry:
            self.withdraw_requests()
        self.unanswered[number] = request_queues.post(client, queue, request, pixels)
        return True

    def _post_audit(self, frame: Frame, audit: Request[ServedModel], route: Route[ServedModel]) -> None:
        """Queues the same frame for a second model, so that the student and its teacher can be compared."""
        entry = None
        if audit.result:
            self._results.send_own(self._camera, audit.result)
        else:
            queue, previous = self._queue_for(frame, audit.model), self._newest_audit
            # A live camera has one audit queued at most, so a busy teacher audits less often.
            if self._camera.live and previous and self._is_queued(previous.queue_entry, queue):
                return
            entry = request_queues.post(self._lease.client, queue, *self._encode(frame, audit))
        self._newest_audit = self.maker.open_audit(frame, audit.id, route, entry)

    def _queue_for(self, frame: Frame, model: ServedModel) -> str:
        return model.queue_for(self._camera.name, place(frame, model.manifest).size)

    def _is_queued(self, entry: QueueEntry | None, queue: str) -> bool:
        if entry is None or entry.queue != queue:
            return False
        return request_queues.is_waiting(self._lease.client, entry)

    def _encode(self, frame: Frame, request: Request[ServedModel]) -> tuple[InferenceRequest, Pixels]:
        """Returns a request as it travels to an inference worker."""
        pixels, crops = self.maker.model_input(frame, request.model.manifest, request.crops).views
        message = InferenceRequest(
            camera=self._camera.name,
            added=self._camera.added,
            request_id=request.id,
            content=Size(*pixels.shape[:2]),
            classes=request.classes,
            queued=time.time(),
            audit=request.audit,
            crops=[PackedCrop.pack(crop) for crop in crops],
        )
        return message, pixels

    def _exchange(self, message: Frames | Offline | Ended | None, position: Position) -> bool:
        """Sends a message to the inbox and takes in its `Ack`. Returns whether it was accepted."""
        ack = self._inbox.send(self._lease, message, position)
        self.backlog, self._interest = ack.backlog, Interest(ack.preview_interest)
        for frame in ack.answered:
            self.unanswered.pop(frame, None)
        if ack.accepted:
            self.position = position
        if self.crops:
            self.crops.fill(ack.crop_orders, self.decoded)
        return ack.accepted
