"""Decodes a live source with bounded delay."""

import time
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import av

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.video.connection import Connection, ReceivedPacket
from tracklane.pipeline.video.damage import ResilientDecoder
from tracklane.pipeline.video.deblocking import MIN_BITS_PER_PIXEL, AdaptiveDeblockingDecoder
from tracklane.pipeline.video.frames import Frame, SoftwareDecoder
from tracklane.pipeline.video.nvdec import Nvdec, open_decoder
from tracklane.pipeline.video.receiver import Receiver
from tracklane.pipeline.video.still.scene import StillScene
from tracklane.pipeline.video.still.skipping import SkippingDecoder
from tracklane.pipeline.video.timeline import Timeline

if TYPE_CHECKING:
    from tracklane.pipeline.video.packet_tap import PacketTap

MAX_DELAY_SECONDS = 2.0
"""Packets that waited longer than this for the decoder are dropped, up to the next keyframe."""
UNDECODABLE_SECONDS = 2.0
"""After this long with nothing but errors we connect again, since the camera may have changed its codec."""
_MIN_UNDECODABLE_PACKETS = 5
"""How many errors there must be in that time."""
KEYFRAME_SECONDS = 30.0
"""After this long without a keyframe or a picture we connect again."""
_FINGERPRINT_BYTES = 512
"""How many of a packet's last bytes go into `Frame.fingerprint`. Its first may differ between connections."""


