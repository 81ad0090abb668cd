"""Copies a live stream's packets on their way to the decoder, and gives each the time of its frame."""

import itertools
import math
from dataclasses import dataclass

import av

from tracklane.pipeline.domain.packets import Segment, StreamHeader, TimedPacket
from tracklane.pipeline.video.frames import DecodedPicture, VideoPacket, seconds_of

_MAX_DELAY_PACKETS = 32
"""A packet whose frame has not come after this many more will give none."""
_MAX_WAITING = 2000


def header_of(stream: av.VideoStream, picture: DecodedPicture | None = None) -> StreamHeader:
    """Describes a stream. Only one of its pictures tells how it is turned and stretched."""
    codec = stream.codec_context
    if picture is None:
        return StreamHeader(codec.name, codec.extradata or b"")
    height, width = picture.stored
    form = width, height, picture.image.format.name, picture.quarter_turns, picture.pixel_aspect
    return StreamHeader(codec.name, codec.extradata or b"", *form)


def stamp_of(packet: VideoPacket) -> float | None:
    """Returns a packet's timestamp in seconds. Formats such as AVI have only the time of decoding."""
    return seconds_of(packet.dts if packet.pts is None else packet.pts, packet.time_base)


@dataclass(slots=True)
class _Waiting:
    packet: TimedPacket
    """Its `pts` is NaN at first, and an estimate until it `is_shown`."""
    stamp: float | None
    is_shown: bool = False


class PacketTap:
    """Collects segments of timed packets. It decodes nothing, so a still scene's frames stay undecoded."""

    def __init__(self) -> None:
        self._stream: av.VideoStream | None = None
        self._header: StreamHeader | None = None
        self._waiting: list[_Waiting] = []
        self._ready: list[tuple[int, Segment]] = []
        self._number = 0
        self._newest = -math.inf

    @property
    def complete(self) -> float:
        """The `pts` up to which every packet has been taken, or is ready to be."""
        shown = (each.packet.pts for each in self._waiting if each.is_shown)
        return min(shown, default=self._newest + 1e-3) - 1e-3

    def restart(self, stream: av.VideoStream | None) -> None:
        """Ends the segment. If there is a `stream`, its next packet is a keyframe that begins another."""
        self._release(sum(not math.isnan(each.packet.pts) for each in self._waiting))
        self._stream, self._header, self._waiting = stream, None, []
        self._number += 1

    def add(self, packet: VideoPacket) -> None:
        if packet.size and len(self._waiting) < _MAX_WAITING:
            timed = TimedPacket(math.nan, packet.is_keyframe, bytes(packet))
            self._waiting.append(_Waiting(timed, stamp_of(packet)))

    def show(self, picture: DecodedPicture, pts: float, reordered: bool) -> None:
        """Takes note of the next frame. `reordered` says that its packet need not be the newest."""
        unshown = [each for each in self._waiting if not each.is_shown]
        if not (unshown and self._stream):
            return
        self._header = self._header or header_of(self._stream, picture)
        stamp = picture.stamp
        same = (each for each in reversed(unshown) if each.stamp == stamp)
        own = next(same, unshown[0 if reordered else -1])
        own.packet.pts, own.is_shown, self._newest = pts, True, pts
        for each in unshown:
            if math.isnan(each.packet.pts):
                each.packet.pts = pts + (-1e-3 if stamp is None or each.stamp is None else each.stamp - stamp)
        overdue = max(0, len(self._waiting) - _MAX_DELAY_PACKETS)
        shown = itertools.takewhile(lambda each: each.is_shown, self._waiting[overdue:])
        self._release(overdue + sum(1 for _ in shown))

    def take(self) -> list[tuple[int, Segment]]:
        """Returns the packets that have got their times since the last call, by their segment's number."""
        ready, self._ready = self._ready, []
        return ready

    def _release(self, count: int) -> None:
        if not (count and self._header):
            return
        if not self._ready or self._ready[-1][0] != self._number:
            self._ready.append((self._number, Segment(self._header, [])))
        self._ready[-1][1].packets.extend(each.packet for each in self._waiting[:count])
        del self._waiting[:count]
