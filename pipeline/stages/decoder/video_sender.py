"""Sends a live camera's compressed video to Redis, where evidence is cut from it."""

import math
import secrets
from collections import deque

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.packets import ChunkInfo, FrameMark, Segment, TimedPacket
from tracklane.pipeline.domain.stage_messages import FrameMeta
from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient
from tracklane.pipeline.transport.video_buffer import BufferWriter, Source
from tracklane.pipeline.video.connection import Connection, ReceivedPacket
from tracklane.pipeline.video.packet_tap import PacketTap, header_of, stamp_of
from tracklane.pipeline.video.timeline import Timeline
from tracklane.pipeline.video.undecoded import PacketTimer

_CHUNK_SECONDS = 0.5
"""How much video shares a trip to Redis."""
_STILL_CHUNK_SECONDS = 2.0
"""The same in a still scene, which has few events to wait for it."""


class _ChunkWriter:
    """Writes parts of segments to one of a camera's buffers. A write that fails never stops the camera."""

    def __init__(self, client: RedisClient, camera: Camera, source: Source) -> None:
        self._buffer = BufferWriter(client, camera, source)
        self._first_id = secrets.randbits(62)

    def write(self, number: int, part: Segment, complete: float, frames: list[FrameMark]) -> None:
        start = min(each.pts for each in part.packets)
        keyframe = next((each.pts for each in part.packets if each.is_keyframe), None)
        info = ChunkInfo(self._first_id + number, part.header, start, complete, keyframe, frames)
        try:
            self._buffer.append(info, part.packets)
        except REDIS_ERRORS:
            self._first_id = secrets.randbits(62)  # What follows a loss is another segment.


class TappedSender:
    """Sends the packets of the stream that is tracked, with the number of each frame that is published."""

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        self.tap = PacketTap()
        self._writer = _ChunkWriter(client, camera, "source")
        self._frames: list[FrameMark] = []
        self._pts_offset: float | None = None
        self._sent_pts = -math.inf

    def note(self, frame: FrameMeta, pts_offset: float, is_still: bool) -> None:
        """Takes a frame that is published, whose `pts` is that of the stream plus `pts_offset`."""
        self._frames.append(FrameMark(frame.number, frame.time, frame.pts))
        self._pts_offset = pts_offset
        if frame.pts - self._sent_pts >= (_STILL_CHUNK_SECONDS if is_still else _CHUNK_SECONDS):
            self._sent_pts = frame.pts
            self.send()

    def send(self) -> None:
        if (offset := self._pts_offset) is None:
            return
        for number, part in self.tap.take():
            for packet in part.packets:
                packet.pts += offset
            frames, self._frames = self._frames, []
            complete = min(self.tap.complete + offset, max(each.pts for each in part.packets))
            self._writer.write(number, part, complete, frames)


class MainStreamSender:
    """Sends the packets of a camera's `main_source`, without decoding any.

    The two streams have unrelated timestamps, so its frames are found by their times of arrival.
    """

    def __init__(self, client: RedisClient, camera: Camera) -> None:
        self._writer = _ChunkWriter(client, camera, "main")
        self._connection: Connection | None = None
        self._number = 0
        self._timer = PacketTimer(self._advance)
        self._timeline = Timeline()
        self._part: Segment | None = None
        self._arrivals: deque[float] = deque()
        self._frames: list[FrameMark] = []
        self._last_arrival = 0.0

    def receive(self, received: ReceivedPacket) -> None:
        connection, packet = received.connection, received.packet
        if connection is not self._connection or received.lost_before:
            self.end_segment()
            if not packet.is_keyframe:
                return
            self._connection = connection
            self._part = Segment(header_of(connection.stream), [])
            self._timeline = Timeline(received.time)
            connection.restart_timeline(self._timeline)
        if packet.size:
            self._arrivals.append(received.time)
            self._send(self._timer.add(packet, None if connection.unstamped else stamp_of(packet)))

    def _advance(self, stamp: float | None) -> float:
        """Returns the next frame's `pts`, and marks it with the next packet's time of arrival."""
        arrived, last = self._arrivals.popleft(), self._last_arrival
        self._last_arrival = arrived
        is_unstamped = self._connection and self._connection.unstamped
        pts = self._timeline.advance(stamp, arrived - last if is_unstamped else None)
        self._frames.append(FrameMark(-1, arrived, pts))
        return pts

    def _send(self, packets: list[TimedPacket], is_last: bool = False) -> None:
        if not self._part:
            return
        part = self._part
        part.packets.extend(packets)
        if part.packets and (is_last or part.packets[-1].pts - part.packets[0].pts >= _CHUNK_SECONDS):
            sent = {each.pts for each in part.packets}
            frames = [each for each in self._frames if each.pts in sent]
            self._frames = [each for each in self._frames if each.pts not in sent]
            self._writer.write(self._number, part, max(sent), frames)
            self._part = Segment(part.header, [])

    def end_segment(self) -> None:
        self._send(self._timer.drain(), is_last=True)
        self._connection = self._part = None
        self._number += 1