class LiveStream:
    """Yields a live source's frames until its receiver is stopped, and an error each time that it fails."""

    def __init__(
        self,
        receiver: Receiver,
        nvdec: Nvdec | None = None,
        model_input: Callable[[], InputSpec] | None = None,
        *,
        aspect: Callable[[], float | None] = lambda: None,
        clock: Callable[[], float] = time.time,
        scene: StillScene | None = None,
        tap: "PacketTap | None" = None,
    ) -> None:
        """Prepares to decode. Nothing is opened until the iteration begins.

        Args:
            receiver: The source's packets.
            nvdec: If given, a GPU decodes.
            model_input: If given, frames need only be right once scaled to it, which can be faster.
            aspect: Returns the camera's current `aspect` setting.
            clock: Returns the Unix seconds by which a packet's delay is judged.
            scene: If given, frames are marked `still`, and those that it allows are not decoded.
            tap: If given, it gets a copy of every packet that can be decoded.
        """
        self.frames = 0
        """How many frames the source has sent, whether they were decoded or not."""
        self.dropped = 0
        """How many frames were lost, late or undecodable. The caller may reset it."""
        self._receiver = receiver
        self._nvdec = nvdec
        self._model_input = model_input
        self._aspect = aspect
        self._clock = clock
        self._scene = scene
        self._tap = tap
        self._timeline = Timeline()
        self._connection: Connection | None = None
        self._decoder: SkippingDecoder | None = None
        self._synchronised = False
        """Whether the decoder has had every packet since a keyframe."""
        self._first = True
        """Whether the next frame follows a break."""
        self._first_was_unstamped = False
        self._last_frame_time = 0.0
        self._last_progress_time = 0.0
        """When the latest new connection, keyframe or decodable packet arrived, in Unix seconds."""
        self._errors_at_progress = 0
        """The decoder's count of damaged packets when it last started or gave a picture."""

    def __iter__(self) -> Iterator[Frame | UserError]:
        for item in self._receiver:
            if isinstance(item, UserError):
                self._connection = self._decoder = None
                if self._tap:
                    self._tap.restart(None)
                yield item
            else:
                yield from self._decode(item)

    def _decode(self, received: ReceivedPacket) -> Iterator[Frame]:
        """Yields the frames that a packet completes."""
        connection, packet, arrived = received.connection, received.packet, received.time
        if connection is not self._connection:
            self._connection = connection
            self._decoder = None
            self._synchronised = False
            self._last_progress_time = arrived
            connection.restart_timeline(self._timeline)
        self.frames += 1 + received.lost_before
        self.dropped += received.lost_before
        if not (decoder := self._synchronise(received)):
            return
        if self._tap:
            self._tap.add(packet)
        errors_before = decoder.damaged_packets
        decoded = list(decoder.decode(packet))
        if not decoded:
            if decoder.damaged_packets > errors_before:
                self.dropped += 1
            self._disconnect_if_undecodable(received, decoder)
            return
        self._last_progress_time = arrived
        self._errors_at_progress = decoder.damaged_packets
        fingerprint = zlib.crc32(memoryview(packet)[-_FINGERPRINT_BYTES:]) if packet.size else 0
        for each, still in decoded:
            if connection.after is not None and each.stamp is not None and each.stamp <= connection.after:
                continue
            pts = self._advance_timeline(connection, each.stamp, arrived)
            if self._tap:
                self._tap.show(each, pts, decoder.has_b_frames)
            file_position = (
                (connection.file, each.stamp) if connection.file and each.stamp is not None else None
            )
            first, self._first = self._first, False
            self._last_frame_time = arrived
            yield Frame(
                decoded=each,
                pts=pts,
                first=first,
                reordered=decoder.has_b_frames,
                arrived=arrived,
                file_position=file_position,
                fingerprint=fingerprint,
                stated_aspect=self._aspect(),
                still=still,
            )

    def _advance_timeline(self, connection: Connection, stamp: float | None, arrived: float) -> float:
        """Returns the next frame's `pts`, given its timestamp and its time of arrival."""
        # RTSP omits its first timestamp, and a keyframe's arrival is late. The frame rate gives that step.
        by_rate = self._first_was_unstamped and not self._first
        self._first_was_unstamped = self._first and stamp is None and not connection.unstamped
        elapsed = None if connection.paced or by_rate else arrived - self._last_frame_time
        return self._timeline.advance(None if connection.unstamped else stamp, elapsed)

    def _disconnect_if_undecodable(self, received: ReceivedPacket, decoder: SkippingDecoder) -> None:
        """Ends a connection whose packets have given no picture for too long."""
        if received.connection.is_stills:  # Starting again would never get past the broken pictures.
            return
        failing = decoder.damaged_packets - self._errors_at_progress >= _MIN_UNDECODABLE_PACKETS
        if received.time - self._last_progress_time > (UNDECODABLE_SECONDS if failing else KEYFRAME_SECONDS):
            self._receiver.disconnect(received.connection, "its pictures cannot be decoded")

    def _synchronise(self, received: ReceivedPacket) -> SkippingDecoder | None:
        """Returns the decoder for a packet, or None to drop the packet.

        Late packets are dropped. So is everything before the first keyframe, and from a loss up to the next
        keyframe, where a decoder could only invent its pictures.
        """
        connection, packet, arrived = received.connection, received.packet, received.time
        late = self._clock() - arrived > MAX_DELAY_SECONDS
        if self._synchronised and not received.lost_before and not late:
            return self._decoder
        self._synchronised = packet.is_keyframe and not late
        if not self._synchronised:
            if self._decoder and packet.size:
                self.dropped += 1
            if packet.is_keyframe:
                self._last_progress_time = arrived
            elif arrived - self._last_progress_time > KEYFRAME_SECONDS:
                self._receiver.disconnect(connection, f"it sent no keyframe within {KEYFRAME_SECONDS:g} s")
            return None
        if self._decoder:
            self._decoder.reset()
        else:
            decoder = ResilientDecoder(connection.stream, self._open_decoder(connection.stream))
            self._decoder = SkippingDecoder(connection.stream, decoder, self._scene, live=True)
        if self._tap:
            self._tap.restart(connection.stream)
        self._first = True
        self._last_progress_time = arrived
        self._errors_at_progress = self._decoder.damaged_packets
        return self._decoder

    def _open_decoder(self, stream: av.VideoStream) -> SoftwareDecoder:
        if self._model_input and not self._nvdec and stream.codec_context.name in MIN_BITS_PER_PIXEL:
            return AdaptiveDeblockingDecoder(stream, self._model_input)
        return open_decoder(stream, self._nvdec, live=True, aspect=self._aspect())
