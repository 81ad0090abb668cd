"""Decodes through lost and corrupt packets, and marks the pictures that cannot be trusted."""

import contextlib
import io

import av
from av.video.frame import PictureType

from tracklane.pipeline.video.frame_gaps import FrameGapDetector
from tracklane.pipeline.video.frames import DecodedPicture, SoftwareDecoder, VideoPacket, create_codec
from tracklane.pipeline.video.pixels import pixels_of

_SUSPICIOUS_PACKETS = 3
"""This many packets in a row without a picture mean that the codec lacks a frame that they refer to."""
_MAX_DAMAGED_FRAMES = 300
"""How many frames count as damaged after a fault, if no keyframe comes first.

A stream without keyframes recovers gradually, by intra refresh.
"""
_NO_PICTURES = {"max_pixels": "1"}
"""Keeps FFmpeg from decoding while it probes a format."""


class ResilientDecoder:
    """Wraps a decoder so that bad data raises nothing, and marks pictures `damaged` up to a keyframe."""

    def __init__(self, stream: av.VideoStream, decoder: SoftwareDecoder) -> None:
        self._decoder = decoder
        self.damaged_packets = 0
        """How many packets were found to be lost or broken."""
        self._stream = stream
        self._packets_without_picture = 0
        self._started = False
        self._damaged_frames_left = 0
        """How many more frames are marked as damaged, unless a keyframe comes first."""
        self._keyframe_pts: int | None = None
        self._stale_keyframe_pts: int | None = None
        """The timestamp of a keyframe from before a loss, which may come out of the codec after it."""
        self._gaps = FrameGapDetector(decoder.codec.extradata)

    @property
    def has_b_frames(self) -> bool:
        return self._decoder.codec.has_b_frames

    def decode(self, packet: VideoPacket) -> list[DecodedPicture]:
        """Returns the pictures that a packet completes. An empty packet drains the codec."""
        if packet.is_keyframe:
            self._keyframe_pts = packet.pts
            if self._packets_without_picture and self._damaged_frames_left:
                self._follow_codec_change(packet)
        codec = self._decoder.codec
        if codec.name == "h264" and packet.size and self._gaps.follows_a_gap(packet, codec.has_b_frames):
            self._damaged_frames_left = _MAX_DAMAGED_FRAMES
            self._stale_keyframe_pts = None if packet.is_keyframe else self._keyframe_pts
            self.damaged_packets += 1
        try:
            decoded, faulty = self._decoder.decode(packet), packet.is_corrupt
        except av.FFmpegError:
            decoded, faulty = [], True
        if decoded:
            self._packets_without_picture = 0
        elif not self._decoder.held_back:
            self._packets_without_picture += 1
        if faulty or (self._started and self._packets_without_picture >= _SUSPICIOUS_PACKETS):
            self._damaged_frames_left = _MAX_DAMAGED_FRAMES
        for index, each in enumerate(decoded):
            self._started = True
            faulty = faulty or each.image.is_corrupt or _is_unfinished(each.image)
            if faulty:
                self._damaged_frames_left = _MAX_DAMAGED_FRAMES
            elif self._damaged_frames_left:
                self._damaged_frames_left = (
                    0 if self._ends_damage(each.image) else self._damaged_frames_left - 1
                )
            if self._damaged_frames_left:
                decoded[index] = each._replace(damaged=True)
        if faulty:
            self.damaged_packets += 1
        return decoded

    def reset(self) -> None:
        """Starts afresh after packets were skipped on purpose. The next packet must be a keyframe."""
        self._decoder.reset()
        self._gaps = FrameGapDetector(self._decoder.codec.extradata)
        self._started = False

    def _ends_damage(self, image: av.VideoFrame) -> bool:
        """Returns whether the picture is a keyframe from after the loss."""
        if image.pts is not None and image.pts in (self._stale_keyframe_pts, self._keyframe_pts):
            return image.pts != self._stale_keyframe_pts
        return image.pict_type == PictureType.I

    def _follow_codec_change(self, keyframe: VideoPacket) -> None:
        """Replaces the decoder if the keyframe's bytes show a change between H.264 and HEVC."""
        with (
            contextlib.suppress(av.FFmpegError),
            av.open(io.BytesIO(bytes(keyframe)), "r", options=_NO_PICTURES) as probed,
        ):
            name = probed.format.name
            if name in ("h264", "hevc") and name != self._decoder.codec.name:
                codec = create_codec(name)
                self._decoder = SoftwareDecoder(self._stream)
                self._decoder.codec = codec


def _is_unfinished(image: av.VideoFrame) -> bool:
    """Returns whether a keyframe's data ended early, leaving its last pixel at zero, which looks green.

    HEVC's decoder does not report that.
    """
    if not image.key_frame or not image.format.name.startswith("yuv"):
        return False
    return not any(pixels_of(image, plane)[-1, -1] for plane in range(3))
