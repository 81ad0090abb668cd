"""Reads a source's frames around one moment, without decoding all that comes before it."""

import itertools
import math
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

import av
from av.container import InputContainer

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.video.clips import Clip, clips_of
from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.errors import StillWaiting, VideoError
from tracklane.pipeline.video.frames import (
    DecodedPicture,
    Frame,
    SoftwareDecoder,
    VideoPacket,
    declared_seconds,
    frame_rate,
    seconds_of,
)
from tracklane.pipeline.video.live import LiveStream
from tracklane.pipeline.video.receiver import Receiver
from tracklane.pipeline.video.timeline import Timeline, may_jump

_THREADS = 4
_SEEK_MARGIN_SECONDS = 1.0
"""How much earlier a seek aims. With B-frames, some frames before a keyframe's time need the one before."""
_ROUNDING_SECONDS = 0.001
_PAST_END_SECONDS = 0.5
"""A time this far after the last frame's still means that frame."""


def frames_until(camera: Camera, seconds: float, lead_in: float = 0.0) -> Generator[Frame, None, None]:
    """Yields a recording's frames up to the one that shows at `seconds`, from at least `lead_in` before it.

    In a folder, only the file that holds that time is read. Raises `VideoError` if there is no such frame.
    """
    clip, began = _clip_at(clips_of(expand(camera.source), camera.options.fps), seconds)
    last = None
    with clip.open(_THREADS) as (container, stream):
        has_index = not (clip.stills or may_jump(container) or stream.start_time is None)
        read = _by_seeking if has_index else _by_scanning
        decoder = ResilientDecoder(stream, SoftwareDecoder(stream))
        for pts, picture in read(container, stream, decoder, seconds - began - lead_in):
            if last and began + pts > seconds + _ROUNDING_SECONDS:
                return
            first, aspect = last is None, camera.options.aspect
            last = Frame(picture, began + pts, first, reordered=decoder.has_b_frames, stated_aspect=aspect)
            yield last
    if last is None:
        raise VideoError(f"no picture can be decoded at {seconds:g} s")
    if seconds > last.pts + _PAST_END_SECONDS:
        raise VideoError(f"it has no frame at {seconds:g} s: the last before that is at {last.pts:.2f} s")


def live_frames(camera: Camera, seconds: float = 0.0) -> Generator[Frame, None, None]:
    """Yields a live camera's first frame, and those of the next `seconds`. Raises `UserError` if it fails."""
    stop = threading.Event()
    try:
        for item in LiveStream(Receiver(camera, stop), aspect=lambda: camera.options.aspect):
            if isinstance(item, Frame):
                yield item
                if item.pts >= seconds:
                    return
            elif not isinstance(item, StillWaiting):
                raise item
    finally:
        stop.set()


def _clip_at(clips: list[Clip], seconds: float) -> tuple[Clip, float]:
    """Returns the last clip that starts by `seconds`, and the time at which it does."""
    chosen, began = clips[0], 0.0
    for earlier, clip in itertools.pairwise(clips):
        start = began + _length(earlier) if clip.start is None else clip.start - (clips[0].start or 0)
        if start > seconds + _ROUNDING_SECONDS:
            break
        chosen, began = clip, start
    return chosen, began


def _length(clip: Clip) -> float:
    """Returns a clip's seconds, by its headers or else by counting its packets. 0 if it cannot be read."""
    with suppress(VideoError), clip.open() as (container, stream):
        packets = (packet for packet in container.demux(stream) if packet.size)
        return declared_seconds(container, stream) or sum(1 for _ in packets) / (
            frame_rate(stream) or math.inf
        )
    return 0.0


def _by_seeking(
    container: InputContainer, stream: av.VideoStream, decoder: ResilientDecoder, start: float
) -> Iterator[tuple[float, DecodedPicture]]:
    """Yields the times and pictures from a keyframe before `start` on, which the container's index finds."""
    pictures = _decoded(decoder, container.demux(stream))
    if not (first := next(pictures, None)):
        return
    origin = first.stamp or 0.0
    if start > _SEEK_MARGIN_SECONDS and stream.time_base:
        container.seek(int((origin + start - _SEEK_MARGIN_SECONDS) / float(stream.time_base)), stream=stream)
        decoder.reset()
        pictures = _decoded(decoder, container.demux(stream))
    else:
        yield 0.0, first
    for picture in pictures:
        if picture.stamp is not None:
            yield picture.stamp - origin, picture


def _by_scanning(
    container: InputContainer, stream: av.VideoStream, decoder: ResilientDecoder, start: float
) -> Iterator[tuple[float, DecodedPicture]]:
    """Does as `_by_seeking` where timestamps may jump or be missing, by reading the packets up to `start`."""

    def timeline_from(pts: float) -> Timeline:
        timeline = Timeline(pts)
        timeline.restart(frame_rate(stream), may_jump(container))
        return timeline

    packets, scanned = container.demux(stream), timeline_from(0.0)
    since_keyframe: list[VideoPacket] = []
    keyframe_time, shown_first = 0.0, None
    for packet in packets:
        pts = scanned.advance(seconds_of(packet.dts, stream.time_base))
        is_before = pts <= max(start - _SEEK_MARGIN_SECONDS, 0)
        if packet.is_keyframe and is_before:
            since_keyframe, keyframe_time = [], pts
            shown_first = seconds_of(packet.pts, stream.time_base)
        since_keyframe.append(packet)
        if not is_before:
            break
    pictures = _decoded(decoder, itertools.chain(since_keyframe, packets))
    timeline = timeline_from(keyframe_time)
    for picture in itertools.dropwhile(lambda each: (each.stamp or math.inf) < (shown_first or 0), pictures):
        yield timeline.advance(picture.stamp), picture


def _decoded(decoder: ResilientDecoder, packets: Iterable[VideoPacket]) -> Iterator[DecodedPicture]:
    return itertools.chain.from_iterable(map(decoder.decode, packets))
