"""Reads recorded video: every frame that the files hold, as fast as the caller takes them."""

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
from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.deblocking import NO_DEBLOCKING, can_skip_deblocking
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.frames import Frame, SoftwareDecoder, declared_seconds, frame_rate
from tracklane.pipeline.video.nvdec import Nvdec, open_decoder
from tracklane.pipeline.video.opening import is_snapshot
from tracklane.pipeline.video.still.scene import StillScene
from tracklane.pipeline.video.still.skipping import SkippingDecoder
from tracklane.pipeline.video.timeline import Timeline, may_jump
from tracklane.pipeline.video.unreferenced import open_thinning_decoder

_MISSING_SECONDS_TOLERATED = 0.5
"""How far a file may fall short of its stated length. Even in intact files the two differ by a few frames."""
_SELF_CONTAINED = PictureType.I, PictureType.NONE
"""The types of keyframe that need no other frame. A rolling refresh has others, and a GPU gives no type."""


class SourceInfo(NamedTuple):
    """A source's length and start time, according to its headers and the names of its files."""

    seconds: float | None
    """The length. None for a stream without an end."""
    frames: int | None
    created: float | None
    """When the recording began, in Unix seconds."""


def probe(location: str, fps: float | None = None, timed: bool = True) -> SourceInfo:
    """Reads the headers of a source's clips. The arguments are those of `clips_of`.

    Raises `VideoError` if no clip can be opened, and `UserError` if their times overlap too far.
    """
    readable: list[tuple[Clip, SourceInfo]] = []
    errors = []
    clips = clips_of(location, fps, timed)
    for clip in clips:
        try:
            with clip.open() as (container, stream):
                seconds = None if is_snapshot(container) else declared_seconds(container, stream)
                frames = (
                    len(clip.stills) or stream.frames or round((seconds or 0) * (frame_rate(stream) or 0))
                )
                readable.append((clip, SourceInfo(seconds, frames, _creation_time(container))))
        except VideoError as error:
            errors.append(error)
    if not readable:
        raise errors[0]
    check_overlaps(location, [(clip, facts.seconds or 0) for clip, facts in readable])
    first = clips[0]
    _, first_facts = readable[0]
    created = first_facts.created
    # A folder's metadata is often of when it was exported.
    if first.start is not None and (len(clips) > 1 or created is None):
        created = first.start
    return SourceInfo(
        seconds=sum(facts.seconds or 0 for _, facts in readable) or None,
        frames=sum(facts.frames or 0 for _, facts in readable) or None,
        created=created,
    )


