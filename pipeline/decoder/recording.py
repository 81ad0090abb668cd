"""Reads files: every frame that they hold, as fast as the caller takes them."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video.frame import PictureType

from engines.manifest import InputSpec
from pipeline.cameras import Keyframe
from pipeline.decoder.damage import DamageWatch
from pipeline.decoder.nvdec import Nvdec, open_decoder
from pipeline.decoder.shortcuts import NO_DEBLOCKING, can_skip_deblocking
from pipeline.decoder.timeline import Timeline, may_jump
from pipeline.decoder.video import Frame, VideoError, frame_rate, open_video
from pipeline.name_times import times_in_names
from pipeline.sources import file_name, recordings

# Headers and timestamps of intact files disagree by a few frames.
_MISSING_SECONDS_TOLERATED = 0.5
_WHOLE = PictureType.I, PictureType.NONE
"""A rolling refresh has keyframes that are not. A GPU does not say."""


class Facts(NamedTuple):
    """What a source's headers say."""

    seconds: float | None
    """None for a stream without an end."""
    frames: int | None
    created: float | None
    """Unix seconds."""


def probe(location: str) -> Facts:
    """Raises `VideoError` unless at least one of the source's files can be opened."""
    readable, errors, files = [], [], recordings(location)
    for file in files:
        try:
            with open_video(file) as (container, stream):
                seconds = declared_seconds(container, stream)
                frames = stream.frames or round((seconds or 0) * (frame_rate(stream) or 0))
                readable.append(Facts(seconds, frames, _creation_time(container)))
        except VideoError as error:
            errors.append(error)
    if not readable:
        raise errors[0]
    # A folder's metadata is often of when it was exported.
    named, created = _named_times(files), readable[0].created
    if named and (len(files) > 1 or created is None):
        created = named[0]
    return Facts(
        sum(facts.seconds or 0 for facts in readable) or None,
        sum(facts.frames or 0 for facts in readable) or None,
        created,
    )


def _named_times(files: list[str]) -> list[float] | None:
    return times_in_names(list(map(file_name, files)))


class Recording:
    """A file, or a folder's files as one video. What is wrong with them is noted in `faults`."""

    def __init__(
        self,
        location: str,
        threads: int = 1,
        model_input: InputSpec | None = None,
        nvdec: Nvdec | None = None,
        start: Keyframe | None = None,
    ) -> None:
        """With `model_input`, the frames need only be right once scaled to it."""
        self.faults = list(start.faults if start else ())
        self._files = recordings(location)
        self._threads, self._model_input, self._nvdec, self._start = threads, model_input, nvdec, start
        self._timeline = Timeline(start.pts if start else 0.0)

    def __iter__(self) -> Iterator[Frame]:
        start, names = self._start, list(map(file_name, self._files))
        if start and start.file not in names:
            raise VideoError(f"{start.file}, in which it had stopped, is gone")
        times = _named_times(self._files)
        for number in range(names.index(start.file) if start else 0, len(names)):
            file = self._files[number]
            if times and not start:
                self._timeline.skip_to(times[number] - times[0])
            try:
                with open_video(file, self._threads) as (container, stream):
                    if self._model_input and can_skip_deblocking(stream, self._model_input):
                        stream.codec_context.options |= NO_DEBLOCKING
                    yield from self._decode(container, stream, file_name(file), start)
            except VideoError as error:
                self._note_fault(file_name(file), f"could not be read to its end: {error}")
            start = None

    def _note_fault(self, name: str, fault: str) -> None:
        self.faults.append(f"{name if len(self._files) > 1 else 'the file'} {fault}")

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, name: str, start: Keyframe | None
    ) -> Iterator[Frame]:
        self._timeline.restart(frame_rate(stream), may_jump(container))
        watch = DamageWatch(stream, open_decoder(stream, self._nvdec))
        # Counting packets is exact in every format, which seeking is not, and costs little beside decoding.
        skipped = start.packet if start else 0
        keyframes: dict[int | None, int] = {}
        frames = last_tick = 0
        for number, packet in itertools.islice(enumerate(container.demux(stream)), skipped, None):
            last_tick = max(last_tick, (packet.pts or packet.dts or 0) + (packet.duration or 0))
            if packet.is_keyframe and packet.pts is not None:
                keyframes[packet.pts] = number
            for each in watch.decode(packet):
                source = keyframes.pop(each.image.pts, None)
                if start and skipped and not frames and source != skipped:
                    continue  # It is shown before the keyframe.
                if start and not frames:
                    watch.damaged_packets = start.damaged_packets
                pts, keyframe = self._timeline.advance(each.stamp), None
                if first := not (frames or skipped):
                    source = 0
                if source is not None and each.image.pict_type in _WHOLE and not each.damaged:
                    keyframe = Keyframe(name, source, pts, tuple(self.faults), watch.damaged_packets)
                yield Frame(each, pts, first, watch.decoder.codec.has_b_frames, keyframe=keyframe)
                frames += 1

        reached = float((last_tick - (stream.start_time or 0)) * (stream.time_base or 0))
        declared = declared_seconds(container, stream) or 0
        # Matroska drops a cut-off frame silently, but states each stream's length to the frame.
        slack = 0 if "DURATION" in stream.metadata else _MISSING_SECONDS_TOLERATED
        if declared - reached > max(slack, 1.5 / (frame_rate(stream) or 1)):
            self._note_fault(name, f"is truncated: it ends after {reached:.1f} s of {declared:.1f} s")
        elif damaged := watch.damaged_packets:
            self._note_fault(name, f"is truncated or damaged: {damaged} of its packets are lost or broken")


def declared_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * (stream.time_base or 0))
    if tag := stream.metadata.get("DURATION"):  # Matroska: when this stream ends, as hours:minutes:seconds.
        return sum(float(part) * 60.0**n for n, part in enumerate(reversed(tag.split(":")))) - start
    return container.duration / av.time_base if container.duration else None


def _creation_time(container: InputContainer) -> float | None:
    try:
        created = datetime.fromisoformat(container.metadata.get("creation_time", ""))
    except ValueError:
        return None
    # Devices without a clock write 1904 or 1970.
    return created.replace(tzinfo=created.tzinfo or UTC).timestamp() if created.year > 1970 else None
