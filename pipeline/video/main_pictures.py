"""Finds an object in a camera's `main_source`, decoding no more of that stream than it takes."""

import contextlib
import threading
from collections import deque
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.packets import StreamHeader
from tracklane.pipeline.video.connection import Connection, ReceivedPacket
from tracklane.pipeline.video.far.cutting import part_of
from tracklane.pipeline.video.frames import DecodedPicture, Frame, create_codec
from tracklane.pipeline.video.object_crops import Cut, crop_pixels
from tracklane.pipeline.video.packet_tap import header_of

_KEEP_SECONDS = 3.0
"""Packets are kept from the last keyframe that is this old."""
_MAX_PACKETS = 1500
_MAX_SKEW_SECONDS = 1.0
_MATCH_SIDE = 48
"""The longer side, in pixels, at which a crop is looked for."""
_MIN_CORRELATION = 0.6
_MAX_COLOUR_DIFFERENCE = 30
"""Correlation is blind to an object's overall colour, so that is compared too, in levels of any channel."""


class _Packet(NamedTuple):
    number: int
    time: float
    is_keyframe: bool
    data: bytes


class MainPictures:
    """Keeps the newest packets of a `main_source`. One thread may `receive` while another calls `enlarge`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._packets: deque[_Packet] = deque()
        """They follow each other without a loss, from a keyframe on."""
        self._count = 0
        self._connection: Connection | None = None
        self._header = StreamHeader("")
        self._codec: av.VideoCodecContext | None = None
        self._decoded = -1
        """The number of the last packet that the codec was given."""
        self._image: av.VideoFrame | None = None

    def receive(self, received: ReceivedPacket) -> None:
        connection, packet = received.connection, received.packet
        with self._lock:
            if connection is not self._connection or received.lost_before:
                self._packets.clear()
                self._connection, self._header = connection, header_of(connection.stream)
            if packet.size and (self._packets or packet.is_keyframe):
                self._count += 1
                self._packets.append(_Packet(self._count, received.time, packet.is_keyframe, bytes(packet)))
            if packet.is_keyframe:
                for _ in range(_keyframe_before(self._packets, received.time - _KEEP_SECONDS)):
                    self._packets.popleft()
            elif len(self._packets) > _MAX_PACKETS:
                self._packets.clear()

    def end_segment(self) -> None:
        with self._lock:
            self._packets.clear()

    def enlarge(self, cut: Cut) -> Pixels | None:
        """Returns the object of a crop as this stream shows it, or None if it is not found there.

        The two streams are not in step, and may not show quite the same view. So the crop is looked for
        around its box, in the frame that arrived at about its time.
        """
        if not (frame := self._frame_at(cut.time)):
            return None
        corners = np.array(cut.box).reshape(2, 2)
        sides = corners[1] - corners[0]
        start, end = np.clip([corners[0] - sides, corners[1] + sides], 0, 1)
        height, width, _ = cut.pixels.shape
        wanted = np.maximum(np.array([width, height]) * _MATCH_SIDE // max(width, height), 2)
        around = np.maximum((wanted * (end - start) / sides).round().astype(int), wanted)
        region = part_of(frame, (*start, *end)).scaled(
            VideoReformatter(), Size(*around[::-1].tolist()), "rgb24"
        )
        likeness = cv2.matchTemplate(
            region, scale(cut.pixels, Size(*wanted[::-1].tolist())), cv2.TM_CCOEFF_NORMED
        )
        _, best, _, place = cv2.minMaxLoc(likeness)
        if best < _MIN_CORRELATION:
            return None
        corner = start + np.array(place) / around * (end - start)
        part = part_of(frame, (*corner, *np.minimum(corner + sides, 1)))
        pixels = crop_pixels(part)
        if np.abs(np.subtract(cv2.mean(pixels), cv2.mean(cut.pixels))).max() > _MAX_COLOUR_DIFFERENCE:
            return None
        return scale(pixels, _with_shape_of(cut.pixels, Size(*pixels.shape[:2])))

    def _frame_at(self, time: float) -> Frame | None:
        """Decodes on to the last packet that arrived by a Unix time."""
        with self._lock:
            header, packets = self._header, [each for each in self._packets if each.time <= time]
        if not packets or time - packets[-1].time > _MAX_SKEW_SECONDS:
            return None
        packets = packets[_keyframe_before(packets, time) :]
        if not (self._codec and packets[0].number <= self._decoded <= packets[-1].number):
            self._codec = create_codec(header.codec, {"flags2": "-export_mvs"})
            self._codec.extradata = header.extradata or None
            self._decoded, self._image = -1, None
        for each in packets:
            if each.number > self._decoded:
                self._decoded = each.number
                with contextlib.suppress(av.FFmpegError):  # A damaged packet costs only its own frame.
                    self._image = next(reversed(self._codec.decode(av.Packet(each.data))), self._image)
        if not (image := self._image):
            return None
        picture = DecodedPicture(image, Size(image.height, image.width), round(image.rotation / 90) % 4, None)
        return Frame(picture, 0.0, first=False, reordered=False)


def _keyframe_before(packets: deque[_Packet] | list[_Packet], time: float) -> int:
    """Returns the index of the last keyframe that arrived by a Unix time, or 0."""
    return max(
        (index for index, each in enumerate(packets) if each.is_keyframe and each.time <= time), default=0
    )


def _with_shape_of(pixels: Pixels, size: Size) -> Size:
    """Returns a size as long as `size`, but in the shape of a crop, which has square pixels."""
    height, width, _ = pixels.shape
    factor = max(size) / max(height, width)
    return Size(max(1, round(height * factor)), max(1, round(width * factor)))
