"""Decoding that goes on through whatever a stream holds, and says which pictures cannot be trusted."""

import contextlib
import io

import av
from av.video.frame import PictureType

from tracklane.pipeline.video.frame_gaps import FrameGaps
from tracklane.pipeline.video.frames import Decoded, SoftwareDecoder, codec_options, pixels_of

_SUSPICIOUSLY_BARREN = 3
"""Packets in a row without a picture. The codec lacks one that they refer to."""
_LONGEST_DAMAGE = 300
"""Frames. A stream without keyframes renews itself bit by bit."""
_NO_PICTURES = {"max_pixels": "1"}


class DamageWatch:
    def __init__(self, stream: av.VideoStream, decoder: SoftwareDecoder) -> None:
        self.decoder = decoder
        self.damaged_packets = 0
        self.barren = 0
        """Packets since the last picture."""
        self._stream = stream
        self._started = False
        self._distrusted = 0
        """For so many more frames, or up to the next keyframe."""
        self._keyframe_pts: int | None = None
        self._too_early: int | None = None
        """The timestamp of a keyframe from before a loss, which may come out of the codec after it."""
        self._gaps = FrameGaps(decoder.codec.extradata)

    def decode(self, packet: "av.Packet[av.VideoStream]") -> list[Decoded]:
        if packet.is_keyframe:
            self._keyframe_pts = packet.pts
            if self.barren and self._distrusted:
                self._follow_codec(packet)
        codec = self.decoder.codec
        if codec.name == "h264" and packet.size and self._gaps.follows_a_gap(packet, codec.has_b_frames):
            self._distrusted = _LONGEST_DAMAGE
            self._too_early = None if packet.is_keyframe else self._keyframe_pts
            self.damaged_packets += 1
        try:
            decoded, faulty = self.decoder.decode(packet), packet.is_corrupt
        except av.FFmpegError:
            decoded, faulty = [], True
        self.barren = 0 if decoded else self.barren + 1
        if faulty or (self._started and self.barren >= _SUSPICIOUSLY_BARREN):
            self._distrusted = _LONGEST_DAMAGE
        for index, each in enumerate(decoded):
            self._started = True
            if faulty := faulty or each.image.is_corrupt or _is_unfinished(each.image):
                self._distrusted = _LONGEST_DAMAGE
            elif self._distrusted:
                self._distrusted = 0 if self._renews(each.image) else self._distrusted - 1
            if self._distrusted:
                decoded[index] = each._replace(damaged=True)
        self.damaged_packets += faulty
        return decoded

    def reset(self) -> None:
        """The next packet is a keyframe after some that were left out."""
        self.decoder.reset()
        self._gaps, self._started = FrameGaps(self.decoder.codec.extradata), False

    def _renews(self, image: av.VideoFrame) -> bool:
        if image.pts is not None and image.pts in (self._too_early, self._keyframe_pts):
            return image.pts != self._too_early
        return image.pict_type == PictureType.I

    def _follow_codec(self, keyframe: "av.Packet[av.VideoStream]") -> None:
        """A keyframe's own bytes tell whether the stream has turned to another codec."""
        with (
            contextlib.suppress(av.FFmpegError),
            av.open(io.BytesIO(bytes(keyframe)), "r", options=_NO_PICTURES) as probed,
        ):
            if (name := probed.format.name) in ("h264", "hevc") and name != self.decoder.codec.name:
                codec = av.CodecContext.create(name, "r")
                assert isinstance(codec, av.VideoCodecContext)
                codec.options, codec.thread_count = codec_options(name), 1
                self.decoder = SoftwareDecoder(self._stream)
                self.decoder.codec = codec


def _is_unfinished(image: av.VideoFrame) -> bool:
    """HEVC's decoder does not say when a keyframe's data ends early. What it leaves at zero looks green."""
    if not image.key_frame or not image.format.name.startswith("yuv"):
        return False
    return not any(pixels_of(image, plane)[-1, -1] for plane in range(3))
