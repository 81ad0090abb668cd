"""Reads files: every frame that they hold, as fast as the caller takes them."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video.frame import PictureType

from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.domain.status import Keyframe
from tracklane.pipeline.video.clips import Clip, check_overlaps, clips_of
from tracklane.pipeline.video.damage import DamageWatch
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.frames import Frame, declared_seconds, frame_rate
from tracklane.pipeline.video.nvdec import Nvdec, open_decoder
from tracklane.pipeline.video.opening import is_snapshot
from tracklane.pipeline.video.shortcuts import NO_DEBLOCKING, can_skip_deblocking
from tracklane.pipeline.video.timeline import Timeline, may_jump

# Headers and timestamps of intact files disagree by a few frames.
_MISSING_SECONDS_TOLERATED = 0.5
_WHOLE = PictureType.I, PictureType.NONE
"""A rolling refresh has keyframes that are not. A GPU does not say."""


class SourceFacts(NamedTuple):
    """What a source's headers say."""

    seconds: float | None
    """None for a stream without an end."""
    frames: int | None
    created: float | None
    """Unix seconds."""


def probe(location: str, fps: float | None = None, timed: bool = True) -> SourceFacts:
    """Raises `VideoError` unless one of the source's clips can be opened. The rest is as for `clips_of`."""
    readable: list[tuple[Clip, SourceFacts]] = []
    errors, clips = [], clips_of(location, fps, timed)
    for clip in clips:
        try:
            with clip.open() as (container, stream):
                seconds = None if is_snapshot(container) else declared_seconds(container, stream)
                frames = (
                    len(clip.stills) or stream.frames or round((seconds or 0) * (frame_rate(stream) or 0))
                )
                readable.append((clip, SourceFacts(seconds, frames, _creation_time(container))))
        except VideoError as error:
            errors.append(error)
    if not readable:
        raise errors[0]
    check_overlaps(location, [(clip, facts.seconds or 0) for clip, facts in readable])
    first, created = clips[0], readable[0][1].created
    # A folder's metadata is often of when it was exported.
    if first.start is not None and (len(clips) > 1 or created is None):
        created = first.start
    return SourceFacts(
        sum(facts.seconds or 0 for _, facts in readable) or None,
        sum(facts.frames or 0 for _, facts in readable) or None,
        created,
    )


class Recording:
    """A file, or a folder's files as one video. What is wrong with them is noted in `faults`."""

    def __init__(
        self,
        location: str,
        threads: int = 1,
        model_input: InputSpec | None = None,
        nvdec: Nvdec | None = None,
        start: Keyframe | None = None,
        fps: float | None = None,
    ) -> None:
        """With `model_input`, the frames need only be right once scaled to it. `fps` is of still frames."""
        self.faults = list(start.faults if start else ())
        self._clips = clips_of(location, fps)
        first = self._clips[0]
        self.rate_is_assumed = bool(first.stills) and fps is None and first.start is None
        self._threads, self._model_input, self._nvdec, self._start = threads, model_input, nvdec, start
        self._timeline = Timeline(start.pts if start else 0.0)

    def __iter__(self) -> Iterator[Frame]:
        start, names = self._start, [clip.name for clip in self._clips]
        if start and start.file not in names:
            raise VideoError(f"{start.file}, in which it had stopped, is gone")
        began = self._clips[0].start or 0
        for clip in self._clips[names.index(start.file) if start else 0 :]:
            if clip.start is not None and not start:
                self._timeline.skip_to(clip.start - began)
            try:
                with clip.open(self._threads) as (container, stream):
                    if self._model_input and can_skip_deblocking(stream, self._model_input):
                        stream.codec_context.options |= NO_DEBLOCKING
                    yield from self._decode(container, stream, clip, start)
            except VideoError as error:
                self._note_fault(clip, f"could not be read to its end: {error}")
            start = None

    def _note_fault(self, clip: Clip, fault: str) -> None:
        subject = clip.name if len(self._clips) > 1 or clip.stills else "the file"
        self.faults.append(f"{subject} {fault}")

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, clip: Clip, start: Keyframe | None
    ) -> Iterator[Frame]:
        self._timeline.restart(frame_rate(stream), may_jump(container))
        watch = DamageWatch(stream, open_decoder(stream, self._nvdec))
        # Counting packets is exact in every format, which seeking is not, and costs little beside decoding.
        skipped = start.packet if start else 0
        keyframes: dict[int | None, int] = {}
        frames = last_tick = packets = 0
        for number, packet in itertools.islice(enumerate(container.demux(stream)), skipped, None):
            last_tick = max(last_tick, (packet.pts or packet.dts or 0) + (packet.duration or 0))
            if packet.size:
                packets = number + 1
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
                    keyframe = Keyframe(clip.name, source, pts, tuple(self.faults), watch.damaged_packets)
                yield Frame(each, pts, first, watch.decoder.codec.has_b_frames, keyframe=keyframe)
                frames += 1

        if clip.stills:
            if lost := len(clip.stills) - packets + watch.damaged_packets:
                self._note_fault(clip, f"has {lost} pictures that are empty or broken")
            return
        reached = float((last_tick - (stream.start_time or 0)) * (stream.time_base or 0))
        declared = declared_seconds(container, stream) or 0
        # Matroska drops a cut-off frame silently, but states each stream's length to the frame.
        slack = 0 if "DURATION" in stream.metadata else _MISSING_SECONDS_TOLERATED
        if declared - reached > max(slack, 1.5 / (frame_rate(stream) or 1)):
            self._note_fault(clip, f"is truncated: it ends after {reached:.1f} s of {declared:.1f} s")
        elif damaged := watch.damaged_packets:
            self._note_fault(clip, f"is truncated or damaged: {damaged} of its packets are lost or broken")


def _creation_time(container: InputContainer) -> float | None:
    try:
        created = datetime.fromisoformat(container.metadata.get("creation_time", ""))
    except ValueError:
        return None
    # Devices without a clock write 1904 or 1970.
    return created.replace(tzinfo=created.tzinfo or UTC).timestamp() if created.year > 1970 else None
