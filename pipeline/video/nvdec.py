"""Decoding on an NVIDIA GPU. Frames are scaled there, so that only small pictures reach the host."""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import av
from av.bitstream import BitStreamFilterContext
from av.codec.hwaccel import HWAccel

from tracklane.engines import gpus
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Size
from tracklane.pipeline.video.frames import Decoded, SoftwareDecoder
from tracklane.pipeline.video.nvdec_load import balancer_for

if TYPE_CHECKING:
    Packet = av.Packet[av.VideoStream]

log = logging.getLogger(__name__)

_SEQUENCE_HEADER = {"h264": 7, "hevc": 33}
"""The codecs that go to the GPU, and the type of the unit that states a stream's size."""
_MAX_PACKETS_WITHOUT_A_FRAME = 40


def is_present() -> bool:
    try:
        ctypes.CDLL("libnvcuvid.so.1")  # A container has it only with the driver capability `video`.
    except OSError:
        return False
    return bool(gpus.gpu_names())


def is_wanted(choice: str) -> bool:
    """`choice` is that of --decoder."""
    if choice == "nvdec" and not is_present():
        raise UserError("NVDEC needs an NVIDIA GPU and its driver's libnvcuvid. See `tracklane doctor`.")
    return choice != "software" and is_present()


class Nvdec(NamedTuple):
    device: int
    model_input: Callable[[], InputSpec]


def open_decoder(stream: av.VideoStream, nvdec: Nvdec | None, live: bool = False) -> SoftwareDecoder:
    """Only a `live` stream leaves a full GPU. A recording must give the same pictures on every run."""
    if nvdec and stream.codec_context.name in _SEQUENCE_HEADER:
        return SpillingDecoder(stream, nvdec) if live else NvdecDecoder(stream, nvdec)
    return SoftwareDecoder(stream)


def open_codec(stream: av.VideoStream, size: Size, device: int) -> av.VideoCodecContext:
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
    """The GPU's frames say nothing of the source's size or rotation. So whenever a keyframe brings a new
    header, that one frame is also decoded in software. A stream that the GPU refuses stays in software."""

    def __init__(self, stream: av.VideoStream, nvdec: Nvdec) -> None:
        super().__init__(stream)
        self._nvdec = nvdec
        unit = _SEQUENCE_HEADER[stream.codec_context.name]
        self._header_filter = f"filter_units=pass_types={unit}"
        self._headers: BitStreamFilterContext | None = None
        self._header: bytes | None = None
        self._codec: av.VideoCodecContext | None = None
        self._source = Size(0, 0), 0
        self._refused = self._stamped = False
        self._unproven: list[Packet | None] | None = None
        """What the codec was given, until it returns a frame. It may refuse a stream a few packets late."""

    def decode(self, packet: Packet | None) -> list[Decoded]:
        frames: list[Decoded] = []
        try:
            if (
                packet is not None
                and packet.is_keyframe
                and self._uses_gpu()
                and self._starts_sequence(packet)
            ):
                self._unproven = []
                frames = self._wrap(self._codec.decode(None)) if self._codec else []
                self._open(packet)
            return frames + (self._on_gpu(packet) if self._codec else super().decode(packet))
        except av.FFmpegError as error:
            if self._unproven is None:
                raise
            log.warning("The GPU cannot decode a stream (%s), so the CPU does.", error.strerror)
            packets, self._unproven, self._codec, self._refused = [*self._unproven, packet], None, None, True
            return frames + [frame for each in packets for frame in SoftwareDecoder.decode(self, each)]

    def reset(self) -> None:
        super().reset()
        self._codec = self._header = self._unproven = None

    def _uses_gpu(self) -> bool:
        return not self._refused

    def _starts_sequence(self, packet: Packet) -> bool:
        try:
            self._headers = self._headers or BitStreamFilterContext(self._header_filter, self._stream)
            header = b"".join(map(bytes, self._headers.filter(av.Packet(bytes(packet)))))
        except av.FFmpegError:
            header = b""
        # In a file, the header is usually not in the stream but beside it.
        is_new = self._header is None or header not in (b"", self._header)
        self._header = header or self._header or b""
        return is_new

    def _open(self, packet: Packet) -> None:
        probed = [*super().decode(packet), *super().decode(None)]
        super().reset()
        if not probed:
            raise av.InvalidDataError(0, "its keyframe holds no picture")
        stored, turns = probed[-1].stored, probed[-1].quarter_turns
        content = self._nvdec.model_input().place(stored.turned(turns)).content.turned(turns)
        self._source = stored, turns
        self._codec = open_codec(self._stream, Size(*map(min, content, stored)), self._nvdec.device)

    def _on_gpu(self, packet: Packet | None) -> list[Decoded]:
        assert self._codec is not None
        if packet is not None and packet.size:
            self._stamped = packet.pts is not None
        images = self._codec.decode(packet)
        if images or self._unproven is None:
            self._unproven = None
        elif len(self._unproven) < _MAX_PACKETS_WITHOUT_A_FRAME:
            self._unproven.append(packet)
        else:
            raise av.InvalidDataError(0, "it returns no frames")
        return self._wrap(images)

    def _wrap(self, images: list[av.VideoFrame]) -> list[Decoded]:
        # Where packets have no timestamps, the GPU invents its own.
        return [
            Decoded(image, *self._source, self._seconds(image.pts if self._stamped else None))
            for image in images
        ]


class SpillingDecoder(NvdecDecoder):
    """Decodes a live stream on the GPU, but on the CPU for as long as the GPU's decoder is full."""

    def __init__(self, stream: av.VideoStream, nvdec: Nvdec) -> None:
        super().__init__(stream, nvdec)
        self._balancer = balancer_for(nvdec.device)
        self._spilled = False
        if self._balancer.is_full():
            self._change_sides()

    def decode(self, packet: Packet | None) -> list[Decoded]:
        held: list[Decoded] = []
        can_move = packet is not None and packet.is_keyframe and not self._refused
        if can_move and self._balancer.should_move(on_gpu=not self._spilled):
            held = super().decode(None)
            self.reset()
            self._change_sides()
        return held + super().decode(packet)

    def _uses_gpu(self) -> bool:
        return super()._uses_gpu() and not self._spilled

    def _change_sides(self) -> None:
        self._spilled = not self._spilled
        if self._spilled:
            log.warning("The decoder of GPU %d is full, so the CPU decodes a camera.", self._nvdec.device)
        else:
            log.info("The decoder of GPU %d has room again, and takes a camera back.", self._nvdec.device)
