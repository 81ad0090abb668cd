"""Joins a decoder thread, inference threads and a `CameraProcessor` into an iterator of tracked frames."""

import atexit
import contextlib
import itertools
import logging
import math
import queue
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.crops import CropResult
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.stage_messages import (
    Ended,
    Frames,
    InboxEntry,
    InboxMessage,
    InferenceResult,
    Offline,
)
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.in_process.decoder import LocalDecoder
from tracklane.pipeline.in_process.frame_cache import FrameCache
from tracklane.pipeline.in_process.inference import LocalInference
from tracklane.pipeline.video.frames import Frame

if TYPE_CHECKING:
    from tracklane.pipeline.in_process.second_stage import CropListener, LocalSecondStage

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.02
"""How often a live camera's processor looks whether a frame has waited long enough for its detections."""
_JOIN_SECONDS = 5.0

_Delivery = Frames | Offline | Ended | CropResult | Future[InferenceResult] | Future[CropResult] | Exception


class TrackedFrame(NamedTuple):
    """The messages that `tracklane run` would publish for one frame, and a function that gets its pixels."""

    message: FrameMessage
    events: list[EventMessage]
    get_frame: Callable[[], Frame]
    """Returns the decoded frame. That of a recording is not kept for long, and may be decoded again."""


def track_camera(
    camera: Camera,
    bundle: Bundle,
    backend: str,
    device: int | None,
    on_crop: "CropListener | None" = None,
    deadline: float = math.inf,
) -> Generator[TrackedFrame, None, None]:
    """Yields a camera's frames in order. The threads start with the first, and end when this is closed.

    It ends at a monotonic `deadline` too, even if a live camera is offline then.
    """
    inbox: queue.SimpleQueue[_Delivery] = queue.SimpleQueue()
    with contextlib.ExitStack() as stack:
        # An iterator that is dropped at exit must not leave a thread inside FFmpeg while that is unloaded.
        atexit.register(stack.close)
        stack.callback(atexit.unregister, stack.close)
        inference = LocalInference(bundle, camera.options, backend, device, inbox.put)
        stack.callback(inference.close)
        second_stage = None
        if camera.options.crop_purposes:
            from tracklane.pipeline.in_process.second_stage import LocalSecondStage  # noqa: PLC0415

            second_stage = LocalSecondStage(camera, backend, device, inbox.put, on_crop)
            stack.callback(second_stage.close)
        decoder = LocalDecoder(camera, bundle.manifest.name, inference, inbox.put)
        decoder.start()
        stack.callback(decoder.join, _JOIN_SECONDS)
        stack.callback(decoder.halt)
        cache = FrameCache(camera, inference.largest_input)
        for message, events in _process(camera, decoder, second_stage, inbox, deadline):
            yield TrackedFrame(message, events, cache.add(decoder.take_frame(message.frame)))


def _process(
    camera: Camera,
    decoder: LocalDecoder,
    second_stage: "LocalSecondStage | None",
    inbox: queue.SimpleQueue[_Delivery],
    deadline: float,
) -> Iterator[tuple[FrameMessage, list[EventMessage]]]:
    """Feeds the camera's processor from the inbox, and yields each frame's message with its events."""
    # These load Numba, the slowest part of starting. Coming this late, they overlap the model's compiling.
    from tracklane.pipeline.processor.camera_processor import CameraProcessor  # noqa: PLC0415
    from tracklane.pipeline.processor.checkpoint import Checkpoint  # noqa: PLC0415

    status = Status.of(camera, None)
    processor = CameraProcessor(camera.name, camera.all_shapes, camera.options, status, Checkpoint())
    entry_ids = map(StreamId, itertools.count(1))
    messages: deque[FrameMessage] = deque()
    events: deque[EventMessage] = deque()
    timeout = usual_timeout = _TICK_SECONDS if camera.live else None
    while not status.health.state.is_final or processor.is_output_held:
        deliveries = _take_deliveries(inbox, timeout)
        if (now := time.monotonic()) >= deadline:
            return
        if second_stage:
            for meta in (meta for each in deliveries if isinstance(each, Frames) for meta in each.frames):
                second_stage.hold(meta, decoder.frame(meta.number))
        processor.receive([InboxEntry(next(entry_ids), each) for each in deliveries], now)
        processor.process(now)
        was_held, timeout = processor.is_output_held, usual_timeout
        if second_stage:
            second_stage.fill(processor.take_crop_orders(now))
            if not processor.complete_output(now):
                continue
            if not camera.live:
                second_stage.frames.release(status.published.position.frame)
            if was_held:  # Frames may be ready that were not tracked meanwhile.
                timeout = 0
        decoder.note_progress(status)
        _log_trouble(camera, status.health.state, processor.output.events)
        messages.extend(processor.output.frames)
        events.extend(processor.output.events)
        processor.output.clear()
        # A recording's newest frame may be its last, which also gets the events of its end.
        held_back = 0 if camera.live or status.health.state.is_final else 1
        while len(messages) > held_back:
            message, own_events = messages.popleft(), []
            while events and events[0].frame <= message.frame:
                own_events.append(events.popleft())
            yield message, own_events
    if status.health.state is State.FAILED:
        raise UserError(f"Cannot read {redact(camera.source)}: {status.health.detail}.")


def _take_deliveries(inbox: queue.SimpleQueue[_Delivery], timeout: float | None) -> list[InboxMessage]:
    """Waits for a message, and returns it with all others that have come. Raises another thread's error."""
    try:
        deliveries = [inbox.get(timeout=timeout)]
    except queue.Empty:
        return []
    deliveries += [inbox.get() for _ in range(inbox.qsize())]
    messages: list[InboxMessage] = []
    for delivery in deliveries:
        if isinstance(delivery, Exception):
            raise delivery
        messages.append(delivery.result() if isinstance(delivery, Future) else delivery)
    return messages


def _log_trouble(camera: Camera, state: State, events: list[EventMessage]) -> None:
    """Warns of outages and damage at once, since an event reaches the caller only with the next frame."""
    for event in events:
        if event.reason and event.type in ("camera_offline", "camera_degraded"):
            log.warning("%s is %s: %s.", camera.name, event.type.removeprefix("camera_"), event.reason)
        elif event.reason and event.type == "source_ended" and state is State.ENDED:
            log.warning("%s: %s.", camera.name, event.reason)
