"""Skips the loop filters of H.264 and HEVC (deblocking, and HEVC's SAO) where the detector cannot tell.

They are a fifth of the decoding time, and smooth edges too fine for a much smaller picture. Without them an
error grows until the next keyframe, and faster at low bit rates. So they are skipped only where keyframes are
frequent and there are enough bits.
"""

import contextlib
from collections.abc import Callable

import av
from av.video.frame import PictureType

from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.frames import DecodedPicture, SoftwareDecoder, VideoPacket, create_codec

NO_DEBLOCKING = {"skip_loop_filter": "all"}
"""The codec option that turns the filter off."""
_MIN_DOWNSCALE = 4
"""How many times wider than the detector's input the picture must be."""
MIN_BITS_PER_PIXEL = {"h264": 0.05, "hevc": 0.03}
"""The codecs that have the filter, and the lowest bit rate at which each can do without it."""
_MAX_GOP_FRAMES = 64
"""The longest group of pictures (GOP, from one keyframe up to the next) for which deblocking is skipped."""


def can_skip_deblocking(stream: av.VideoStream, model_input: InputSpec) -> bool:
    """Returns whether a whole file can go without deblocking. Its index must list every frame."""
    if len(stream.index_entries) != stream.frames:
        return False
    gop = longest_gop = total_bytes = 0
    for entry in stream.index_entries:
        gop = 1 if entry.is_keyframe else gop + 1
        longest_gop = max(longest_gop, gop)
        total_bytes += entry.size
    if not longest_gop:
        return False
    return _is_safe(stream.codec_context, model_input, longest_gop, total_bytes / stream.frames)


class AdaptiveDeblockingDecoder(SoftwareDecoder):
    """Decodes a live stream, and turns deblocking off or on at its keyframes.

    It goes by the bit rate of the last group of pictures, and by the longest group so far.
    """

    def __init__(self, stream: av.VideoStream, model_input: Callable[[], InputSpec]) -> None:
        super().__init__(stream)
        self._model_input = model_input
        self._skipping: bool | None = None
        self._gop_frames = self._gop_bytes = self._longest_gop = 0

    def decode(self, packet: "VideoPacket | None") -> list[DecodedPicture]:
        decoded = super().decode(packet)
        if packet is None:
            return decoded
        if packet.is_keyframe and self._can_switch_at(decoded):
            self._longest_gop = max(self._longest_gop, self._gop_frames)
            frame_bytes = self._gop_bytes / max(self._gop_frames, 1)
            safe = _is_safe(self.codec, self._model_input(), self._longest_gop, frame_bytes)
            self._gop_frames = self._gop_bytes = 0
            # The stream's own codec is never freed, so it is left at once, before it has gathered buffers.
            if safe != self._skipping:
                self._skipping = safe
                self._switch(packet, NO_DEBLOCKING if safe else {})
        self._gop_frames += 1
        self._gop_bytes += packet.size
        return decoded

    def reset(self) -> None:
        """Also forgets the bit rate, so that the next group of pictures is deblocked."""
        super().reset()
        self._gop_frames = self._gop_bytes = 0

    def _can_switch_at(self, decoded: list[DecodedPicture]) -> bool:
        """Returns whether a new codec could take over at the keyframe that gave these pictures.

        A new codec would lose frames with periodic intra refresh or B-frames, and would lose a rotation tag.
        """
        if len(decoded) != 1 or self.codec.has_b_frames:
            return False
        return decoded[0].image.pict_type == PictureType.I and not decoded[0].quarter_turns

    def _switch(self, keyframe: VideoPacket, options: dict[str, str]) -> None:
        """Turns deblocking on or off by replacing the codec context with a new one that has `options`.

        An open context takes no new options. The new one is primed with `keyframe`, and if that gives no
        picture, the old one stays.
        """
        codec = create_codec(self.codec.name, options)
        codec.extradata = self.codec.extradata
        with contextlib.suppress(av.FFmpegError):
            if codec.decode(keyframe):
                self.codec = codec


def _is_safe(codec: av.VideoCodecContext, model_input: InputSpec, gop: int, frame_bytes: float) -> bool:
    """Returns whether to skip deblocking, given the longest GOP in frames and a frame's mean size."""
    picture = Size(codec.height, codec.width)
    return (
        codec.name in MIN_BITS_PER_PIXEL
        and all(picture)
        and picture.width >= _MIN_DOWNSCALE * model_input.place(picture).content.width
        and gop <= _MAX_GOP_FRAMES
        and 8 * frame_bytes >= MIN_BITS_PER_PIXEL[codec.name] * picture.height * picture.width
    )
