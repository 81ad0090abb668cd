"""Plays a recording under back-pressure: no frame is dropped, and content alone chooses what is detected."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.motion import MotionField
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.domain.stage_messages import Ended
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.stages.decoder.routing import Route
from tracklane.pipeline.video.clips import DEFAULT_FPS
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording
from tracklane.pipeline.video.schedule import Schedule
from tracklane.pipeline.video.timeline import FrameRateLimiter

log = logging.getLogger(__name__)

BOOKMARK_FRAMES = 1000
"""A decoder that takes over goes back this far, and on to a keyframe."""
# How far a recording may run ahead of the detector and the tracker.
_PICTURES_AHEAD = 8
_ENTRIES_AHEAD = 64
_FRAMES_PER_ENTRY = 16
_POLL_SECONDS = 0.02
_ASSUMED_RATE = "%s: its pictures are taken as %g a second. For another rate, give --fps."


class Weighed(NamedTuple):
    number: int
    frame: Frame
    motion: MotionField | None
    detect: bool
    bookmark: ResumePoint | None


def weigh(recording: Recording, options: CameraOptions, start: ResumePoint | None) -> Iterator[Weighed]:
    """At a bookmark we forget all that it does not hold. So starting there gives what getting there does."""

    def begin(at: ResumePoint | None) -> tuple[MotionMeter, Schedule, FrameRateLimiter]:
        thinner = FrameRateLimiter(options.max_fps, at.next_pts if at else 0.0)
        return MotionMeter(), Schedule(options.detect_every or "auto", at), thinner

    meter, schedule, thinner = begin(start)
    number, decoded, bookmark = start.frame if start else 0, 0, None
    for frame in recording:
        if frame.keyframe and decoded >= BOOKMARK_FRAMES:
            memory = thinner.next_pts, schedule.frames_undetected, schedule.watch.restless_cells()
            bookmark, decoded = ResumePoint(frame.keyframe, number, *memory), 0
            meter, schedule, thinner = begin(bookmark)
        decoded += 1
        if kept := thinner.keep(frame):
            motion = meter.measure(kept)
            if detect := schedule.is_due(kept, motion):
                schedule.detected(kept)
            yield Weighed(number, kept, motion, detect, bookmark)
            number, bookmark = number + 1, None


class RecordingWorker(CameraWorker):
    _judged_frame = -1
    """The guard's verdict on the frames up to this one is needed, to choose the next picture's model."""

    def play(self) -> None:
        """Sends every frame that is not yet sent, then the end."""
        assert self.lease, "a recording is never taken over"
        feed, status = self._open_feed(self.lease)
        equipment, start = self._equipment, status.bookmark
        self._judged_frame = feed.position.frame
        try:
            with self._contained():
                if not self._await_route(feed, math.inf):
                    return
                recording = Recording(
                    expand(self.camera.source),
                    *(equipment.threads_per_recording(), self.router.input(), self._nvdec),
                    start.keyframe if start else None,
                    self.camera.options.fps,
                )
                if recording.rate_is_assumed:
                    log.warning(_ASSUMED_RATE, self.camera.name, DEFAULT_FPS)
                for weighed in weigh(recording, self.camera.options, start):
                    if weighed.number > feed.position.frame:
                        self._send(feed, weighed)
                    if self._halted.is_set():
                        feed.send()
                        return
            faults, failed = recording.faults, False
        except UserError as error:
            faults, failed = [str(error)], True
        feed.send()
        frames = feed.position.frame + 1
        feed.notify(
            Ended(frames, faults if frames or faults else ["it holds no frames"], failed or not frames)
        )

    def _send(self, feed: FramePublisher, weighed: Weighed) -> None:
        camera, frame = self.camera, weighed.frame
        start_time = camera.added / 1e6 if camera.start_time is None else camera.start_time
        if weighed.detect:
            if not (route := self._await_route(feed, frame.pts)):
                return
            feed.ask(frame, route)
        note = feed.add(frame, weighed.motion, frame.pts, start_time + frame.pts)
        note.bookmark = weighed.bookmark
        if note.audit:
            self._judged_frame = note.number
        if len(feed.unsent) >= _FRAMES_PER_ENTRY or len(feed.unanswered) >= _PICTURES_AHEAD:
            feed.send()
        while len(feed.unanswered) >= _PICTURES_AHEAD or feed.backlog >= _ENTRIES_AHEAD:
            if self._halted.wait(_POLL_SECONDS):
                break
            feed.send()

    def _await_route(self, feed: FramePublisher, pts: float) -> Route | None:
        """Waits for the model and the guard, so that timing has no say in the results. None if halted."""
        while not (route := self.router.route()) or (route.teacher and not self._has_verdict(pts)):
            feed.send()
            if self._halted.wait(_POLL_SECONDS):
                return None
        return route

    def _has_verdict(self, pts: float) -> bool:
        if self._judged_frame >= 0 and not self.router.verdict_can_wait(pts):
            if (status := self._read_status()).position.frame < self._judged_frame:
                return False
            self._judged_frame = -1
            self.router.audited_pts = status.guard.audited_pts if status.guard else -math.inf
        return True
