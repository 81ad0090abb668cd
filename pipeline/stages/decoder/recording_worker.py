"""Decodes a recording under back-pressure, so that no frame is dropped."""

import math
from dataclasses import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.stage_messages import Ended
from tracklane.pipeline.domain.status import ResumePoint
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.stages.decoder.requests import Route
from tracklane.pipeline.transport.request_queues import ServedModel
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.selection import SelectedFrame, open_recording, select_frames, time_of

# How far a recording may run ahead of the detector and of the tracker.
_MAX_UNANSWERED_REQUESTS = 8
_MAX_INBOX_ENTRIES = 64
_FRAMES_PER_ENTRY = 16
_STILL_FRAMES_PER_ENTRY = 128
_POLL_SECONDS = 0.02


class RecordingWorker(CameraWorker):
    """Sends every frame of a recording that has not been sent yet, and then the notice that it has ended."""

    def play(self) -> None:
        assert self.lease, "a recording is never taken over"
        status = self._read_status()
        publisher = self._open_publisher(self.lease, status)
        try:
            with self._contain_errors():
                faults, failed = self._send_frames(publisher, status.published.resume_point), False
        except UserError as error:
            faults, failed = [str(error)], True
        publisher.send()
        if faults is not None:
            publisher.notify(Ended.after(publisher.position.frame + 1, faults, failed))
            publisher.decoded = publisher.position.frame
            while publisher.crops and not self._read_status().health.state.is_final and self._idle(publisher):
                pass  # The tracker may order crops of the last frames.

    def _send_frames(self, publisher: FramePublisher, start: ResumePoint | None) -> list[str] | None:
        """Decodes and sends the recording's frames from `start`.

        Returns the faults found in the recording, or None if this worker was halted before its end.
        """
        if not (route := self._await_route(publisher, math.inf)):
            return None
        # The background of `motion` depends on all that came before, so it replays the whole recording.
        start, replayed_to = (None, start) if route.motion_model else (start, None)
        threads, model_input = self._decoder.threads_per_recording(), self._router.largest_input()
        recording = open_recording(self.camera, threads, model_input, self._nvdec, start)
        crop_input, deadline = self._router.crop_input, publisher.maker.deadline
        frames = map(self._with_current_aspect, recording)
        options, scene = self.camera.options, recording.scene
        for selected in select_frames(frames, options, start, crop_input, deadline, scene, self._demand):
            if replayed_to and selected.number == replayed_to.frame:
                _check_same_place(selected, replayed_to)
            if selected.number > publisher.position.frame:
                self._send(publisher, selected)
            elif selected.detect:
                self._replay(publisher, selected, route)
            if self._halted.is_set():
                return None
        return recording.faults

    def _replay(self, publisher: FramePublisher, selected: SelectedFrame, route: Route[ServedModel]) -> None:
        """Takes a detected frame that an earlier decoder has sent, whose crops may still be ordered."""
        publisher.replay(selected.frame, route)
        if publisher.crops:
            publisher.crops.frames.add(selected.number, selected.frame, time_of(self.camera, selected.frame))
            publisher.decoded = selected.number
            self._await_room_for_frames(publisher)

    def _await_room_for_frames(self, publisher: FramePublisher) -> None:
        """Waits until the tracker has finished with enough of the frames that are held for its crops."""
        while publisher.crops and publisher.crops.frames.is_full:
            self._release_frames(publisher)
            if publisher.crops.frames.is_full and not self._idle(publisher):
                return

    def _release_frames(self, publisher: FramePublisher) -> None:
        if publisher.crops:
            publisher.crops.release(self._read_status().published.position.frame)

    def _idle(self, publisher: FramePublisher) -> bool:
        """Sends what is unsent, takes any orders, and pauses. Returns False if the worker was halted."""
        publisher.send()
        return not self._halted.wait(_POLL_SECONDS)

    def _with_current_aspect(self, frame: Frame) -> Frame:
        """Gives a frame the camera's `aspect`, which may have changed since the recording was opened."""
        aspect = self._router.options.aspect
        return frame if frame.stated_aspect == aspect else replace(frame, stated_aspect=aspect)

    def _send(self, publisher: FramePublisher, selected: SelectedFrame) -> None:
        """Adds one frame, and then waits until the stages downstream have room for more."""
        frame = selected.frame
        if selected.detect:
            if not (route := self._await_route(publisher, frame.pts)):
                return
            publisher.request_detection(frame, route, selected.crops)
        meta = publisher.add(frame, selected.motion, frame.pts, time_of(self.camera, frame))
        meta.resume_point, meta.still_decoding = selected.resume_point, selected.still_decoding

        batch = _STILL_FRAMES_PER_ENTRY if frame.still else _FRAMES_PER_ENTRY
        if len(publisher.unsent) >= batch or len(publisher.unanswered) >= _MAX_UNANSWERED_REQUESTS:
            publisher.send()
            self._release_frames(publisher)  # Soon, since the codec then needs no fresh memory for the next.
        while (
            len(publisher.unanswered) >= _MAX_UNANSWERED_REQUESTS or publisher.backlog >= _MAX_INBOX_ENTRIES
        ):
            if self._halted.wait(_POLL_SECONDS):
                break
            publisher.send()
        self._await_room_for_frames(publisher)

    def _await_route(self, publisher: FramePublisher, pts: float) -> Route[ServedModel] | None:
        """Waits until the camera's model is served and any audit verdict due by `pts` has arrived.

        Waiting keeps the results independent of timing. Returns the route, or None if the worker was halted.
        """
        while True:
            route = self._router.route()
            if route and not (route.teacher and self._lacks_verdict(publisher, pts)):
                return route
            if not self._idle(publisher):
                return None

    def _lacks_verdict(self, publisher: FramePublisher, pts: float) -> bool:
        """Whether the frame at `pts` must wait for the tracker to judge an earlier audit."""
        if not publisher.audits.needs_verdict(pts):
            return False
        status = self._read_status()
        return not publisher.audits.take_verdict(status.guard, status.published.position.frame)


def _check_same_place(selected: SelectedFrame, point: ResumePoint) -> None:
    """Refuses to go on if a frame's number is not what it was, as when a folder has lost earlier files."""
    keyframe = selected.frame.keyframe
    if not keyframe or (keyframe.file, keyframe.packet) != (point.keyframe.file, point.keyframe.packet):
        raise VideoError(f"the video before {point.keyframe.file}, in which it had stopped, has changed")
