"""The two ways to play a camera: a recording under back-pressure, a live source with bounded delay."""

import threading
import time

from engines.errors import UserError
from pipeline.cameras import Camera
from pipeline.decoder.feed import Feed
from pipeline.decoder.live import LiveStream
from pipeline.decoder.motion import MotionMeter
from pipeline.decoder.nvdec import Nvdec
from pipeline.decoder.recording import Recording
from pipeline.decoder.schedule import Schedule
from pipeline.decoder.video import Frame, Timeline, VideoError
from pipeline.sources import expand, recordings
from pipeline.transport.inbox import CAPACITY
from pipeline.transport.messages import Ended, Offline

# How far a recording may run ahead of the detector and the tracker.
_PICTURES_AHEAD = 8
_ENTRIES_AHEAD = 64
_FRAMES_PER_ENTRY = 16
_POLL_SECONDS = 0.02

RECONNECT_SECONDS = (0.5, 1.0, 2.0)
"""The last one repeats."""
DEGRADED_SECONDS = 3.0
"""A camera whose picture waits this long for the detector is degraded, until one waits half as long."""
GIVE_UP_SECONDS = 20.0


def play_recording(
    camera: Camera, feed: Feed, schedule: Schedule, threads: int, nvdec: Nvdec | None, stop: threading.Event
) -> None:
    """Sends every frame that is not yet sent, then the end."""
    start_time = camera.added / 1e6 if camera.start_time is None else camera.start_time
    try:
        recording = Recording(expand(camera.source), threads, feed.model_input(), nvdec)
        meter = MotionMeter()
        for number, frame in enumerate(recording):
            # Frames that an earlier decoder sent are weighed too, so that the later ones are chosen alike.
            field = meter.measure(frame)
            if detect := schedule.is_due(frame, field):
                schedule.detected(frame)
            if number > feed.position.frame:
                feed.add(frame, field, start_time + frame.pts, detect)
            if len(feed.unsent) >= _FRAMES_PER_ENTRY or len(feed.unanswered) >= _PICTURES_AHEAD:
                feed.send()
            while len(feed.unanswered) >= _PICTURES_AHEAD or feed.backlog >= _ENTRIES_AHEAD:
                if stop.wait(_POLL_SECONDS):
                    break
                feed.send()
            if stop.is_set():
                feed.send()
                return
        faults, failed = recording.faults, False
    except UserError as error:
        faults, failed = [str(error)], True
    feed.send()
    frames = feed.position.frame + 1
    feed.notify(Ended(frames, faults if frames or faults else ["it holds no frames"], failed or not frames))


class LivePlayer:
    """Keeps one picture with the detector at a time, so under load every camera is detected less often."""

    def __init__(
        self, camera: Camera, feed: Feed, schedule: Schedule, nvdec: Nvdec | None, stop: threading.Event
    ) -> None:
        self._nvdec = nvdec
        self._camera, self._feed, self._schedule, self._stop = camera, feed, schedule, stop
        self._timeline = Timeline(feed.position.pts if feed.position.frame >= 0 else None)
        self._meter = MotionMeter()
        self._asked = 0.0
        self._starved = False
        self._dropped = 0
        self._failures = 0
        self._reason: str | None = None

    def play(self) -> None:
        """Reconnects until it is stopped."""
        while not self._stop.is_set():
            try:
                self._play_once()
            except UserError as error:
                if str(error) != self._reason:
                    self._reason = str(error)
                    self._feed.notify(Offline(self._reason))
                self._stop.wait(RECONNECT_SECONDS[min(self._failures, len(RECONNECT_SECONDS) - 1)])
                self._failures += 1

    def _play_once(self) -> None:
        before = self._feed.position
        for location in recordings(expand(self._camera.source)):
            stream = LiveStream(
                location,
                self._timeline,
                self._feed.position.time,
                self._stop,
                self._nvdec,
                self._feed.model_input,
            )
            for frame in stream:
                self._dropped += stream.take_dropped()
                self._send(frame)
                self._failures, self._reason = 0, None
            if self._stop.is_set():
                return
            if not stream.finite:  # A connection that is cut ends like a file.
                raise VideoError("the stream ended")
        if self._feed.position == before:
            raise VideoError("it holds no frames")

    def _send(self, frame: Frame) -> None:
        feed, now = self._feed, time.monotonic()
        waiting = bool(feed.unanswered)
        if waiting and now - self._asked > GIVE_UP_SECONDS:
            feed.withdraw_pictures()
        field = self._meter.measure(frame)
        # Answers enter the inbox even when it is full, so none is asked for while no tracker empties it.
        if (
            detect := self._schedule.is_due(frame, field)
            and not feed.unanswered
            and feed.backlog < CAPACITY - 1
        ):
            self._schedule.detected(frame)
            self._asked = now
        note = feed.add(frame, field, frame.arrived or time.time(), detect)
        note.starved, note.dropped_before = self._starved, self._dropped
        self._dropped = 0 if feed.send() else self._dropped + 1

        waited = now - self._asked
        if feed.unanswered:
            self._starved |= waited > DEGRADED_SECONDS
        elif waiting and waited < DEGRADED_SECONDS / 2:
            self._starved = False
