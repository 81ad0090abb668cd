"""Keeps a stream's packets since its last keyframe, so that their decoding can be put off or done again."""

from collections import deque
from dataclasses import dataclass

import av

from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.frames import DecodedPicture, VideoPacket, seconds_of
from tracklane.pipeline.video.still.scene import PacketFacts

MAX_IN_FLIGHT = 64
"""More packets than any codec takes before it gives the first one's picture."""
_MAX_REORDER = 16
"""The most packets that can come before one and be shown after it."""


@dataclass(eq=False, slots=True)
class KeptPacket:
    """A packet, and how far its picture has got."""

    packet: VideoPacket
    number: int
    """Its place in the stream, which is the order of decoding."""
    facts: PacketFacts | None
    """None for a packet that is empty or broken, or whose timestamp is missing or out of line."""
    order: tuple[int, float]
    """Sorts packets in the order of their pictures, also across a jump of the timestamps."""
    alarm: bool | None = None
    """Whether it may hold a change. None until that has been judged."""
    seen: bool = False
    """Whether its own picture has been examined."""
    shown: bool = False
    """Whether a picture has been passed on for it, which may have been an earlier one."""


class Backlog:
    """A decoder with a queue of packets in front, which it decodes only when a picture is asked for."""

    def __init__(self, stream: av.VideoStream, decoder: ResilientDecoder) -> None:
        self._time_base = stream.time_base
        self._decoder = decoder
        self._fed: list[KeptPacket] = []
        self._unfed: deque[KeptPacket] = deque()
        self._in_flight: dict[float | None, KeptPacket] = {}
        self._ready: deque[DecodedPicture] = deque()
        self._recent_stamps: deque[float] = deque(maxlen=_MAX_REORDER + 1)
        self._added = self._breaks = 0

    def add(self, packet: VideoPacket) -> KeptPacket:
        """Queues the stream's next packet."""
        stamp, recent = seconds_of(packet.pts, self._time_base), self._recent_stamps
        size, facts = packet.size, None
        if stamp is not None and size and not packet.is_corrupt and stamp not in recent:
            overtaken = sum([earlier > stamp for earlier in recent])
            if overtaken <= _MAX_REORDER:
                facts = PacketFacts(size, overtaken, stamp)
        if facts:
            recent.append(facts.stamp)
            kept = KeptPacket(packet, self._added, facts, (self._breaks, facts.stamp))
        else:
            recent.clear()
            kept = KeptPacket(packet, self._added, None, (self._breaks + 1, 0.0))
            self._breaks += 2
        self._added += 1
        self._unfed.append(kept)
        return kept

    def next_picture(self) -> tuple[DecodedPicture, KeptPacket | None] | None:
        """Decodes up to the next picture. Returns it and its packet, if known, or None if it needs more."""
        while not self._ready:
            if not self._unfed:
                return None
            kept = self._unfed.popleft()
            self._fed.append(kept)
            if kept.facts:
                self._in_flight[kept.facts.stamp] = kept
            if len(self._in_flight) > MAX_IN_FLIGHT:  # Its packet gave no picture.
                del self._in_flight[next(iter(self._in_flight))]
            self._ready.extend(self._decoder.decode(kept.packet))
        picture = self._ready.popleft()
        return picture, self._in_flight.pop(picture.stamp, None)

    def forget_before(self, keyframe: KeptPacket) -> None:
        """Lets go of the packets before a keyframe that has been decoded."""
        self._fed = [kept for kept in self._fed if kept.number >= keyframe.number]

    def forget_decoded(self) -> None:
        """Lets go of the packets whose pictures have come."""
        del self._fed[:-MAX_IN_FLIGHT]

    def jump_to(self, keyframe: KeptPacket) -> list[KeptPacket]:
        """Makes a keyframe the next packet to be decoded. Returns the packets before it."""
        packets = [*self._fed, *self._unfed]
        index = packets.index(keyframe)
        self.restart(packets[index:])
        return packets[:index]

    def jump_back(self, earlier: list[KeptPacket]) -> None:
        """Undoes `jump_to`, which returned `earlier`. Decoding starts again at the first of them."""
        self.restart([*earlier, *self._fed, *self._unfed])

    def restart(self, packets: list[KeptPacket]) -> None:
        """Resets the decoder, and queues only `packets`."""
        self._decoder.reset()
        self._fed, self._unfed = [], deque(packets)
        self._in_flight.clear()
        self._ready.clear()
