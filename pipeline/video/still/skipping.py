"""Decodes only the keyframes of a still scene, and catches up when a packet or a keyframe shows change."""

import bisect
import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import av
from av.video.frame import PictureType

from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.frames import DecodedPicture, VideoPacket
from tracklane.pipeline.video.still.backlog import MAX_IN_FLIGHT, Backlog, KeptPacket
from tracklane.pipeline.video.still.scene import StillScene

_MAX_GOP_PACKETS = 2000
"""No more of a group of pictures (GOP, from one keyframe up to the next) is kept."""
_MAX_GOP_BYTES = 16 * 10**6
_MAX_LIVE_GOP_PIXELS = 300 * 1920 * 1080
"""Catching up on more would delay a live camera by over half a second."""
_WORTHWHILE_SHARE = 0.25
"""A GOP counts as skipped if this much of it was."""
_IN_ORDER_SHOWN = attrgetter("order")


class Shown(NamedTuple):
    """A picture, and whether nothing has changed since the one before."""

    picture: DecodedPicture
    still: bool


class _Jump(NamedTuple):
    """A jump over undecoded packets, which stands only if the keyframe shows no change."""

    keyframe: KeptPacket
    earlier: list[KeptPacket]
    """The packets from the keyframe before."""
    damaged_packets: int


