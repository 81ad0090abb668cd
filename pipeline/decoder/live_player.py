"""Plays a live camera with bounded delay."""

import math
import time

from engines.errors import UserError
from pipeline.cameras import Camera
from pipeline.decoder.feed import Feed
from pipeline.decoder.live import LiveStream
from pipeline.decoder.motion import MotionMeter
from pipeline.decoder.player import Equipment, Player
from pipeline.decoder.receiver import REDIAL_SECONDS, Receiver
from pipeline.decoder.schedule import Schedule
from pipeline.decoder.timeline import Thinner
from pipeline.decoder.video import Frame, PasswordRefused
from pipeline.transport.inbox import CAPACITY
from pipeline.transport.leases import Lease, LeaseLost
from pipeline.transport.messages import Offline

DEGRADED_SECONDS = 3.0
"""A camera whose picture waits this long for the detector is degraded, until one waits half as long."""
RENEW_PICTURE_SECONDS = 2.0
"""A picture that is still in line gives its place to a newer one."""
_STALE_RECEIPT_SECONDS = 0.1
_OVERLAP_SECONDS = 0.3
"""In a takeover both decoders receive for this long, so the one can start where the other stops."""
_SAME_FRAME_SECONDS = 0.015
_SLOW_DETECTOR = (
    "the detector is too slow for this many cameras; "
    "set max_fps on some, use a smaller model or add inference workers"
)
_DAMAGED = "its pictures arrive damaged; check its network"


class LivePlayer(Player):
    """Keeps one picture with the detector at a time, so under load every camera is detected less often.

    Without a lease, it leaves the camera to its present decoder until it has a frame to go on with.
    """

    def __init__(self, camera: Camera, equipment: Equipment, lease: Lease | None) -> None:
        super().__init__(camera, equipment, lease)
        self._pixels = self._seconds = 0.0
        self._reason: str | None = None
        self._asked = self._renewed = self._sent = self._seen_unanswered = 0.0
        self._damaged_since = math.inf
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
        options, equipment = self.camera.options, self._equipment
        receiver = Receiver(
            self.camera.source, self._halted, self._feed.position.place if self._feed else None
        )
        stream = LiveStream(receiver, equipment.nvdec, equipment.model_input)
        meter, schedule, thinner = (
            MotionMeter(),
            Schedule(options.detect_every or "auto"),
            Thinner(options.max_fps),
        )
        offset: float | None = None
        seconds_before, counted = self._seconds, 0
        for frame in stream:
            if isinstance(frame, UserError):
                self._report(frame)
                continue
            arrived = frame.arrived or time.time()
            self._pixels += math.prod(frame.decoded.stored) * (stream.frames - counted)
            counted = stream.frames
            self._seconds = seconds_before + frame.pts
            self.longest_wait = max(self.longest_wait, time.time() - arrived)
            if not (feed := self._feed):
                feed = self._take_over(overlap=not frame.place)
                if frame.place:  # A file is opened again, where the other decoder stopped.
                    return
            if offset is None:
                gap = arrived - feed.position.time
                if -_OVERLAP_SECONDS - 1 < gap < _SAME_FRAME_SECONDS and not frame.place:
                    continue
                step = frame.image.duration * (frame.image.time_base or 0) if frame.place else gap
                offset = (feed.position.pts + max(float(step), 1e-3)) * (feed.position.frame >= 0) - frame.pts
            if kept := thinner.keep(frame):
                motion = meter.measure(kept)
                self._ask(feed, schedule, kept, schedule.is_due(kept, motion))
                note = feed.add(kept, motion, kept.pts + offset, arrived)
                note.trouble, note.dropped_before = self._trouble(schedule, kept), stream.dropped
                stream.dropped = 0 if feed.send() else stream.dropped + 1
                self._reason, self._sent = None, time.monotonic()
                self._note_receipt(feed)

    def _take_over(self, overlap: bool) -> Feed:
        if self._halted.wait(_OVERLAP_SECONDS * overlap):
            raise LeaseLost
        self.lease = self._equipment.lease(self.camera, take_over=True)
        assert self.lease
        return self._open_feed(self.lease)[0]

    def _report(self, error: UserError) -> None:
        # The present decoder may reach a camera that we cannot, so it is not taken from that.
        if not self._feed and not self._halted.is_set() and (lease := self._equipment.lease(self.camera)):
            self.lease = lease
            self._open_feed(lease)
        if self._feed and str(error) != self._reason:
            self._reason = str(error)
            self._feed.notify(Offline(self._reason, lasting=isinstance(error, PasswordRefused)))

    def _ask(self, feed: Feed, schedule: Schedule, frame: Frame, due: bool) -> None:
        now = time.monotonic()
        if due and feed.unanswered and now - self._sent > _STALE_RECEIPT_SECONDS:
            feed.send()
            self._note_receipt(feed)
        # Answers enter the inbox even when it is full, so none is asked for while no tracker empties it.
        if not due or feed.backlog >= CAPACITY - 1:
            return
        if not feed.unanswered:
            self._asked = self._seen_unanswered = now
        elif now - self._renewed < RENEW_PICTURE_SECONDS:
            return
        self._renewed = now
        if feed.ask(frame):
            schedule.detected(frame)

    def _note_receipt(self, feed: Feed) -> None:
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
        return _SLOW_DETECTOR if self._starved else ""
