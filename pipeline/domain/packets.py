"""Compressed video as plain data, from which snapshots and clips are made."""

from typing import NamedTuple

from msgspec import Struct

SAME_FRAME_SECONDS = 6e-4
"""Events give times to the millisecond, so two times this close are one frame's."""


class StreamHeader(Struct, frozen=True, array_like=True):
    """What a decoder or a player must know to show a stream's packets."""

    codec: str
    extradata: bytes = b""
    """The codec's parameters, unless the packets carry them."""
    width: int = 0
    height: int = 0
    pixel_format: str = ""
    """This and the size are needed only by codecs whose packets do not state them."""
    quarter_turns: int = 0
    pixel_aspect: float = 1.0
    """These two are as in `video.frames.DecodedPicture`."""


class TimedPacket(Struct, array_like=True):
    """One compressed frame."""

    pts: float
    """When it is shown, in seconds on the timeline of the camera's messages."""
    is_keyframe: bool
    data: bytes


class Segment(NamedTuple):
    """Packets that follow each other without a loss, in the order of decoding."""

    header: StreamHeader
    packets: list[TimedPacket]


class FrameMark(NamedTuple):
    """Ties a frame of a live camera's messages to its packet."""

    number: int
    time: float
    """When it arrived, in Unix seconds."""
    pts: float


class ChunkInfo(Struct, array_like=True):
    """The index entry of a chunk: the part of a live camera's segment that is sent to Redis at once."""

    segment: int
    """An ID that all chunks of one segment share."""
    header: StreamHeader
    start: float
    """The lowest `pts` in the chunk."""
    complete: float
    """The `pts` up to which all packets have been sent."""
    keyframe: float | None
    """The `pts` of the chunk's first keyframe, if it has one."""
    frames: list[FrameMark]


def cut(segments: list[Segment], start: float, end: float) -> list[Segment]:
    """Returns what it takes to show the time from `start` to `end`. Each segment begins with a keyframe.

    Where a segment overlaps the one before, as when another decoder takes over, the earlier gives way.
    """
    start, end = start + SAME_FRAME_SECONDS, end + SAME_FRAME_SECONDS
    kept: list[Segment] = []
    for header, packets in reversed(segments):
        keyframes = [index for index, each in enumerate(packets) if each.is_keyframe and each.pts <= end]
        if not keyframes:
            continue
        first = max((index for index in keyframes if packets[index].pts <= start), default=keyframes[0])
        began = packets[first].pts
        last = max(index for index, each in enumerate(packets) if each.pts <= end)
        # What is shown before its keyframe refers to packets that are left out.
        chosen = [each for each in packets[first : last + 1] if each.pts >= began]
        if max(each.pts for each in chosen) >= start - 2 * SAME_FRAME_SECONDS:
            kept.insert(0, Segment(header, chosen))
        if began <= start:
            break
        end = began - SAME_FRAME_SECONDS
    return kept
