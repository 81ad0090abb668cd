"""Decodes a live source with bounded delay."""

import time
import zlib
from collections.abc import Callable, Iterator

import av

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.video.connection import Arrival, Connection
from tracklane.pipeline.video.damage import DamageWatch
from tracklane.pipeline.video.frames import Frame, SoftwareDecoder, frame_rate
from tracklane.pipeline.video.nvdec import Nvdec, open_decoder
from tracklane.pipeline.video.receiver import Receiver
from tracklane.pipeline.video.shortcuts import LiveDecoder
from tracklane.pipeline.video.timeline import Timeline

MAX_DELAY_SECONDS = 2.0
"""Packets that waited longer than this for the decoder are dropped, up to the next keyframe."""
UNDECODABLE_SECONDS = 2.0
"""After so long with nothing but errors we connect again, since the camera may name another codec now."""
_MIN_UNDECODABLE = 5
KEYFRAME_SECONDS = 30.0
_FINGERPRINT_BYTES = 512


class LiveStream:
    """Yields frames until its receiver is stopped, and an error each time that the source fails."""

    def __init__(
        self,
        receiver: Receiver,
        nvdec: Nvdec | None = None,
        model_input: Callable[[], InputSpec] | None = None,
    ) -> None:
        """With `model_input`, the frames need only be right once scaled to it."""
        self.frames = 0
        """That the source sent, decoded or not."""
        self.dropped = 0
        self._receiver, self._nvdec, self._model_input = receiver, nvdec, model_input
        self._timeline = Timeline()
        self._connection: Connection | None = None
        self._watch: DamageWatch | None = None
        self._synchronised = False
        self._first = True
        self._last_frame_time = self._hopeful_since = 0.0
        self._harmless_errors = 0

    def __iter__(self) -> Iterator[Frame | UserError]:
        for item in self._receiver:
            if isinstance(item, UserError):
                self._connection = self._watch = None
                yield item
            else:
                yield from self._decode(item)

    def _decode(self, arrival: Arrival) -> Iterator[Frame]:
        connection, packet, arrived, lost = arrival
        if connection is not self._connection:
            self._connection, self._watch, self._synchronised = connection, None, False
            self._timeline.restart(frame_rate(connection.stream), may_jump=True)
            self._hopeful_since = arrived
        self.frames += 1 + lost
        self.dropped += lost
        if not (watch := self._synchronise(arrival)):
            return
        errors = watch.damaged_packets
        decoded = watch.decode(packet)
        self.dropped += not decoded and watch.damaged_packets > errors
        if decoded:
            self._hopeful_since, self._harmless_errors = arrived, watch.damaged_packets
        else:
            failing = watch.damaged_packets - self._harmless_errors >= _MIN_UNDECODABLE
            if arrived - self._hopeful_since > (UNDECODABLE_SECONDS if failing else KEYFRAME_SECONDS):
                self._receiver.hang_up(connection, "its pictures cannot be decoded")
        # A connection may put headers of its own in front of a picture.
        fingerprint = zlib.crc32(memoryview(packet)[-_FINGERPRINT_BYTES:]) if packet.size else 0
        for each in decoded:
            if connection.after is not None and each.stamp is not None and each.stamp <= connection.after:
                continue
            elapsed = None if connection.paced else arrived - self._last_frame_time
            stamp = (each.stamp or 0.0) if self._first else each.stamp  # RTSP omits its first, which is 0.
            pts = self._timeline.advance(None if connection.unstamped else stamp, elapsed)
            place = (connection.file, each.stamp) if connection.file and each.stamp is not None else None
            first, self._first, self._last_frame_time = self._first, False, arrived
            yield Frame(each, pts, first, watch.decoder.codec.has_b_frames, arrived, place, fingerprint)

    def _synchronise(self, arrival: Arrival) -> DamageWatch | None:
        """None before the first keyframe and after a loss, where a decoder can only invent its pictures."""
        connection, packet, arrived, lost = arrival
        late = time.time() - arrived > MAX_DELAY_SECONDS
        if self._synchronised and not (lost or late):
            return self._watch
        self._synchronised = packet.is_keyframe and not late
        if not self._synchronised:
            self.dropped += bool(self._watch and packet.size)
            if packet.is_keyframe:
                self._hopeful_since = arrived
            elif arrived - self._hopeful_since > KEYFRAME_SECONDS:
                self._receiver.hang_up(connection, f"it sent no keyframe within {KEYFRAME_SECONDS:g} s")
            return None
        if self._watch:
            self._watch.reset()
        else:
            self._watch = DamageWatch(connection.stream, self._open_decoder(connection.stream))
        self._first, self._hopeful_since, self._harmless_errors = True, arrived, self._watch.damaged_packets
        return self._watch

    def _open_decoder(self, stream: av.VideoStream) -> SoftwareDecoder:
        if self._model_input and not self._nvdec and stream.codec_context.name == "h264":
            return LiveDecoder(stream, self._model_input)
        return open_decoder(stream, self._nvdec, live=True)
