"""Decodes a live camera with bounded delay, and takes it over from another decoder without a gap."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Box
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.stages.decoder.camera_worker import CameraWorker, DecoderContext
from tracklane.pipeline.stages.decoder.degradation import DegradationWatch, offline_notice
from tracklane.pipeline.stages.decoder.main_stream import MainStream, PacketSink
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import CAPACITY, Inbox
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.statuses import committed_statuses
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.frozen import FreezeDetector
from tracklane.pipeline.video.gathering import gathered
from tracklane.pipeline.video.live import MAX_DELAY_SECONDS, LiveStream
from tracklane.pipeline.video.main_pictures import MainPictures
from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.receiver import RECONNECT_SECONDS, Receiver
from tracklane.pipeline.video.schedule import DetectionSchedule
from tracklane.pipeline.video.selection import scene_for
from tracklane.pipeline.video.timeline import FrameRateLimiter

if TYPE_CHECKING:
    from tracklane.pipeline.stages.decoder.video_sender import TappedSender

RENEW_REQUEST_SECONDS = 2.0
"""An inference request that is still queued after this long is replaced by one for a newer frame."""
_STALE_ACK_SECONDS = 0.1
_STILL_BATCH_SECONDS = 0.15
"""How long a still camera's packets gather before they are looked at."""
_BATCH_SECONDS_PER_CAMERA = 0.003
"""A busy camera's frames gather too, but only where the decoder has so many cameras that this pays."""
_MAX_BATCH_SECONDS = 0.07
_MAX_BATCH_FRAMES = 16
_CATCH_UP_SECONDS = 1.2
"""In a takeover, how long the new decoder waits for the old one to reach the new one's first frame."""
_POLL_SECONDS = 0.05
_SAME_FRAME_SECONDS = 0.8
"""Two decoders get a frame within this time of each other, even on busy machines."""


class _Splice(NamedTuple):
    """The join between a newly opened stream and the frames sent before a reconnection or a takeover."""

    publisher: FramePublisher
    unsent: list[Frame]
    """The frames that were read while looking for the join, and are still to be sent."""
    pts_offset: float
    """The seconds to add to the new stream's timestamps, so that the camera's `pts` keeps rising."""


