"""When decoding can do less than the standard asks, without the detector noticing.

Deblocking is a fifth of H.264's decoding time, and smooths edges too fine for a much smaller picture. Without
it an error grows until the next keyframe, and faster at low bit rates. So it is skipped only where keyframes
are frequent and there are enough bits.
"""

import contextlib
from collections.abc import Callable

import av
from av.video.frame import PictureType

from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.frames import Decoded, SoftwareDecoder, codec_options

NO_DEBLOCKING = {"skip_loop_filter": "all"}
_MIN_SHRINKING = 4
_MIN_BITS_PER_PIXEL = 0.05
_LONGEST_GROUP = 64


def can_skip_deblocking(stream: av.VideoStream, model_input: InputSpec) -> bool:
    """For a file, whose index must vouch for all of it."""
    if len(stream.index_entries) != stream.frames:
        return False
    group = longest = size = 0
    for entry in stream.index_entries:
        group = 1 if entry.is_keyframe else group + 1
        longest, size = max(longest, group), size + entry.size
    return longest > 0 and _is_safe(stream.codec_context, model_input, longest, size / stream.frames)


class LiveDecoder(SoftwareDecoder):
    """Decides at each keyframe, by the last group's bits and the longest group so far."""

    def __init__(self, stream: av.VideoStream, model_input: Callable[[], InputSpec]) -> None:
        super().__init__(stream)
        self._model_input = model_input
        self._skipping: bool | None = None
        self._frames = self._bytes = self._longest = 0

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[Decoded]:
        decoded = super().decode(packet)
        if packet is None:
            return decoded
        if packet.is_keyframe and self._could_start_with(decoded):
            self._longest = max(self._longest, self._frames)
            safe = _is_safe(
                self.codec, self._model_input(), self._longest, self._bytes / max(self._frames, 1)
            )
            self._frames = self._bytes = 0
            # The stream's own codec is never freed, so it is left at once, before it has gathered buffers.
            if safe != self._skipping:
                self._skipping = safe
                self._switch(packet, NO_DEBLOCKING if safe else {})
        self._frames, self._bytes = self._frames + 1, self._bytes + packet.size
        return decoded

    def _could_start_with(self, decoded: list[Decoded]) -> bool:
        """A new codec would lose frames in a rolling refresh or among B-frames, and a rotation tag too."""
        whole = [each.image.pict_type == PictureType.I and not each.quarter_turns for each in decoded]
        return whole == [True] and not self.codec.has_b_frames

    def _switch(self, keyframe: "av.Packet[av.VideoStream]", options: dict[str, str]) -> None:
        """An open codec takes no new options. The old one stays unless the new one decodes the keyframe."""
        codec = av.CodecContext.create(self.codec.name, "r")
        assert isinstance(codec, av.VideoCodecContext)
        codec.extradata, codec.thread_count = self.codec.extradata, 1
        codec.options = codec_options(codec.name) | options
        with contextlib.suppress(av.FFmpegError):
            if codec.decode(keyframe):
                self.codec = codec


def _is_safe(codec: av.VideoCodecContext, model_input: InputSpec, group: int, frame_bytes: float) -> bool:
    picture = Size(codec.height, codec.width)
    return (
        codec.name == "h264"
        and all(picture)
        and picture.width >= _MIN_SHRINKING * model_input.place(picture).content.width
        and group <= _LONGEST_GROUP
        and 8 * frame_bytes >= _MIN_BITS_PER_PIXEL * picture.height * picture.width
    )