class SkippingDecoder:
    """Gives a picture for every packet, in order, but repeats the last one where decoding is not needed.

    While the scene is still and its packets can be relied on, the decoder *sleeps*: it only keeps the
    packets. An alarming packet wakes it, and it catches up. At a keyframe it jumps over those that it has
    kept, and goes back for them if the keyframe shows a change.

    A live camera's repeats are given at once. A recording's are held back until the next keyframe, so that
    whatever is caught up on is given as it really is. Every decision is made in the order of the pictures,
    and so does not depend on how many packets the codec's threads take ahead.
    """

    def __init__(
        self, stream: av.VideoStream, decoder: ResilientDecoder, scene: StillScene | None, live: bool
    ) -> None:
        """Without a `scene`, every packet is simply decoded."""
        self._decoder, self._scene, self._live = decoder, scene, live
        self._backlog = Backlog(stream, decoder)
        self._begin()

    @property
    def damaged_packets(self) -> int:
        return self._decoder.damaged_packets

    @property
    def has_b_frames(self) -> bool:
        return self._decoder.has_b_frames

    def decode(self, packet: VideoPacket) -> Iterator[Shown]:
        """Yields the pictures that a packet completes. An empty packet drains the codec."""
        if not (scene := self._scene):
            yield from (Shown(picture, False) for picture in self._decoder.decode(packet))
            return
        kept = self._backlog.add(packet)
        bisect.insort(self._waiting, kept, key=_IN_ORDER_SHOWN)
        while True:
            if self._repeated:
                yield from self._sleep(scene, self._repeated)
                if self._repeated:
                    return
            elif decoded := self._backlog.next_picture():
                yield from self._examine(scene, *decoded)
            elif self._jump and not packet.size:  # The keyframe gave no picture.
                self._jump_back(self._jump)
            else:
                self._limit_memory()
                return

    def reset(self) -> None:
        """Starts afresh after packets were lost. The next packet must be a keyframe."""
        self._backlog.restart([])
        self._begin()

    def _begin(self) -> None:
        if self._scene:
            self._scene.disturb()
        self._waiting: list[KeptPacket] = []
        """The packets whose turn has not come, in the order of their pictures."""
        self._repeated: DecodedPicture | None = None
        """The picture that stands in for the next ones. None while the decoder is awake."""
        self._lag = 0
        """How many later packets must have come before a packet's turn is sure, as B-frames come late."""
        self._held: list[tuple[KeptPacket, DecodedPicture]] = []
        self._jump: _Jump | None = None
        self._awake_until = self._gop_order = (-1, 0.0)
        self._gop_is_kept = False
        """Whether the decoder can go back to the last keyframe, which it must if it is to sleep."""
        self._gop_packets = self._gop_bytes = self._repeats = 0
        self._max_gop_packets = _MAX_GOP_PACKETS

    def _sleep(self, scene: StillScene, repeated: DecodedPicture) -> Iterator[Shown]:
        """Repeats a picture for the packets whose turn has come, until one of them wakes the decoder."""
        waiting = self._waiting
        # After a break in the timestamps, or the stream's end, nothing can come that is shown earlier.
        while waiting and (len(waiting) > self._lag or not all(each.facts for each in waiting)):
            kept = waiting[0]
            if kept.facts and kept.packet.is_keyframe:
                self._jump = _Jump(kept, self._backlog.jump_to(kept), self._decoder.damaged_packets)
                self._repeated = None
                return
            if self._judge(scene, kept) or not (kept.facts and self._gop_is_kept and scene.may_skip):
                self._wake(kept)
                return
            del waiting[0]
            self._repeats += 1
            picture = repeated._replace(stamp=kept.facts.stamp)
            if self._live:
                kept.shown = True
                yield Shown(picture, True)
            else:
                self._held.append((kept, picture))

    def _wake(self, cause: KeptPacket) -> None:
        self._repeated, self._awake_until = None, cause.order
        self._held, self._repeats = [], 0

    def _jump_back(self, jump: _Jump) -> None:
        self._backlog.jump_back(jump.earlier)
        self._decoder.damaged_packets = jump.damaged_packets  # They are about to be counted again.
        self._jump = None
        self._wake(jump.keyframe)

    def _examine(
        self, scene: StillScene, picture: DecodedPicture, kept: KeptPacket | None
    ) -> Iterator[Shown]:
        """Looks at a decoded picture, passes it on unless a repeat has gone in its place, and may sleep."""
        if jump := self._jump:
            if kept and kept.order < jump.keyframe.order:  # It is shown before the keyframe.
                return
            if kept is not jump.keyframe or not _is_self_contained(picture) or scene.differs(picture):
                self._jump_back(jump)
                return
            held, self._held, self._jump = self._held, [], None
            for each, repeat in held:
                each.shown = True
                yield Shown(repeat, True)
        if not kept:
            self._gop_is_kept = False
            scene.see(picture, alarm=None)
            yield Shown(picture, scene.is_still)
            return
        if kept.seen or (kept.shown and kept.order < self._gop_order):
            return
        kept.seen = True
        del self._waiting[: bisect.bisect_right(self._waiting, kept.order, key=_IN_ORDER_SHOWN)]
        if kept.packet.is_keyframe:
            self._begin_gop(scene, kept, picture)
        alarm = self._judge(scene, kept)
        scene.see(picture, None if kept.packet.is_keyframe else alarm)
        if not kept.shown:
            kept.shown = True
            yield Shown(picture, scene.is_still)
        if self._may_sleep(scene, kept, picture):
            self._repeated, self._lag = picture._replace(repeated=True), len(self._waiting)

    def _judge(self, scene: StillScene, kept: KeptPacket) -> bool:
        """Returns whether a packet may hold a change. The first call also counts it towards its GOP."""
        if kept.alarm is None:
            kept.alarm = not kept.facts or kept.packet.is_keyframe or scene.is_alarming(kept.facts)
            self._gop_packets += 1
            self._gop_bytes += kept.packet.size
            if self._gop_packets > self._max_gop_packets:
                scene.keyframes_suit = self._gop_is_kept = False
            self._gop_is_kept &= self._gop_bytes <= _MAX_GOP_BYTES
        return kept.alarm

    def _begin_gop(self, scene: StillScene, keyframe: KeptPacket, picture: DecodedPicture) -> None:
        self._backlog.forget_before(keyframe)
        self._waiting = [each for each in self._waiting if each.number > keyframe.number]
        self._gop_order = keyframe.order
        self._gop_is_kept = _is_self_contained(picture)
        if self._live:
            self._max_gop_packets = min(_MAX_GOP_PACKETS, _MAX_LIVE_GOP_PIXELS // math.prod(picture.stored))
            # After one GOP that was too long the next is likely to be, and catching up would only add delay.
            self._gop_is_kept &= self._gop_packets <= self._max_gop_packets
        scene.keyframes_suit = self._gop_is_kept and self._gop_packets != 1
        if self._repeats > _WORTHWHILE_SHARE * self._gop_packets:
            scene.note_skipped()
        self._gop_packets = self._gop_bytes = self._repeats = 0

    def _may_sleep(self, scene: StillScene, kept: KeptPacket, picture: DecodedPicture) -> bool:
        return (
            scene.is_still
            and self._gop_is_kept
            and kept.order >= self._awake_until
            and not (picture.skipped or picture.damaged)
            and scene.is_skippable
        )

    def _limit_memory(self) -> None:
        """Lets go of what cannot be needed again. The decoder is awake, and has been fed every packet."""
        if len(self._waiting) > MAX_IN_FLIGHT:  # Their pictures do not come.
            del self._waiting[:-MAX_IN_FLIGHT]
            if self._jump:
                self._jump_back(self._jump)
            else:
                self._gop_is_kept = False
        if not (self._gop_is_kept or self._jump):
            self._backlog.forget_decoded()


def _is_self_contained(keyframe: DecodedPicture) -> bool:
    """Returns whether decoding can start at a keyframe, which with a rolling refresh it cannot."""
    return keyframe.image.pict_type == PictureType.I and not keyframe.damaged