class LiveWorker(CameraWorker):
    """Sends a live camera's frames as they arrive, reconnecting whenever the camera is lost.

    It keeps one inference request outstanding, so under load every camera is detected less often. Started
    without a lease, it leaves the camera to its present decoder until it has a frame to go on with.
    """

    def __init__(self, camera: Camera, context: DecoderContext, lease: Lease | None, delay: float) -> None:
        """`delay` is the seconds to wait before the camera is first dialled."""
        super().__init__(camera, context, lease)
        self._delay = delay
        self._degradation = DegradationWatch()
        self._pixels = self._video_seconds = self._frozen_seconds = 0.0
        self._offline_reason: str | None = None
        self._last_request = self._last_send = 0.0
        self._refused_frames = 0
        self._video: TappedSender | None = None
        """Set while a stream is played whose packets are needed for evidence."""
        self._main_stream: MainStream | None = None
        self._main_pictures = MainPictures() if camera.main_source and camera.options.crop_purposes else None

    def suits(self, camera: Camera) -> bool:
        return super().suits(camera) and camera.main_source == self.camera.main_source

    def progress(self) -> tuple[float, float]:
        """Returns the megapixels that the camera has sent, and the seconds of video that they made."""
        return self._pixels / 1e6, self._video_seconds

    def play(self) -> None:
        if self.lease:
            self._open_publisher(self.lease, self._read_status())
        self._halted.wait(self._delay)
        while not self._halted.is_set():
            try:
                with self._contain_errors():
                    self._play_stream()
            except UserError as error:
                self._report_offline(error)
                self._halted.wait(RECONNECT_SECONDS)

    def close(self, gone: bool) -> None:
        super().close(gone)
        if self._main_stream and self._main_stream.is_alive():
            self._main_stream.join(timeout=1)

    def _play_stream(self) -> None:
        self._router.route()  # A model that cannot be loaded is refused before the camera is dialled.
        file_position = self.publisher.position.file_position if self.publisher else None
        receiver = Receiver(self.camera, self._halted, file_position)
        scene = scene_for(self.camera.options, self._nvdec)
        video = self._video = self._send_video()
        self._receive_main_stream()
        stream = LiveStream(
            receiver,
            self._nvdec,
            self._router.largest_input,
            aspect=lambda: self._router.options.aspect,
            scene=scene,
            tap=video.tap if video else None,
        )
        frames = self._frames(stream)
        if not (splice := self._splice(frames)):
            return
        publisher, options = splice.publisher, self.camera.options
        publisher.audits.restart()
        if publisher.crops:
            publisher.crops.main = self._main_pictures
        meter, limiter = MotionMeter(), FrameRateLimiter(options.max_fps)
        schedule = DetectionSchedule(
            options.detect_every or "auto",
            crop_input=self._router.crop_input,
            deadline=publisher.maker.deadline,
            demand=self._demand,
        )
        for frame in filter(None, map(limiter.keep, itertools.chain(splice.unsent, frames))):
            motion = meter.measure(frame, schedule.far.busy_crops)
            if schedule.is_due(frame, motion) and self._request_detection(
                publisher, frame, schedule.far.crops
            ):
                schedule.detected(frame)
            meta = publisher.add(frame, motion, frame.pts + splice.pts_offset, frame.arrived)
            meta.degradation = self._degradation.reason(frame, schedule.overdue)
            meta.dropped_before = stream.dropped + self._refused_frames
            stream.dropped = self._refused_frames = 0
            meta.frozen_seconds = self._frozen_seconds
            self._offline_reason = None
            if video:
                video.note(meta, splice.pts_offset, frame.still)
            if scene:
                meta.still_decoding = scene.decoding
                scene.is_viewed = publisher.is_viewed_closely
            self._send_in_batches(publisher, frame, more_have_come=not receiver.is_drained)
        if video:
            video.tap.restart(None)
            video.send()
        self._send(publisher)

    def _send_video(self) -> "TappedSender | None":
        """Returns the sender of a new stream's packets if evidence needs one."""
        evidence, queues = self.camera.options.evidence, self._decoder.servers.queues
        if not (evidence and evidence.needs_video):
            return None
        # A decoder without evidence does not load it.
        from tracklane.pipeline.stages.decoder import video_sender  # noqa: PLC0415

        return video_sender.TappedSender(queues, self.camera)

    def _receive_main_stream(self) -> None:
        """Starts to receive the camera's `main_source`, if its evidence or its crops come from that."""
        if not self.camera.main_source or self._main_stream:
            return
        sinks: list[PacketSink] = [self._main_pictures] if self._main_pictures else []
        if (evidence := self.camera.options.evidence) and evidence.is_stored:
            from tracklane.pipeline.stages.decoder import video_sender  # noqa: PLC0415

            sinks.append(video_sender.MainStreamSender(self._decoder.servers.queues, self.camera))
        if sinks:
            self._main_stream = MainStream(self.camera, sinks, self._halted)
            self._main_stream.start()

    def _send_in_batches(self, publisher: FramePublisher, frame: Frame, more_have_come: bool) -> None:
        """Sends the frames up to this one, unless they can share their trip to Redis with the next."""
        if not frame.still:
            if not frame.later:
                self._send(publisher)
        elif publisher.unsent[-1].request_id or len(publisher.unsent) >= _MAX_BATCH_FRAMES:
            self._send(publisher)
        elif not more_have_come:
            self._send(publisher)
            self._halted.wait(_STILL_BATCH_SECONDS)  # Waking costs more than a still frame does.

    def _patience(self) -> float:
        """Returns for how many seconds a busy camera's frames may gather."""
        if self.camera.options.max_fps:  # It might leave out the frame that ends a batch.
            return 0.0
        return min(_MAX_BATCH_SECONDS, _BATCH_SECONDS_PER_CAMERA * self._decoder.cameras())

    def _frames(self, stream: LiveStream) -> Iterator[Frame]:
        """Yields a stream's frames, reporting its outages and measuring its load on the way."""
        seconds_before, counted, frozen = self._video_seconds, 0, FreezeDetector()
        for item in gathered(stream, self._patience):
            if isinstance(item, UserError):
                if self._video:
                    self._video.send()
                self._report_offline(item)
                continue
            self._pixels += math.prod(item.decoded.stored) * (stream.frames - counted)
            counted = stream.frames
            self._video_seconds = seconds_before + item.pts
            self.longest_wait = max(self.longest_wait, time.time() - item.arrived)
            self._frozen_seconds = frozen.seconds(item)
            yield item

    def _send(self, publisher: FramePublisher) -> None:
        """Passes on the added frames. If the inbox is full, they count as dropped before the next."""
        frames = sum(1 + meta.dropped_before for meta in publisher.unsent)
        if not publisher.send():
            self._refused_frames += frames
        self._last_send = time.monotonic()
        self._degradation.note_progress(bool(publisher.unanswered))

    def _request_detection(self, publisher: FramePublisher, frame: Frame, crops: Sequence[Box]) -> bool:
        """Queues an inference request for a frame, if one can be made now. Returns whether it was queued."""
        now = time.monotonic()
        if publisher.unanswered and now - self._last_send > _STALE_ACK_SECONDS:
            self._send(publisher)
        # Results enter the inbox even when it is full, so none is asked for while no tracker empties it.
        if publisher.backlog >= CAPACITY - 1:
            return False
        route = self._router.route()
        self._degradation.note_model(served=route is not None)
        if not route:
            return False
        if not publisher.unanswered:
            self._degradation.note_request()
        elif now - self._last_request < RENEW_REQUEST_SECONDS:
            return False
        self._last_request = now
        return publisher.request_detection(frame, route, crops)

    def _splice(self, frames: Iterator[Frame]) -> _Splice | None:
        """Finds where a newly opened stream joins the frames already sent. None means to reopen it."""
        if self.publisher:
            first = next(frames, None)
            return _after_gap(self.publisher, [first]) if first else None
        # RTSP's first frame has no timestamp, so the step from it to the second is not sure.
        first = next(itertools.islice(frames, 1, None), None)
        return self._take_over(first, frames) if first else None

    def _take_over(self, first: Frame, later: Iterator[Frame]) -> _Splice | None:
        """Takes the lease from the camera's present decoder, and resumes after its last sent frame."""
        if not first.file_position:
            self._await_holder(first)
        # After a pause we would drop what has piled up, which the present decoder has no need to.
        if self._halted.is_set() or time.time() - first.arrived > MAX_DELAY_SECONDS:
            return None
        lease = self._decoder.lease(self.camera, take_over=True)
        assert lease
        self.lease = lease
        publisher = self._open_publisher(lease, self._read_status())
        if first.file_position:  # A file is opened again, where the other decoder stopped.
            return None
        last = publisher.position
        # The other's last frame cannot be in the future, whatever its clock said or ours says now.
        last_sent = min(last.time, time.time())
        unsent = []
        for frame in itertools.chain([first], later):
            if frame.fingerprint == last.fingerprint:
                return _Splice(publisher, [], last.pts - frame.pts)
            if frame.arrived > last_sent:
                unsent.append(frame)
            if frame.arrived > last_sent + _SAME_FRAME_SECONDS:
                break
        return _after_gap(publisher, unsent) if unsent else None

    def _await_holder(self, first: Frame) -> None:
        """Gives the present decoder time to get to our `first` frame, so that none falls between us."""
        inbox = Inbox(self._decoder.servers.queues, self.camera)
        while time.time() < first.arrived + _CATCH_UP_SECONDS:
            if _has_reached(inbox.position(), first) or self._halted.wait(_POLL_SECONDS):
                return

    def _report_offline(self, error: UserError) -> None:
        """Tells the tracker that the camera is offline, unless it knows that reason already."""
        # The present decoder may reach a camera that we cannot, so the lease is taken only if it is free.
        if not self.publisher and not self._halted.is_set() and (lease := self._decoder.lease(self.camera)):
            self.lease = lease
            self._open_publisher(lease, self._read_status())
        if self.publisher and str(error) != self._offline_reason:
            self._offline_reason = str(error)
            self.publisher.notify(offline_notice(error))


