"""A spread of pictures from a user's video, camera or image folder."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from av import InvalidDataError, VideoStream
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels, read_picture, scale
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.config.intake import describe
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import Kind, expand, kind_of
from tracklane.pipeline.video.clips import Clip, clips_of
from tracklane.pipeline.video.errors import StillWaiting, VideoError
from tracklane.pipeline.video.folders import STILL_SUFFIXES
from tracklane.pipeline.video.frames import Decoded, Frame, SoftwareDecoder, declared_seconds, frame_rate
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.receiver import Receiver

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_LIVE_INTERVAL_SECONDS = 0.5
_MIN_INTERVAL_SECONDS = 0.05
_SEEK_SECONDS = 2.0
"""A shorter way is decoded, since some formats seek only to the keyframe after."""


def read_pictures(source: str, count: int, spec: InputSpec) -> Iterator[Pixels]:
    """Up to `count`, RGB, each scaled as the model would get it."""
    location = expand(source)
    files = sorted(Path(location).rglob("*")) if Path(location).is_dir() else []
    if stills := [file for file in files if file.suffix.lower() in STILL_SUFFIXES and file.name[0] != "."]:
        for file in _spread(stills, count):
            image = read_picture(file)
            yield scale(image, spec.place(Size(*image.shape[:2])).content)
        return
    scaler = VideoReformatter()
    frames = (
        watch(source, count * _LIVE_INTERVAL_SECONDS, _LIVE_INTERVAL_SECONDS)
        if is_live(source)
        else spread(source, count)
    )
    for frame in frames:
        yield frame.scaled(scaler, spec.place(frame.size).content, "rgb24")


def is_live(source: str) -> bool:
    # As a loop, a folder need not be one camera's consecutive recordings, which no sample of it needs.
    is_path = kind_of(expand(source)) is Kind.PATH
    return describe("footage", source, CameraOptions(), loop=is_path).live and not is_path


def spread(source: str, count: int, seconds: float = math.inf) -> Iterator[Frame]:
    """Up to `count` from all over a recording, and fewer if that would take longer than `seconds`."""
    videos, began = _spread(clips_of(expand(source), timed=False), count), time.monotonic()
    each, errors = count // len(videos), []
    for number, video in enumerate(videos):

        def is_behind(share: float, number: int = number) -> bool:
            return time.monotonic() - began > seconds * (number + share) / len(videos)

        try:
            yield from () if is_behind(1) else _frames(video, each, is_behind)
        except VideoError as error:
            errors.append(error)
    if len(errors) == len(videos):
        raise UserError(f"Cannot read {redact(source)}: {errors[0]}.")
    if errors:
        log.warning("%d of the files cannot be read to their end: %s.", len(errors), errors[0])


def watch(source: str, seconds: float, interval: float) -> Iterator[Frame]:
    """A live camera's frames, `interval` apart. Once it has answered, its outages are sat out."""
    over, due, waiting = threading.Event(), -math.inf, None
    timer = threading.Timer(seconds, over.set)
    timer.daemon = True
    timer.start()
    try:
        for item in LiveStream(Receiver(Camera(name="footage", source=source, live=True), over)):
            if isinstance(item, StillWaiting):
                waiting = item
            elif isinstance(item, UserError):
                if due < 0:
                    raise UserError(f"Cannot read {redact(source)}: {item}.")
                log.warning("The camera is lost for now: %s.", item)
            elif item.pts >= due and not item.decoded.damaged:
                due = max(due + interval, item.pts + interval / 2)
                yield item
        if due < 0 and waiting:
            raise UserError(f"Cannot read {redact(source)}: {waiting}.")
    finally:
        timer.cancel()
        over.set()


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    return [items[n * len(items) // min(count, len(items))] for n in range(min(count, len(items)))]


def _frames(clip: Clip, count: int, is_behind: Callable[[float], bool]) -> Iterator[Frame]:
    """Seeks, so that a day's recording costs no more than a minute's."""
    with clip.open() as (container, stream):
        seconds, tick = declared_seconds(container, stream), float(stream.time_base or 1)
        decoder, start = SoftwareDecoder(stream), (stream.start_time or 0) * tick
        step = max(seconds / count if seconds else _LIVE_INTERVAL_SECONDS, _MIN_INTERVAL_SECONDS)
        count = min(count, math.ceil(seconds / step)) if seconds else count
        decoded, reached = _decode(container, stream, decoder), start - step
        for number in range(count):
            due = start + number * step - _MIN_INTERVAL_SECONDS / 10
            if due <= reached or (number and is_behind(number / count)):
                continue
            if seconds and due - reached > _SEEK_SECONDS:
                container.seek(max(0, int(due / tick)), stream=stream)
                decoded = _decode(container, stream, decoder)
            # Frames without timestamps are counted.
            skipped = round(step * (frame_rate(stream) or 0)) - 1 if number else 0
            later = (
                each
                for n, each in enumerate(decoded)
                if (n >= skipped if each.stamp is None else each.stamp >= due)
            )
            if (found := next(later, None)) is None:
                return
            reached = due if found.stamp is None else found.stamp
            yield Frame(found, due, first=True, reordered=False)


def _decode(container: InputContainer, stream: VideoStream, decoder: SoftwareDecoder) -> Iterator[Decoded]:
    for packet in container.demux(stream):
        with contextlib.suppress(InvalidDataError):
            yield from decoder.decode(packet)
