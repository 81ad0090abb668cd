"""Splits H.264 and HEVC packets into NAL units, and tells from their headers what kind of frame each is."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from tracklane.pipeline.video.frames import VideoPacket

_HEADER_BYTES = 4096
"""How much of each packet is searched for its first slice."""
_LENGTH_SIZE_OFFSET = {"h264": 4, "hevc": 21}
"""Where the extradata of MP4 and Matroska states the size of the length before each unit."""
_START_CODE = re.compile(b"\0\0\1")


# Types of NAL unit (ITU-T H.264 and H.265, table 7-1).
_H264_SLICE, _H264_IDR_SLICE = 1, 5
_HEVC_NON_REFERENCE_SLICES, _HEVC_REFERENCE_SLICES = {0, 2, 4}, {1, 3, 5}
_HEVC_RANDOM_ACCESS_SLICES = range(16, 22)
_PARAMETER_SETS = {"h264": {7, 8}, "hevc": {32, 33, 34}}
_DISPENSABLE = {"h264": {6, 9}, "hevc": {35, 39}}
"""Supplemental information and delimiters, which concern only their own frame."""
_HEVC_VPS = re.compile(rb"\x40\x01.(.)\xff\xff", re.DOTALL)
"""The start of a video parameter set. Its group holds the highest temporal layer."""


class FrameKind(Enum):
    """What a packet means to the packets after it."""

    RANDOM_ACCESS = auto()
    """No frame that is shown after it refers to a frame before it."""
    REFERENCE = auto()
    NON_REFERENCE = auto()
    OTHER = auto()
    """It is empty or broken, brings parameter sets that later frames may need, or is of a rare kind."""


class NalSplitter:
    """Splits the packets of one stream, whose extradata says how they are laid out."""

    def __init__(self, codec_name: str, extradata: bytes) -> None:
        offset = _LENGTH_SIZE_OFFSET[codec_name]
        has_lengths = len(extradata) > offset and extradata[0] == 1
        self.length_bytes = (extradata[offset] & 3) + 1 if has_lengths else 0
        """The size of the length before each unit, as in MP4. 0 if start codes separate the units."""

    def first_units(self, packet: VideoPacket) -> Iterator[bytes]:
        """Yields `units` of the start of a packet, which is usually enough to reach its first slice."""
        return self.units(bytes(memoryview(packet)[:_HEADER_BYTES]))

    def units(self, data: bytes) -> Iterator[bytes]:
        """Yields the data from the start of each unit onwards."""
        if not self.length_bytes:
            yield from (data[code.end() :] for code in _START_CODE.finditer(data))
            return
        while data:
            length = int.from_bytes(data[: self.length_bytes])
            data = data[self.length_bytes :]
            yield data
            data = data[length:]


class FrameKindReader:
    """Reads the `FrameKind` of one stream's packets."""

    def __init__(self, codec_name: str, extradata: bytes) -> None:
        self._codec_name = codec_name
        self._splitter = NalSplitter(codec_name, extradata)
        vps = _HEVC_VPS.search(extradata)
        self._top_layer = vps[1][0] >> 1 & 7 if vps else None

    def read(self, packet: VideoPacket) -> FrameKind:
        if not packet.size or packet.is_corrupt:
            return FrameKind.OTHER
        name, has_parameters = self._codec_name, False
        for unit in self._splitter.first_units(packet):
            if len(unit) < 2:
                break
            unit_type = _unit_type(name, unit)
            if unit_type in _PARAMETER_SETS[name]:
                has_parameters = True
            elif unit_type not in _DISPENSABLE[name]:
                kind = _h264_kind(unit) if name == "h264" else self._hevc_kind(unit)
                return FrameKind.OTHER if has_parameters and kind is not FrameKind.RANDOM_ACCESS else kind
        return FrameKind.OTHER

    def _hevc_kind(self, unit: bytes) -> FrameKind:
        unit_type, layer = unit[0] >> 1, unit[1] - 1
        if unit_type in _HEVC_NON_REFERENCE_SLICES:  # Higher temporal layers may still refer to it.
            return FrameKind.NON_REFERENCE if layer == self._top_layer else FrameKind.REFERENCE
        if unit_type in _HEVC_REFERENCE_SLICES:
            return FrameKind.REFERENCE
        return FrameKind.RANDOM_ACCESS if unit_type in _HEVC_RANDOM_ACCESS_SLICES else FrameKind.OTHER


def states_all_parameters(codec_name: str, extradata: bytes, data: bytes) -> bool:
    """Whether a packet has start codes, and brings every kind of parameter set itself."""
    splitter = NalSplitter(codec_name, extradata)
    types = {_unit_type(codec_name, unit) for unit in splitter.units(data[:_HEADER_BYTES]) if unit}
    return not splitter.length_bytes and _PARAMETER_SETS[codec_name] <= types


def _unit_type(codec_name: str, unit: bytes) -> int:
    return unit[0] & 31 if codec_name == "h264" else unit[0] >> 1


def _h264_kind(unit: bytes) -> FrameKind:
    unit_type, is_reference = unit[0] & 31, unit[0] >> 5
    if unit_type == _H264_SLICE:
        return FrameKind.REFERENCE if is_reference else FrameKind.NON_REFERENCE
    return FrameKind.RANDOM_ACCESS if unit_type == _H264_IDR_SLICE else FrameKind.OTHER
