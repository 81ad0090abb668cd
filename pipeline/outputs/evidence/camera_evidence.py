"""One camera's evidence: hands its events to its queues, runs their jobs, and records how far it has got."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

import av

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.outputs.evidence.context import EvidenceContext
from tracklane.pipeline.outputs.evidence.file_queues import AnnotatedQueue, ClipQueue, SnapshotQueue
from tracklane.pipeline.outputs.evidence.job_queue import Job, JobQueue, Request
from tracklane.pipeline.transport import evidence_progress
from tracklane.pipeline.transport.connection import REDIS_ERRORS, now_microseconds
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.reader import Entry, ResultReader, Topic, decode_event, decode_frame

log = logging.getLogger(__name__)

_MAX_WAITING = 5000
"""With this many requests in a queue, further events are left in Redis for now."""
_WARNING_SECONDS = 60.0
_RENEW_SECONDS = 1.0
_GONE = "its video was no longer there"


class CameraEvidence:
    """Makes a camera's evidence under its lease. Its position passes only what is stored or missed."""

    def __init__(self, context: EvidenceContext, camera: Camera, lease: Lease) -> None:
        self.camera, self.lease, self.stream = camera, lease, Topic.EVENTS.stream(camera.name)
        self._context, servers = context, context.servers
        settings = camera.options.evidence
        assert settings
        self._stored = self.cursor = evidence_progress.position(servers.results, camera)
        """The newest event that has been read."""
        self._renewed = time.monotonic()
        self._queues: list[JobQueue] = [SnapshotQueue(servers.queues, camera, context.store)]
        if length := settings.clip_length:
            self._queues.append(ClipQueue(servers.queues, camera, context.store, length))
        if settings.annotated and context.annotated_store:
            self._queues.append(AnnotatedQueue(servers.queues, camera, context.annotated_store))
        self._running: dict[JobQueue, tuple[Job, set[str], Future[None]]] = {}
        self._next_warning = -math.inf
        self._buffer_seconds = settings.buffer_seconds
        self._too_old = StreamId()
        """Events up to this one have no video any more, so they are not worth waiting for."""
        if camera.live:
            now = now_microseconds(servers.results) / 1000
            self._too_old = StreamId(int(now - 1000 * settings.buffer_seconds))

    @property
    def has_room(self) -> bool:
        return all(len(queue.waiting) < _MAX_WAITING for queue in self._queues)

    @property
    def is_idle(self) -> bool:
        return not (self._running or any(queue.waiting for queue in self._queues))

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def receive(self, entries: Sequence[Entry]) -> None:
        """Queues the next events in the queues that want them."""
        message = None
        for entry in entries:
            event, entry_id = decode_event(entry.data), StreamId.parse(entry.id)
            queues = [queue for queue in self._queues if event.run == self.camera.run and queue.wants(event)]
            is_drawn = any(isinstance(queue, AnnotatedQueue) for queue in queues)
            if is_drawn and not (message and message.frame == event.frame):
                message = self._message_of(event, entry_id)
            received = -math.inf if entry_id < self._too_old else time.monotonic()
            for queue in queues:
                queue.waiting.append(Request(self.cursor, event, received, message))
            self.cursor = entry_id

    def step(self, is_final: bool, may_start: bool = True) -> bool:
        """Starts the jobs that are ready, and stores the position. Returns False if the lease is lost."""
        for queue in self._queues:
            if queue in self._running and self._running[queue][2].done():
                self._review(queue, *self._running.pop(queue), is_final)
            if may_start and queue not in self._running and (job := queue.next_job(is_final)):
                done: set[str] = set()
                self._running[queue] = job, done, self._context.pools[queue.kind].submit(job.run, done)
        unfinished = [job.requests[0] for job, _, _ in self._running.values()]
        unfinished += [queue.waiting[0] for queue in self._queues if queue.waiting]
        position = min((each.after for each in unfinished), default=self.cursor)
        if position == self._stored and time.monotonic() - self._renewed < _RENEW_SECONDS:
            return True
        is_held = evidence_progress.advance(self.lease, self.camera, position)
        self._stored, self._renewed = position, time.monotonic()
        return is_held

    def close(self) -> None:
        """Closes the files that no job is reading, and gives up the lease."""
        for queue in self._queues:
            if queue not in self._running:
                queue.close()
        self.lease.release()

    def _review(
        self, queue: JobQueue, job: Job, done: set[str], future: Future[None], is_final: bool
    ) -> None:
        """Counts what a finished job has stored and missed. What may work later is queued again."""
        context, error = self._context, future.exception()
        context.counts["stored"] += len(done)
        lacking = [each for each in job.requests if each.event.event_id not in done]
        if isinstance(error, REDIS_ERRORS):
            queue.restart(lacking)
            return
        if isinstance(error, OSError):
            context.trouble = f"Evidence cannot be written: {error.strerror}."
            oldest = time.monotonic() - self._buffer_seconds
            if self.camera.live and not is_final:
                queue.restart([each for each in lacking if each.received > oldest])
                lacking = [each for each in lacking if each.received <= oldest]
        elif done:
            context.trouble = ""
        # An event about the camera itself need not have a frame.
        missed = [each.event for each in lacking if each.event.id is not None]
        context.counts["missed"] += len(missed)
        if missed and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_SECONDS
            which = self.camera.name, missed[0].event_id, queue.kind
            log.warning("%s: the event %s has no %s: %s.", *which, _cause(error))

    def _message_of(self, event: EventMessage, entry_id: StreamId) -> FrameMessage | None:
        """Returns the results of an event's frame, which were published with it or before it."""
        reader, tracks = ResultReader(self._context.servers.results), Topic.TRACKS.stream(event.camera)
        end, count = b"%d" % entry_id.milliseconds, 1
        for _ in range(2):  # The newest frame up to the event tells how far back its own is.
            (entries,) = reader.read_back([(tracks, end)], count)
            message = decode_frame(entries[-1].data) if entries else None
            if not message or message.run != event.run or message.frame <= event.frame:
                break
            count += message.frame - event.frame
        return message if message and (message.run, message.frame) == (event.run, event.frame) else None


def _cause(error: BaseException | None) -> str:
    if isinstance(error, OSError | av.FFmpegError):
        return str(error.strerror)
    # The message of any other error may quote the source.
    return _GONE if error is None else str(error) if isinstance(error, UserError) else type(error).__name__
