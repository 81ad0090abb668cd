"""Reads video as timed packets without decoding it: a recording, or a camera's `main_source`."""

import contextlib
import copy
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator

import av

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.packets import Segment, StreamHeader, TimedPacket, cut
from tracklane.pipeline.domain.sources import expand
from tracklane.pipeline.video.clips import Clip, clips_of
from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.errors import VideoError
from tracklane.pipeline.video.frames import DecodedPicture, SoftwareDecoder, VideoPacket, frame_rate
from tracklane.pipeline.video.packet_tap import header_of, stamp_of
from tracklane.pipeline.video.timeline import Timeline, may_jump

MAX_REORDER = 16
"""The most packets that can come before one and be shown after it."""
_JUMP_SECONDS = 2.0
"""A timestamp this far before the last one's is no B-frame's, but follows a break in the clock."""
_MAX_PACKETS_TO_PICTURE = 2000


class PacketTimer:
    """Times packets as their frames would be timed, by putting their timestamps in the order of showing."""

    def __init__(self, advance: Callable[[float | None], float]) -> None:
        """`advance` takes the next frame's timestamp and returns its `pts`, as `Timeline.advance` does."""
        self._advance = advance
        self._untimed: list[tuple[float, int, TimedPacket]] = []
        self._packets: deque[TimedPacket] = deque()
        self._numbers = itertools.count()
        self._last_stamp = -math.inf

    def add(self, packet: VideoPacket, stamp: float | None) -> list[TimedPacket]:
        """Takes the next packet, and returns those before it whose times are now certain."""
        if stamp is None or stamp < self._last_stamp - _JUMP_SECONDS:
            self._time(keep=0)
        timed = TimedPacket(math.nan, packet.is_keyframe, bytes(packet))
        self._packets.append(timed)
        if stamp is None:
            timed.pts = self._advance(None)
        else:
            self._last_stamp = stamp
            heapq.heappush(self._untimed, (stamp, next(self._numbers), timed))
        return self.drain(keep=MAX_REORDER)

    def drain(self, keep: int = 0) -> list[TimedPacket]:
        """Times all but `keep` of the packets, and returns those that can be passed on in their order."""
        self._time(keep)
        ready = []
        while self._packets and not math.isnan(self._packets[0].pts):
            ready.append(self._packets.popleft())
        return ready

    def _time(self, keep: int) -> None:
        while len(self._untimed) > keep:
            stamp, _, packet = heapq.heappop(self._untimed)
            packet.pts = self._advance(stamp)


class RecordedPackets:
    """Cuts stretches out of a recording, which it reads once from start to end. Close it afterwards."""

    def __init__(self, camera: Camera) -> None:
        self._packets = _packets_of(camera)
        self._held: list[Segment] = []
        self._beyond: deque[float] = deque(maxlen=MAX_REORDER + 1)
        """The times of the newest packets."""

    def read(self, start: float, end: float) -> list[Segment]:
        """Returns what `cut` does. `start` is never lower than in the call before."""
        while len(self._beyond) <= MAX_REORDER or min(self._beyond) <= end:
            if not (item := next(self._packets, None)):
                break
            header, packet = item
            if not self._held or self._held[-1].header is not header:
                self._held.append(Segment(header, []))
            if packet.is_keyframe and packet.pts <= start:
                self._held = [Segment(header, [])]
            self._held[-1].packets.append(packet)
            self._beyond.append(packet.pts)
        segments = cut(self._held, start, end)
        self._held = cut(self._held, start, math.inf) or self._held[-1:]
        return segments

    def close(self) -> None:
        self._packets.close()


def _packets_of(camera: Camera) -> Generator[tuple[StreamHeader, TimedPacket], None, None]:
    """Yields a recording's packets with the times that `Recording` gives their frames, and their file's."""
    clips, timeline = clips_of(expand(camera.source), camera.options.fps), Timeline()
    for clip in clips:
        if clip.start is not None:
            timeline.skip_to(clip.start - (clips[0].start or 0))
        with contextlib.suppress(VideoError):  # The decoder has reported it, and went on with the next file.
            yield from _packets_of_file(clip, timeline)


def _packets_of_file(clip: Clip, timeline: Timeline) -> Iterator[tuple[StreamHeader, TimedPacket]]:
    with clip.open() as (container, stream):
        packets = container.demux(stream)
        first, looked_at = _first_picture(stream, packets)
        if not first:
            return
        timeline.restart(frame_rate(stream), may_jump(container))
        # A file that was cut begins with packets that are not shown, which get times before its first frame.
        is_stamped = any(each.pts == first.image.pts is not None for each in looked_at)
        origin, is_showing = first.stamp if is_stamped else None, False

        def advance(stamp: float | None) -> float:
            nonlocal is_showing
            if not is_showing and origin is not None and stamp is not None and stamp < origin:
                return copy.copy(timeline).advance(origin) + stamp - origin
            is_showing = True
            return timeline.advance(stamp)

        header, timer = header_of(stream, first), PacketTimer(advance)
        with contextlib.suppress(av.FFmpegError):
            for packet in itertools.chain(looked_at, packets):
                for timed in timer.add(packet, stamp_of(packet)) if packet.size else ():
                    yield header, timed
        for timed in timer.drain():
            yield header, timed


def _first_picture(
    stream: av.VideoStream, packets: Iterator[VideoPacket]
) -> tuple[DecodedPicture | None, list[VideoPacket]]:
    """Decodes up to the first picture. Returns it, if there is one, and the packets that were read."""
    decoder, read = ResilientDecoder(stream, SoftwareDecoder(stream)), []
    for packet in itertools.islice(packets, _MAX_PACKETS_TO_PICTURE):
        read.append(packet)
        if pictures := decoder.decode(packet):
            return pictures[0], read
    return None, read
