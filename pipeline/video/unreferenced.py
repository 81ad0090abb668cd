"""Leaves out the decoding of a recording's frames that no decoded frame refers to.

Those are about half of the frames of a stream with B-frames, and in any other the last few before a keyframe.
The detector can wait for the next frame, and their motion is a share of that between the frames around them.
"""

import bisect
import functools
import math
from collections import deque

import av

from tracklane.pipeline.video.frames import DecodedPicture, SoftwareDecoder, VideoPacket
from tracklane.pipeline.video.nal import FrameKind, FrameKindReader

_MAX_GAP_SECONDS = 0.135
"""The longest time that skipping may leave between two decoded frames."""
_MIN_PIXELS = 1280 * 720
"""Smaller pictures cost little to decode, beside detecting them."""
_FORMATS_WITH_PTS = {"mov", "matroska", "mpegts", "flv"}
"""The formats that store when each packet is shown. For others, FFmpeg guesses."""
_PROGRESSIVE = (0, 1)
"""FFmpeg's field orders `unknown` and `progressive`. With the others a packet may be half of a frame."""
_MAX_REMEMBERED = 64
"""More frames than can be on their way through a codec."""


def open_thinning_decoder(stream: av.VideoStream) -> SoftwareDecoder:
    """Returns a decoder for a file's stream that skips unreferenced frames, if that is safe and pays."""
    codec = stream.codec_context
    if (
        codec.name in ("h264", "hevc")
        and codec.width * codec.height >= _MIN_PIXELS
        and codec.field_order in _PROGRESSIVE
        and stream.container.format.name.partition(",")[0] in _FORMATS_WITH_PTS
    ):
        return _BFrameSkipper(stream) if codec.has_b_frames else _TailSkipper(stream)
    return SoftwareDecoder(stream)


class _ThinningDecoder(SoftwareDecoder):
    """Gives every picture in order, but lets the next decoded one stand in for each that is skipped.

    Subclasses choose those by the packets since the last keyframe, so a resumed recording skips the same.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        super().__init__(stream)
        self._frame_kinds = FrameKindReader(self.codec.name, self.codec.extradata or b"")
        self._pixels_wanted = False
        self._forget()

    def reset(self) -> None:
        super().reset()
        self._forget()

    def _forget(self) -> None:
        self._skipped: dict[int, av.VideoFrame | None] = {}
        """The timestamps of the skipped frames that are still to be given, and their pixels if wanted."""
        self._given_pts = math.inf

    def _is_short(self, ticks: float) -> bool:
        """Returns whether two decoded frames may be this far apart."""
        return 0 < ticks * float(self._stream.time_base or 0) <= _MAX_GAP_SECONDS

    def _feed(self, packet: "VideoPacket | None", skip: bool = False) -> list[DecodedPicture]:
        """Decodes a packet, or with `skip` only notes its time. Returns the pictures that this completes."""
        if skip and packet is not None and packet.pts is not None:
            self._skipped[packet.pts] = None
            if len(self._skipped) > _MAX_REMEMBERED:  # No picture came after it.
                del self._skipped[next(iter(self._skipped))]
            self.held_back = True
            if not self._pixels_wanted:
                return []
        pictures = []
        for picture in super().decode(packet):
            if picture.image.pts in self._skipped:
                self._skipped[picture.image.pts] = picture.image
                self.held_back = True
            else:
                pictures += [*self._skipped_before(picture), picture]
        return pictures

    def _skipped_before(self, picture: DecodedPicture) -> list[DecodedPicture]:
        """Returns the skipped pictures between the last decoded one and this."""
        if (until := picture.image.pts) is None:
            return []
        since, self._given_pts = self._given_pts, until
        return [
            picture._replace(
                stamp=self._seconds(pts),
                ahead=self._seconds(until - pts) or 0.0,
                own_image=functools.partial(self._own_image, self._skipped.pop(pts)),
            )
            for pts in sorted(self._skipped)
            if since < pts < until
        ]

    def _own_image(self, image: av.VideoFrame | None) -> av.VideoFrame | None:
        """Returns a skipped picture's pixels, if they were decoded, and has those of later ones decoded."""
        self._pixels_wanted = True
        return image


class _BFrameSkipper(_ThinningDecoder):
    """Skips the non-reference frames that are shown between two frames that have been decoded."""

    def _forget(self) -> None:
        super()._forget()
        self._decoded_pts: list[int] = []
        """The sorted timestamps of the latest packets that were not skipped, from the last keyframe on."""

    def decode(self, packet: "VideoPacket | None") -> list[DecodedPicture]:
        self.held_back = False
        if packet is None or packet.pts is None or packet.is_discard:
            return self._feed(packet)
        pts, decoded = packet.pts, self._decoded_pts
        index = bisect.bisect_left(decoded, pts)
        if packet.is_keyframe:
            decoded[:] = [pts]
        elif index:  # A frame that is shown before its keyframe cannot be decoded if we resume there.
            is_between = index < len(decoded) and pts < decoded[index]
            is_close = is_between and self._is_short(decoded[index] - decoded[index - 1])
            if is_close and self._frame_kinds.read(packet) is FrameKind.NON_REFERENCE:
                return self._feed(packet, skip=True)
            decoded.insert(index, pts)
            del decoded[:-_MAX_REMEMBERED]
        return self._feed(packet)


class _TailSkipper(_ThinningDecoder):
    """Holds back the last few packets of a stream without B-frames, and skips them if a keyframe follows."""

    def _forget(self) -> None:
        super()._forget()
        self._held: deque[VideoPacket | None] = deque()
        self._ready: list[DecodedPicture] = []
        """The pictures that are still to be given, because the call that completed them raised an error."""
        self._newest_pts = self._fed_pts = -math.inf

    def decode(self, packet: "VideoPacket | None") -> list[DecodedPicture]:
        self.held_back = True
        kind = FrameKind.OTHER
        if packet is not None and packet.pts is not None and not packet.is_discard:
            if packet.pts > self._newest_pts:
                kind = self._frame_kinds.read(packet)
            self._newest_pts = packet.pts
        errors: list[av.FFmpegError] = []
        while self._held and (
            kind is FrameKind.OTHER or not self._is_short(self._newest_pts - self._fed_pts)
        ):
            self._pass_on(self._held.popleft(), errors)
        if kind in (FrameKind.OTHER, FrameKind.RANDOM_ACCESS):
            while self._held:
                self._pass_on(self._held.popleft(), errors, skip=True)
            self._pass_on(packet, errors)
        else:
            self._held.append(packet)
        # After the stream's end, no later call could give the pictures that are ready.
        if errors and packet is not None and packet.size:
            raise errors[0]
        pictures, self._ready = self._ready, []
        return pictures

    def _pass_on(
        self, packet: "VideoPacket | None", errors: list[av.FFmpegError], skip: bool = False
    ) -> None:
        """Feeds a packet. An error is only noted, since the packets after it must be fed too."""
        self._fed_pts = -math.inf if packet is None or packet.pts is None else packet.pts
        self.held_back = False
        try:
            self._ready += self._feed(packet, skip)
        except av.FFmpegError as error:
            errors.append(error)
