"""Plays a live camera with bounded delay."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stage_messages import Offline
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker, DecoderContext
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import CAPACITY, Inbox
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.results import read_statuses
from tracklane.pipeline.video.errors import PasswordRefused, VideoError
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.frozen import FrozenWatch
from tracklane.pipeline.video.live import MAX_DELAY_SECONDS, LiveStream
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.receiver import REDIAL_SECONDS, Receiver
from tracklane.pipeline.video.schedule import Schedule
from tracklane.pipeline.video.timeline import FrameRateLimiter

DEGRADED_SECONDS = 3.0
"""A camera whose picture waits this long for the detector is degraded, until one waits half as long."""
RENEW_PICTURE_SECONDS = 2.0
"""A picture that is still in line gives its place to a newer one."""
_STALE_RECEIPT_SECONDS = 0.1
_CATCH_UP_SECONDS, _POLL_SECONDS = 1.2, 0.05
_SAME_FRAME_SECONDS = 0.8
"""Two decoders get a frame within this time of each other, even on busy machines."""
_SLOW_DETECTOR = (
    "the detector is too slow for this many cameras; "
    "set max_fps on some, use a smaller model or add inference workers"
)
_UNSERVED = "no inference worker has loaded its model yet"
_DAMAGED = "its pictures arrive damaged; check its network"


class LiveWorker(CameraWorker):
    """Keeps one picture with the detector at a time, so under load every camera is detected less often.

    Without a lease, it leaves the camera to its present decoder until it has a frame to go on with.
    """

    def __init__(self, camera: Camera, equipment: DecoderContext, lease: Lease | None) -> None:
        super().__init__(camera, equipment, lease)
        self._pixels = self._seconds = self._frozen_seconds = 0.0
        self._reason: str | None = None
        self._asked = self._renewed = self._sent = self._seen_unanswered = 0.0
        self._damaged_since = self._unserved_since = math.inf
        self._starved = False

    def progress(self) -> tuple[float, float]:
        return self._pixels / 1e6, self._seconds

    def play(self) -> None:
        if self.lease:
            self._open_feed(self.lease)
        while not self._halted.is_set():
            try:
                with self._contained():
                    self._play_stream()
            except UserError as error:
                self._report(error)
                self._halted.wait(REDIAL_SECONDS)

    def _play_stream(self) -> None:
        options = self.camera.options
        self.router.route()  # A model that cannot be loaded is refused before the camera is dialled.
        self.router.audited_pts = -math.inf  # A new stream counts from 0.
        receiver = Receiver(self.camera, self._halted, self._feed.position.place if self._feed else None)
        stream = LiveStream(receiver, self._nvdec, self.router.input)
        frames = self._frames(stream)
        if not (joint := self._join(frames)):
            return
        feed, first, offset = joint
        meter, schedule, thinner = (
            MotionMeter(),
            Schedule(options.detect_every or "auto"),
            FrameRateLimiter(options.max_fps),
        )
        for frame in filter(None, map(thinner.keep, itertools.chain(first, frames))):
            motion = meter.measure(frame)
            self._ask(feed, schedule, frame, schedule.is_due(frame, motion))
            note = feed.add(frame, motion, frame.pts + offset, frame.arrived)
            note.trouble, note.dropped_before = self._trouble(schedule, frame), stream.dropped
            note.frozen_seconds = self._frozen_seconds
            stream.dropped = 0 if feed.send() else stream.dropped + 1
            self._reason, self._sent = None, time.monotonic()
            self._note_receipt(feed)

    def _frames(self, stream: LiveStream) -> Iterator[Frame]:
        """Tells of outages, and keeps account of the load and of a frozen picture."""
        seconds_before, counted, frozen = self._seconds, 0, FrozenWatch()
        for item in stream:
            if isinstance(item, UserError):
                self._report(item)
                continue
            self._pixels += math.prod(item.decoded.stored) * (stream.frames - counted)
            self._seconds, counted = seconds_before + item.pts, stream.frames
            self.longest_wait = max(self.longest_wait, time.time() - item.arrived)
            self._frozen_seconds = frozen.seconds(item)
            yield item

    def _join(self, frames: Iterator[Frame]) -> tuple[FramePublisher, list[Frame], float] | None:
        """Joins our stream to what was sent before. None if it must be opened again for that.

        Gives the frames that it took and are yet to be sent, and what to add to each `pts`.
        """
        # RTSP's first frame has no timestamp, so the step from it to the second is not sure.
        if not (frame := next(itertools.islice(frames, 0 if self._feed else 1, None), None)):
            return None
        taken = [frame]
        if not (feed := self._feed):
            if not frame.place:
                self._await_holder(frame)
            # After a pause we would drop what has piled up, which the present decoder has no need to.
            if self._halted.is_set() or time.time() - frame.arrived > MAX_DELAY_SECONDS:
                return None
            self.lease = self._equipment.lease(self.camera, take_over=True)
            assert self.lease
            feed, taken = self._open_feed(self.lease)[0], []
            if frame.place:  # A file goes on where the other decoder stopped.
                return None
            # The other's last frame cannot be in the future, whatever its clock said or ours says now.
            last_sent = min(feed.position.time, time.time())
            for each in itertools.chain([frame], frames):
                if each.fingerprint == feed.position.fingerprint:
                    return feed, [], feed.position.pts - each.pts
                if each.arrived > last_sent:
                    taken.append(each)
                if each.arrived > last_sent + _SAME_FRAME_SECONDS:
                    break
        if not taken:
            return None
        last, frame, image = feed.position, taken[0], taken[0].image
        step = float(image.duration * (image.time_base or 0)) if frame.place else frame.arrived - last.time
        return feed, taken, (last.pts + max(step, 1e-3)) * (last.frame >= 0) - frame.pts

    def _await_holder(self, first: Frame) -> None:
        """Gives the present decoder time to get to our `first` frame, so that none falls between us."""
        inbox = Inbox(self._equipment.servers.queues, self.camera)
        while time.time() < first.arrived + _CATCH_UP_SECONDS:
            sent = inbox.position()
            there = sent.fingerprint == first.fingerprint or sent.time > first.arrived + _SAME_FRAME_SECONDS
            if there or self._halted.wait(_POLL_SECONDS):
                return

    def _report(self, error: UserError) -> None:
        # The present decoder may reach a camera that we cannot, so it is not taken from that.
        if not self._feed and not self._halted.is_set() and (lease := self._equipment.lease(self.camera)):
            self.lease = lease
            self._open_feed(lease)
        if self._feed and str(error) != self._reason:
            self._reason = str(error)
            lasting, held_up = isinstance(error, PasswordRefused), not isinstance(error, VideoError)
            self._feed.notify(Offline(self._reason, lasting, held_up))

    def _ask(self, feed: FramePublisher, schedule: Schedule, frame: Frame, due: bool) -> None:
        now = time.monotonic()
        if due and feed.unanswered and now - self._sent > _STALE_RECEIPT_SECONDS:
            feed.send()
            self._note_receipt(feed)
        # Answers enter the inbox even when it is full, so none is asked for while no tracker empties it.
        if not due or feed.backlog >= CAPACITY - 1:
            return
        route = self.router.route()
        self._unserved_since = math.inf if route else min(self._unserved_since, now)
        if not route:
            return
        if not feed.unanswered:
            self._asked = self._seen_unanswered = now
        elif now - self._renewed < RENEW_PICTURE_SECONDS:
            return
        self._renewed = now
        if feed.ask(frame, route):
            schedule.detected(frame)

    def _note_receipt(self, feed: FramePublisher) -> None:
        if feed.unanswered:
            self._seen_unanswered = time.monotonic()
        waited = self._seen_unanswered - self._asked
        if feed.unanswered:
            self._starved |= waited > DEGRADED_SECONDS
        elif waited < DEGRADED_SECONDS / 2:
            self._starved = False

    def _trouble(self, schedule: Schedule, frame: Frame) -> str:
        held_back = frame.decoded.damaged and schedule.overdue
        self._damaged_since = min(self._damaged_since, frame.pts) if held_back else math.inf
        if frame.pts - self._damaged_since > DEGRADED_SECONDS:
            return _DAMAGED
        if time.monotonic() - self._unserved_since > DEGRADED_SECONDS:
            return _UNSERVED
        return _SLOW_DETECTOR if self._starved else ""


def refresh_guards(servers: Servers, workers: Iterable[CameraWorker]) -> None:
    """Gives live cameras the tracker's newest verdicts, so that their threads never wait for them."""
    audited = [each for each in workers if each.camera.live and each.router.audited_pts > -math.inf]
    statuses = read_statuses(servers.results, [each.camera for each in audited])
    for worker, status in zip(audited, statuses, strict=True):
        worker.router.verdict = status.guard