def _has_reached(sent: Position, frame: Frame) -> bool:
    """Whether a decoder whose last sent frame is `sent` has got as far as `frame`."""
    return sent.fingerprint == frame.fingerprint or sent.time > frame.arrived + _SAME_FRAME_SECONDS


def _after_gap(publisher: FramePublisher, frames: list[Frame]) -> _Splice:
    """Returns the splice for frames that do not overlap those already sent. `pts` advances by the gap."""
    last, first = publisher.position, frames[0]
    if last.frame < 0:
        return _Splice(publisher, frames, -first.pts)
    if first.file_position:  # A file goes on with its very next frame.
        gap = float(first.image.duration * (first.image.time_base or 0))
    else:
        gap = first.arrived - last.time
    return _Splice(publisher, frames, last.pts + max(gap, 1e-3) - first.pts)


def refresh_guards(servers: Servers, workers: Iterable[CameraWorker]) -> None:
    """Copies each audited live camera's guard state from Redis to its thread, which then need not wait.

    The guard decides from audits whether the student model or its teacher detects for the camera.
    """
    audited = [
        (worker.camera, worker.publisher.audits)
        for worker in workers
        if worker.camera.live and worker.publisher and worker.publisher.audits.has_audited
    ]
    statuses = committed_statuses(servers.results, [camera for camera, _ in audited])
    for (_, audits), status in zip(audited, statuses, strict=True):
        audits.state = status.guard
