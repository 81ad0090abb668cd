"""Notices that an H.264 stream has lost a whole frame.

FFmpeg reports nothing then, and predicts from an older picture. But reference frames are numbered in their
slice headers, by `frame_num` (ITU-T H.264, 7.3.2.1.1 and 7.4.3), so a loss shows as a skipped number.
"""

import contextlib
import math
from collections.abc import Iterable

from tracklane.pipeline.video.frames import VideoPacket
from tracklane.pipeline.video.nal import NalSplitter

# Types of NAL unit.
_SLICE = 1
_IDR_SLICE = 5
_SPS = 7

_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
"""The profiles whose sequence parameter set (SPS) has chroma format, bit depths and scaling lists."""
_AVCC_HEADER_BYTES = 8
"""Where the first SPS starts in the extradata of MP4 and Matroska."""


class _BitReader:
    """Reads the fields of a NAL unit's payload. Raises `ValueError` past its end."""

    def __init__(self, data: bytes) -> None:
        unescaped = data.replace(b"\0\0\3", b"\0\0")
        self._bits = f"{int.from_bytes(unescaped):0{8 * len(unescaped)}b}"
        self._position = 0

    def fixed(self, count: int) -> int:
        """Reads an unsigned number of `count` bits."""
        self._position += count
        return int(self._bits[self._position - count : self._position], 2)

    def golomb(self) -> int:
        """Reads an unsigned Exp-Golomb code."""
        zeros = self._bits.index("1", self._position) - self._position
        return self.fixed(2 * zeros + 1) - 1

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -(code // 2)


class FrameGapDetector:
    """Follows the frame numbers in one H.264 stream's packets."""

    def __init__(self, extradata: bytes | None) -> None:
        header = extradata or b""
        self._splitter = NalSplitter("h264", header)
        self._frame_num_bits = 0
        self._last_reference: int | None = None
        """The number of the latest reference frame."""
        self._last_pts: int | None = None
        self._pts_step = math.inf
        self._parse(
            [header[_AVCC_HEADER_BYTES:]] if self._splitter.length_bytes else self._splitter.units(header)
        )

    def follows_a_gap(self, packet: VideoPacket, reordered: bool) -> bool:
        """Takes the packets in order, and returns whether a frame is missing before this one.

        Some cameras number their frames wrongly. So the timestamps must show the gap too, unless the stream
        is `reordered` by B-frames.
        """
        pts, usual_step = packet.pts, self._pts_step
        if pts is not None and self._last_pts is not None:
            self._pts_step = pts - self._last_pts
        self._last_pts = pts
        skipped = self._parse(self._splitter.first_units(packet))
        return skipped and (reordered or self._pts_step > 1.5 * usual_step)

    def _parse(self, units: Iterable[bytes]) -> bool:
        """Reads NAL units up to the first slice, and returns whether that skips a frame number."""
        with contextlib.suppress(ValueError):  # The decoder will see what is broken.
            for unit in filter(None, units):
                unit_type = unit[0] & 31
                if unit_type == _SPS:
                    self._frame_num_bits = _read_frame_num_bits(_BitReader(unit[1:512]))
                elif unit_type in (_SLICE, _IDR_SLICE) and self._frame_num_bits:
                    bits = _BitReader(unit[1:16])
                    bits.golomb()  # first_mb_in_slice
                    bits.golomb()  # slice_type
                    bits.golomb()  # pic_parameter_set_id
                    number = bits.fixed(self._frame_num_bits)
                    before, wrap = self._last_reference, 2**self._frame_num_bits
                    is_reference = bool(unit[0] >> 5)
                    self._last_reference = number if is_reference else (number - 1) % wrap
                    return unit_type == _SLICE and before is not None and (number - before) % wrap > 1
        return False


def _read_frame_num_bits(sps: _BitReader) -> int:
    """Reads from a sequence parameter set how many bits a slice's frame number has."""
    profile = sps.fixed(24) >> 16
    sps.golomb()  # seq_parameter_set_id
    if profile in _HIGH_PROFILES:
        is_444 = sps.golomb() == 3
        if is_444:
            sps.fixed(1)  # separate_colour_plane_flag
        sps.golomb()  # bit_depth_luma_minus8
        sps.golomb()  # bit_depth_chroma_minus8
        sps.fixed(1)  # qpprime_y_zero_transform_bypass_flag
        if sps.fixed(1):  # seq_scaling_matrix_present_flag
            for index in range(12 if is_444 else 8):
                if sps.fixed(1):  # seq_scaling_list_present_flag
                    _skip_scaling_list(sps, 16 if index < 6 else 64)
    return min(sps.golomb() + 4, 16)


def _skip_scaling_list(sps: _BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        scale = (scale + sps.signed_golomb()) % 256
        if not scale:
            return