class Recording:
    """The frames of a file, or of a folder's files as one video. Iterate over it once."""

    def __init__(
        self,
        location: str,
        threads: int = 1,
        model_input: InputSpec | None = None,
        nvdec: Nvdec | None = None,
        start: Keyframe | None = None,
        fps: float | None = None,
        aspect: float | None = None,
        scene: StillScene | None = None,
        thin: bool = False,
    ) -> None:
        """Lists the source's files, without decoding any.

        Args:
            location: A file, a folder, a pattern or a URL.
            threads: How many threads decode.
            model_input: If given, frames need only be right once scaled to it, which can be faster.
            nvdec: If given, a GPU decodes.
            start: The keyframe at which to resume.
            fps: The rate of a folder of still frames.
            aspect: The upright picture's true width over its height, if the video's tag is not to be used.
            scene: If given, frames are marked `still`, and those that it allows are not decoded.
            thin: Whether frames that nothing refers to may be `skipped`.
        """
        self.scene = scene
        self.faults = list(start.faults if start else ())
        """A sentence for each file so far that was unreadable, truncated or damaged."""
        self._clips = clips_of(location, fps)
        self.rate_is_assumed = self._clips[0].rate_is_assumed
        """Whether the source is still frames that play at `DEFAULT_FPS` for want of another rate."""
        self._threads = threads
        self._model_input = model_input
        self._nvdec = nvdec
        self._start = start
        self._aspect = aspect
        self._thin = thin
        self._timeline = Timeline(start.pts if start else 0.0)

    def __iter__(self) -> Iterator[Frame]:
        start = self._start
        names = [clip.name for clip in self._clips]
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
                self._add_fault(clip, f"could not be read to its end: {error}")
            start = None

    def _add_fault(self, clip: Clip, fault: str) -> None:
        subject = clip.name if len(self._clips) > 1 or clip.stills else "the file"
        self.faults.append(f"{subject} {fault}")

    def _open_decoder(self, stream: av.VideoStream) -> SoftwareDecoder:
        if self._thin and not self._nvdec:
            return open_thinning_decoder(stream)
        return open_decoder(stream, self._nvdec, aspect=self._aspect)

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, clip: Clip, start: Keyframe | None
    ) -> Iterator[Frame]:
        """Yields one clip's frames, from the keyframe `start` if there is one, and records its faults."""
        self._timeline.restart(frame_rate(stream), may_jump(container))
        decoder = ResilientDecoder(stream, self._open_decoder(stream))
        skipping = SkippingDecoder(stream, decoder, self.scene, live=False)
        # Counting packets is exact in every format, which seeking is not, and costs little beside decoding.
        skipped = start.packet if start else 0
        keyframe_packets: dict[int | None, int] = {}  # The number of each keyframe's packet, by its PTS.
        frames = last_tick = packets = 0
        for number, packet in itertools.islice(enumerate(container.demux(stream)), skipped, None):
            last_tick = max(last_tick, (packet.pts or packet.dts or 0) + (packet.duration or 0))
            if packet.size:
                packets = number + 1
            if packet.is_keyframe and packet.pts is not None:
                keyframe_packets[packet.pts] = number
            for each, still in skipping.decode(packet):
                key_packet = None if each.skipped else keyframe_packets.pop(each.image.pts, None)
                if start and skipped and not frames and key_packet != skipped:
                    continue  # It is shown before the keyframe.
                if start and not frames:
                    decoder.damaged_packets = start.damaged_packets
                pts = self._timeline.advance(each.stamp)
                first = not frames and not skipped
                if first:
                    key_packet = 0
                keyframe = None
                if key_packet is not None and each.image.pict_type in _SELF_CONTAINED and not each.damaged:
                    keyframe = Keyframe(
                        file=clip.name,
                        packet=key_packet,
                        pts=pts,
                        faults=tuple(self.faults),
                        damaged_packets=decoder.damaged_packets,
                    )
                yield Frame(
                    each,
                    pts,
                    first=first,
                    reordered=decoder.has_b_frames,
                    keyframe=keyframe,
                    stated_aspect=self._aspect,
                    still=still,
                )
                frames += 1

        if clip.stills:
            if lost := len(clip.stills) - packets + decoder.damaged_packets:
                self._add_fault(clip, f"has {lost} pictures that are empty or broken")
        elif fault := _find_fault(container, stream, last_tick, decoder.damaged_packets):
            self._add_fault(clip, fault)


def _find_fault(
    container: InputContainer, stream: av.VideoStream, last_tick: int, damaged_packets: int
) -> str | None:
    """Says what is wrong with a video whose packets ended at `last_tick` of its time base, if anything."""
    reached = float((last_tick - (stream.start_time or 0)) * (stream.time_base or 0))
    declared = declared_seconds(container, stream) or 0
    # Matroska drops a cut-off frame silently, but states each stream's length to the frame.
    slack = 0 if "DURATION" in stream.metadata else _MISSING_SECONDS_TOLERATED
    if declared - reached > max(slack, 1.5 / (frame_rate(stream) or 1)):
        return f"is truncated: it ends after {reached:.1f} s of {declared:.1f} s"
    if damaged_packets:
        return f"is truncated or damaged: {damaged_packets} of its packets are lost or broken"
    return None


def _creation_time(container: InputContainer) -> float | None:
    """Returns the creation time in the container's metadata, in Unix seconds, if it is plausible."""
    try:
        created = datetime.fromisoformat(container.metadata.get("creation_time", ""))
    except ValueError:
        return None
    # Devices without a clock write 1904 or 1970.
    return created.replace(tzinfo=created.tzinfo or UTC).timestamp() if created.year > 1970 else None
