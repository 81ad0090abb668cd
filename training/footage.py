"""Takes a spread of frames from a user's video, camera or image folder, to calibrate or to train on."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from av import InvalidDataError, VideoStream
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels, read_picture, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import Kind, check_source, expand, kind_of
from tracklane.pipeline.video.clips import Clip, clips_of
from tracklane.pipeline.video.errors import StillWaiting, VideoError
from tracklane.pipeline.video.folders import list_files
from tracklane.pipeline.video.frames import (
    DecodedPicture,
    Frame,
    SoftwareDecoder,
    declared_seconds,
    frame_rate,
)
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.receiver import Receiver
from tracklane.pipeline.video.recording import Recording
from tracklane.training.progress import Clock

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_LIVE_INTERVAL_SECONDS = 0.5
"""The time between frames that are taken from a camera, or from a video of unknown length."""
_MIN_INTERVAL_SECONDS = 0.05
_MIN_SEEK_SECONDS = 2.0
"""A gap up to this long is decoded without seeking, since some formats seek only to the next keyframe."""


def read_pictures(source: str, count: int, spec: InputSpec, aspect: float | None = None) -> Iterator[Pixels]:
    """Yields up to `count` RGB pictures from all over a source, each scaled for the input `spec`.

    Here and below, `aspect` is the pictures' true width over their height, if the source does not state it.
    """
    if is_live(source):
        frames = watch(source, count * _LIVE_INTERVAL_SECONDS, _LIVE_INTERVAL_SECONDS, aspect)
    elif _is_path(source) and (listing := list_files(expand(source))).are_stills:
        # Read one by one, they need not share a size or format as a video's frames must.
        for file in _evenly_spaced(listing.files, count):
            image = read_picture(file)
            height, width = image.shape[:2]
            shown = Size(height, max(1, round(height * aspect)) if aspect else width)
            yield scale(image, spec.place(shown).content)
        return
    else:
        frames = sample(source, count, aspect=aspect)
    scaler = VideoReformatter()
    for frame in frames:
        yield frame.scaled(scaler, spec.place(frame.display_size).content, "rgb24")


def is_stills(source: str) -> bool:
    """Returns whether a source is a folder of images, or a pattern that matches some."""
    return _is_path(source) and list_files(expand(source)).are_stills


def is_live(source: str) -> bool:
    """Returns whether a source is a camera and not a recording. Refuses an address that is mistyped."""
    check_source(source)
    if source and _is_path(source):
        return False  # `make_camera` would open every file of a folder.
    return make_camera("footage", source, CameraOptions()).live


def sample(
    source: str,
    count: int,
    seconds: float = math.inf,
    clock: Clock = time.monotonic,
    aspect: float | None = None,
) -> Iterator[Frame]:
    """Yields up to `count` frames from all over a recording, which may be a folder of videos.

    If that would take longer than `seconds`, it skips frames along the way, so that it still reaches the end.
    """
    clips = _evenly_spaced(clips_of(expand(source), timed=False), count)
    began = clock()
    errors = []
    for number, clip in enumerate(clips):

        def is_behind(fraction_of_clip: float, number: int = number) -> bool:
            return clock() - began > seconds * (number + fraction_of_clip) / len(clips)

        if is_behind(1):
            continue
        try:
            for frame in _sample_clip(clip, count // len(clips), is_behind):
                yield replace(frame, stated_aspect=aspect)
        except VideoError as error:
            errors.append(error)
    if len(errors) == len(clips):
        raise UserError(f"Cannot read {redact(source)}: {errors[0]}.")
    if errors:
        log.warning("%d of the files cannot be read to their end: %s.", len(errors), errors[0])


def play(source: str, seconds: float, clock: Clock, aspect: float | None = None) -> Iterator[Frame]:
    """Yields every frame of a recording from its start, until it ends or `seconds` have passed on `clock`."""
    recording, began, frame = Recording(expand(source), aspect=aspect), clock(), None
    for frame in recording:
        yield frame
        if clock() - began > seconds:
            log.info("There was time to read the first %.0f s of the footage.", frame.pts)
            break
    if frame is None:
        raise UserError(
            f"Cannot read {redact(source)}: {'; '.join(recording.faults) or 'it holds no frames'}."
        )
    for fault in recording.faults:
        log.warning("In the footage, %s.", fault)


def watch(source: str, seconds: float, interval: float, aspect: float | None = None) -> Iterator[Frame]:
    """Yields a live camera's frames for `seconds`, about `interval` seconds apart.

    A camera that never sends a frame is an error. Once it has sent one, its outages are waited out.
    """
    stop = threading.Event()
    timer = threading.Timer(seconds, stop.set)
    timer.daemon = True
    timer.start()
    next_pts = -math.inf
    has_sent_frame = False
    waiting: StillWaiting | None = None
    try:
        for item in LiveStream(
            Receiver(Camera(name="footage", source=source, live=True), stop), aspect=lambda: aspect
        ):
            if isinstance(item, StillWaiting):
                waiting = item
            elif isinstance(item, UserError):
                if not has_sent_frame:
                    raise UserError(f"Cannot read {redact(source)}: {item}.")
                log.warning("The camera is lost for now: %s.", item)
            elif item.pts >= next_pts and not item.decoded.damaged:
                next_pts = max(next_pts + interval, item.pts + interval / 2)
                has_sent_frame = True
                yield item
        if waiting and not has_sent_frame:
            raise UserError(f"Cannot read {redact(source)}: {waiting}.")
    finally:
        timer.cancel()
        stop.set()


def _is_path(source: str) -> bool:
    return kind_of(expand(source)) is Kind.PATH


def _evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _sample_clip(clip: Clip, count: int, is_behind: Callable[[float], bool]) -> Iterator[Frame]:
    """Yields up to `count` evenly spaced frames. It seeks, so a day's video costs no more than a minute's.

    A frame is skipped if `is_behind`, given the fraction of the clip that is done, says that time is short.
    """
    with clip.open() as (container, stream):
        duration = declared_seconds(container, stream)
        tick = float(stream.time_base or 1)
        start = (stream.start_time or 0) * tick
        interval = _LIVE_INTERVAL_SECONDS
        if duration:
            interval = max(duration / count, _MIN_INTERVAL_SECONDS)
            count = min(count, math.ceil(duration / interval))
        frames_between = round(interval * (frame_rate(stream) or 0)) - 1
        decoder = SoftwareDecoder(stream)
        decoded = _decode(container, stream, decoder)
        reached = start - interval
        for number in range(count):
            due = start + number * interval - _MIN_INTERVAL_SECONDS / 10  # Timestamps are rounded.
            if due <= reached or (number > 0 and is_behind(number / count)):
                continue
            if duration and due - reached > _MIN_SEEK_SECONDS:
                container.seek(max(0, int(due / tick)), stream=stream)
                decoded = _decode(container, stream, decoder)
            found = _advance(decoded, due, skip=frames_between if number > 0 else 0)
            if found is None:
                return
            reached = due if found.stamp is None else found.stamp
            yield Frame(found, due, first=True, reordered=False)


def _advance(decoded: Iterator[DecodedPicture], due: float, skip: int) -> DecodedPicture | None:
    """Returns the first frame whose timestamp is at least `due` seconds, or None at the end of the video.

    Without timestamps, it skips `skip` frames and returns the next.
    """
    for passed, frame in enumerate(decoded):
        is_due = passed >= skip if frame.stamp is None else frame.stamp >= due
        if is_due:
            return frame
    return None


def _decode(
    container: InputContainer, stream: VideoStream, decoder: SoftwareDecoder
) -> Iterator[DecodedPicture]:
    """Yields the frames from the container's position on, and passes over damaged packets."""
    for packet in container.demux(stream):
        with contextlib.suppress(InvalidDataError):
            yield from decoder.decode(packet)
