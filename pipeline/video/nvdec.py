"""Decodes video on an NVIDIA GPU, and scales it there so that only small pictures reach the host."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Callable
from typing import NamedTuple

import av
from av.bitstream import BitStreamFilterContext
from av.codec.hwaccel import HWAccel

from tracklane.engines import gpus
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.frames import DecodedPicture, SoftwareDecoder, VideoPacket
from tracklane.pipeline.video.nvdec_load import balancer_for

log = logging.getLogger(__name__)

_SEQUENCE_HEADER = {"h264": 7, "hevc": 33}
"""The codecs that go to the GPU, each with the type of the NAL unit that states a stream's size."""
_MAX_PACKETS_WITHOUT_A_FRAME = 40


def is_present() -> bool:
    """Returns whether this machine has an NVIDIA GPU and the driver's video library."""
    try:
        ctypes.CDLL("libnvcuvid.so.1")  # A container has it only with the driver capability `video`.
    except OSError:
        return False
    return bool(gpus.gpu_names())


def is_wanted(choice: str) -> bool:
    """Returns whether to use NVDEC, given --decoder. Raises `UserError` if it is demanded but absent."""
    if choice == "nvdec" and not is_present():
        raise UserError("NVDEC needs an NVIDIA GPU and its driver's libnvcuvid. See `tracklane doctor`.")
    return choice != "software" and is_present()


class Nvdec(NamedTuple):
    """The settings for decoding on a GPU."""

    device: int
    """The GPU's index."""
    model_input: Callable[[], InputSpec]
    """Returns the detector's current input, which decides how far frames are scaled down."""


def open_decoder(
    stream: av.VideoStream, nvdec: Nvdec | None, live: bool = False, aspect: float | None = None
) -> SoftwareDecoder:
    """Returns a GPU decoder if `nvdec` is given and can take the stream's codec, else a software one.

    Only a `live` stream moves to the CPU while the GPU's decoder is saturated. A recording must give the same
    pictures on every run. `aspect` is the camera's setting, which decides the shape that the GPU scales to.
    """
    if nvdec and stream.codec_context.name in _SEQUENCE_HEADER:
        return BalancedNvdecDecoder(stream, nvdec, aspect) if live else NvdecDecoder(stream, nvdec, aspect)
    return SoftwareDecoder(stream)


def open_codec(stream: av.VideoStream, size: Size, device: int) -> av.VideoCodecContext:
    """Creates FFmpeg's cuvid decoder for a stream, which scales each picture to `size`."""

    def create(primary: str) -> av.CodecContext:
        gpu = HWAccel("cuda", str(device), allow_software_fallback=False, options={"primary_ctx": primary})
        return av.CodecContext.create(f"{stream.codec_context.name}_cuvid", "r", gpu)

    # All cameras share the primary context. With one each, they would cost far more memory and take turns.
    try:
        codec = create(primary="1")
    except av.FFmpegError:  # FFmpeg refuses one that torch or TensorRT has started in this process.
        codec = create(primary="0")
    assert isinstance(codec, av.VideoCodecContext)
    codec.extradata = stream.codec_context.extradata
    codec.options = {"resize": f"{size.width}x{size.height}", "flags": "+low_delay"}
    return codec


