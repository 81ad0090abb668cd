"""The thread that decodes a camera for `in_process.pipeline`, a bounded way ahead of its reader."""

import math
import threading
from collections.abc import Callable

import joblib

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.stage_messages import Ended, FrameMeta, Frames, Offline, PackedMotion
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.in_process.inference import LocalInference
from tracklane.pipeline.stages.decoder.degradation import DegradationWatch, offline_notice
from tracklane.pipeline.video.errors import StillWaiting
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.pace import Demand
from tracklane.pipeline.video.receiver import Receiver
from tracklane.pipeline.video.schedule import DetectionSchedule
from tracklane.pipeline.video.selection import (
    MAX_DECODING_THREADS,
    open_recording,
    scene_for,
    select_frames,
    time_of,
)
from tracklane.pipeline.video.timeline import FrameRateLimiter

_LIVE_FRAMES_AHEAD = 4
"""How many live frames may wait for the reader. A decoded frame is never dropped, so each adds delay."""
_FRAMES_AHEAD = 16
"""How many decoded frames may be buffered for the reader, whatever their size."""
_MAX_PIXELS_AHEAD = 170_000_000
"""The buffer may grow to this many pixels (about 250 MB) while more frames keep the detector busy."""


class LocalDecoder(threading.Thread):
    """Decodes a camera, requests its detections, and hands `deliver` the messages for its processor.

    An error is delivered in the place of a message. The reader calls `note_progress` with the processor's
    status, and `take_frame` for each frame that it has finished with.
    """

    def __init__(
        self,
        camera: Camera,
        model: str,
        inference: LocalInference,
        deliver: Callable[[Frames | Offline | Ended | Exception], None],
    ) -> None:
        super().__init__(name="tracklane decoder", daemon=True)
        self._camera, self._model, self._inference, self._deliver = camera, model, inference, deliver
        self._demand = Demand(camera.options, camera.all_shapes, inference.manifest)
        self._halted = threading.Event()
        self._changed = threading.Condition()
        """Guards the fields below, and is notified whenever the reader has changed one."""
        self._frames: dict[int, Frame] = {}
        self._frames_sent = 0
        self._published_frame = -1
        self._guard_state = inference.audits.state

    def run(self) -> None:
        try:
            if self._camera.live:
                self._play_live()
            else:
                self._play_recording()
        except Exception as error:
            self._deliver(error)

    def halt(self) -> None:
        self._halted.set()
        with self._changed:
            self._changed.notify()

    def note_progress(self, status: Status) -> None:
        """Tells the decoder how far the processor has come, and what its guard has decided."""
        with self._changed:
            self._published_frame, self._guard_state = status.published.position.frame, status.guard
            self._changed.notify()

    def frame(self, number: int) -> Frame:
        """Returns a frame that has been delivered and not yet taken."""
        with self._changed:
            return self._frames[number]

    def take_frame(self, number: int) -> Frame:
        """Removes a decoded frame from the buffer and returns it, which makes room for another."""
        with self._changed:
            self._changed.notify()
            return self._frames.pop(number)

    def _play_recording(self) -> None:
        threads = min(joblib.cpu_count(), MAX_DECODING_THREADS)
        recording = open_recording(self._camera, threads, self._inference.largest_input)
        audits = self._inference.audits
        crop_input, deadline = self._inference.crop_input, self._inference.maker.deadline
        options = self._camera.options
        frames = select_frames(
            recording, options, None, crop_input, deadline, recording.scene, lambda: self._demand
        )
        for selected in frames:
            frame = selected.frame
            motion = PackedMotion.pack(selected.motion)
            meta = FrameMeta(
                selected.number,
                frame.pts,
                time_of(self._camera, frame),
                frame.size,
                motion,
                display_size=frame.display_size,
            )
            if selected.detect:
                if audits.needs_verdict(frame.pts):
                    self._wait_for(lambda: audits.take_verdict(self._guard_state, self._published_frame))
                if self._halted.is_set():
                    return
                self._inference.request_detection(frame, meta, selected.crops, live=False)
            self._send(frame, meta)
            if self._halted.is_set():
                return
        self._deliver(Ended.after(self._frames_sent, recording.faults))

    def _play_live(self) -> None:
        options, inference = self._camera.options, self._inference
        # Without the model's input it keeps its loop filters, which a result's `image` needs.
        stream = LiveStream(
            Receiver(self._camera, self._halted),
            aspect=lambda: options.aspect,
            scene=scene_for(options, None),
        )
        meter, limiter = MotionMeter(), FrameRateLimiter(options.max_fps)
        schedule = DetectionSchedule(
            options.detect_every or "auto",
            crop_input=inference.crop_input,
            deadline=inference.maker.deadline,
            demand=lambda: self._demand,
        )
        degradation = DegradationWatch()
        for item in stream:
            if isinstance(item, UserError):
                self._report_offline(item)
            elif frame := limiter.keep(item):
                motion = meter.measure(frame, schedule.far.busy_crops)
                meta = FrameMeta(
                    self._frames_sent,
                    frame.pts,
                    frame.arrived,
                    frame.size,
                    PackedMotion.pack(motion),
                    display_size=frame.display_size,
                )
                busy = inference.unanswered() > 0
                degradation.note_progress(unanswered=busy)
                if schedule.is_due(frame, motion) and not busy:
                    inference.audits.state = self._guard_state
                    inference.request_detection(frame, meta, schedule.far.crops, live=True)
                    degradation.note_request()
                    schedule.detected(frame)
                meta.degradation = degradation.reason(frame, schedule.overdue)
                self._send(frame, meta)

    def _report_offline(self, error: UserError) -> None:
        """Delivers an offline notice, or raises `UserError` if the camera has not yet given a frame.

        Such a camera's address is most likely mistyped. One that is only slow to answer raises nothing.
        """
        if self._frames_sent:
            self._deliver(offline_notice(error))
        elif not isinstance(error, StillWaiting):
            raise UserError(f"Cannot read {redact(self._camera.source)}: {error}.") from None

    def _send(self, frame: Frame, meta: FrameMeta) -> None:
        """Delivers a frame, and then waits until there is room for the next."""
        with self._changed:
            self._frames[meta.number] = frame
        self._frames_sent += 1
        self._deliver(Frames(self._model, [meta]))
        self._wait_for(lambda: self._has_room(math.prod(frame.size)))

    def _has_room(self, frame_pixels: int) -> bool:
        waiting = len(self._frames)
        if self._camera.live:
            return waiting < _LIVE_FRAMES_AHEAD
        if waiting < _FRAMES_AHEAD:
            return True
        # Frames pile up behind a request. Decoding on to the next ones keeps all the detector's lanes busy.
        needs_requests = 0 < self._inference.unanswered() <= self._inference.lanes + 1
        return needs_requests and waiting * frame_pixels < _MAX_PIXELS_AHEAD

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._halted.is_set() or condition())