class NvdecDecoder(SoftwareDecoder):
    """Decodes a stream on the GPU, and falls back to the CPU for good if the GPU refuses it.

    The GPU's frames say nothing of the source's size, rotation or aspect. So whenever a keyframe brings a new
    sequence header, that one frame is also decoded in software.
    """

    def __init__(self, stream: av.VideoStream, nvdec: Nvdec, aspect: float | None = None) -> None:
        super().__init__(stream)
        self._nvdec = nvdec
        self._aspect = aspect
        unit = _SEQUENCE_HEADER[stream.codec_context.name]
        self._header_filter = f"filter_units=pass_types={unit}"
        self._headers: BitStreamFilterContext | None = None
        self._header: bytes | None = None
        self._gpu_codec: av.VideoCodecContext | None = None
        self._stored = self._display = Size(0, 0)
        self._quarter_turns = 0
        self._pixel_aspect = 1.0
        self._refused = False
        self._has_timestamps = False
        self._replay: list[VideoPacket | None] | None = None
        """The packets that a new GPU codec has taken, kept for the CPU until the GPU returns a frame.

        The GPU may refuse a stream a few packets late.
        """

    def decode(self, packet: VideoPacket | None) -> list[DecodedPicture]:
        frames: list[DecodedPicture] = []
        try:
            if packet is not None and packet.is_keyframe and self._uses_gpu():
                is_new = self._starts_sequence(packet)
                if is_new or not self._gpu_codec:
                    self._replay = []
                    frames = self._to_decoded(self._gpu_codec.decode(None)) if self._gpu_codec else []
                    if is_new:
                        self._probe(packet)
                    self._open_gpu_codec()
            return frames + (self._decode_on_gpu(packet) if self._gpu_codec else super().decode(packet))
        except av.FFmpegError as error:
            if self._replay is None:
                raise
            log.warning("The GPU cannot decode a stream (%s), so the CPU does.", error.strerror)
            packets = [*self._replay, packet]
            self._replay = self._gpu_codec = None
            self._refused = True
            return frames + [frame for each in packets for frame in SoftwareDecoder.decode(self, each)]

    def reset(self) -> None:
        # The header is kept. Probing after every loss would add to the overload that caused it.
        super().reset()
        self._gpu_codec = self._replay = None

    def _uses_gpu(self) -> bool:
        return not self._refused

    def _starts_sequence(self, packet: VideoPacket) -> bool:
        """Returns whether this keyframe is the first, or has another sequence header than the last."""
        try:
            self._headers = self._headers or BitStreamFilterContext(self._header_filter, self._stream)
            header = b"".join(map(bytes, self._headers.filter(av.Packet(bytes(packet)))))
        except av.FFmpegError:
            header = b""
        # In a file, the header is usually not in the stream but beside it.
        is_new = self._header is None or header not in (b"", self._header)
        self._header = header or self._header or b""
        return is_new

    def _probe(self, keyframe: VideoPacket) -> None:
        """Decodes a keyframe in software to learn its size and shape."""
        probed = [*super().decode(keyframe), *super().decode(None)]
        super().reset()
        if not probed:
            raise av.InvalidDataError(0, "its keyframe holds no picture")
        picture = probed[-1]
        self._stored, self._display = picture.stored, picture.display_size(self._aspect)
        self._quarter_turns, self._pixel_aspect = picture.quarter_turns, picture.pixel_aspect

    def _open_gpu_codec(self) -> None:
        content = self._nvdec.model_input().place(self._display).content.turned(self._quarter_turns)
        size = Size(min(content.height, self._stored.height), min(content.width, self._stored.width))
        self._gpu_codec = open_codec(self._stream, size, self._nvdec.device)

    def _decode_on_gpu(self, packet: VideoPacket | None) -> list[DecodedPicture]:
        assert self._gpu_codec is not None
        if packet is not None and packet.size:
            self._has_timestamps = packet.pts is not None
        images = self._gpu_codec.decode(packet)
        if images or self._replay is None:
            self._replay = None
        elif len(self._replay) < _MAX_PACKETS_WITHOUT_A_FRAME:
            self._replay.append(packet)
        else:
            raise av.InvalidDataError(0, "it returns no frames")
        return self._to_decoded(images)

    def _to_decoded(self, images: list[av.VideoFrame]) -> list[DecodedPicture]:
        # Where packets have no timestamps, the GPU invents its own.
        return [
            DecodedPicture(
                image,
                self._stored,
                self._quarter_turns,
                self._seconds(image.pts if self._has_timestamps else None),
                pixel_aspect=self._pixel_aspect,
            )
            for image in images
        ]


class BalancedNvdecDecoder(NvdecDecoder):
    """Decodes a live stream on the GPU, but on the CPU for as long as the GPU's decoder is saturated."""

    def __init__(self, stream: av.VideoStream, nvdec: Nvdec, aspect: float | None = None) -> None:
        super().__init__(stream, nvdec, aspect)
        self._balancer = balancer_for(nvdec.device)
        self._on_cpu = False
        if self._balancer.is_full():
            self._switch_device()

    def decode(self, packet: VideoPacket | None) -> list[DecodedPicture]:
        drained: list[DecodedPicture] = []
        can_move = packet is not None and packet.is_keyframe and not self._refused
        if can_move and self._balancer.should_move(on_gpu=not self._on_cpu):
            drained = super().decode(None)
            self.reset()
            self._switch_device()
        return drained + super().decode(packet)

    def _uses_gpu(self) -> bool:
        return super()._uses_gpu() and not self._on_cpu

    def _switch_device(self) -> None:
        self._on_cpu = not self._on_cpu
        if self._on_cpu:
            log.warning("The decoder of GPU %d is full, so the CPU decodes a camera.", self._nvdec.device)
        else:
            log.info("The decoder of GPU %d has room again, and takes a camera back.", self._nvdec.device)
