"""Notices that H.264 has lost a whole frame. FFmpeg says nothing, and paints on over an older picture.

Frames that others refer to are numbered in their headers (ITU-T H.264, 7.3.2.1.1 and 7.4.3).
"""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator

import av

_SLICE, _KEY_SLICE, _SEQUENCE = 1, 5, 7
_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_HEADER_BYTES = 4096
_START_CODE = re.compile(b"\0\0\1")


class _Bits:
    """Raises `ValueError` past the end."""

    def __init__(self, data: bytes) -> None:
        plain = data.replace(b"\0\0\3", b"\0\0")
        self._bits, self._at = f"{int.from_bytes(plain):0{8 * len(plain)}b}", 0

    def fixed(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        return self.fixed(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1


class FrameGaps:
    def __init__(self, extradata: bytes | None) -> None:
        header = extradata or b""
        self._length_bytes = (header[4] & 3) + 1 if len(header) > 8 and header[0] == 1 else 0
        """Of the prefix of each unit, as in MP4. Else start codes part them."""
        self._number_bits = 0
        self._reference: int | None = None
        self._stamp: int | None = None
        self._step = math.inf
        self._read([header[8:]] if self._length_bytes else self._units(header))

    def follows_a_gap(self, packet: "av.Packet[av.VideoStream]", reordered: bool) -> bool:
        """Some cameras number their frames wrongly, so where it can, the timestamp must show the gap too."""
        stamp, usual = packet.pts, self._step
        if stamp is not None and self._stamp is not None:
            self._step = stamp - self._stamp
        self._stamp = stamp
        skipped = self._read(self._units(bytes(memoryview(packet)[:_HEADER_BYTES])))
        return skipped and (reordered or self._step > 1.5 * usual)

    def _units(self, data: bytes) -> Iterator[bytes]:
        if not self._length_bytes:
            yield from (data[code.end() :] for code in _START_CODE.finditer(data))
        while self._length_bytes and data:
            length, data = int.from_bytes(data[: self._length_bytes]), data[self._length_bytes :]
            yield data
            data = data[length:]

    def _read(self, units: Iterable[bytes]) -> bool:
        """Up to the first slice. True if its number skips one."""
        with contextlib.suppress(ValueError):  # The decoder will see what is broken.
            for unit in filter(None, units):
                kind, is_reference = unit[0] & 31, bool(unit[0] >> 5)
                if kind == _SEQUENCE:
                    self._number_bits = _number_bits(_Bits(unit[1:512]))
                elif kind in (_SLICE, _KEY_SLICE) and self._number_bits:
                    bits = _Bits(unit[1:16])
                    for _ in ("first block", "slice type", "parameter set"):
                        bits.golomb()
                    number, before = bits.fixed(self._number_bits), self._reference
                    wrap = 2**self._number_bits
                    self._reference = number if is_reference else (number - 1) % wrap
                    return kind == _SLICE and before is not None and (number - before) % wrap > 1
        return False


def _number_bits(bits: _Bits) -> int:
    profile = bits.fixed(24) >> 16
    bits.golomb()
    if profile in _HIGH_PROFILES:
        full_colour = bits.golomb() == 3
        if full_colour:
            bits.fixed(1)
        bits.golomb(), bits.golomb(), bits.fixed(1)
        for table in range((12 if full_colour else 8) * bits.fixed(1)):
            scale = 8
            for _ in range((16 if table < 6 else 64) * bits.fixed(1)):
                change = bits.golomb()
                if not (scale := (scale + (change + 1) // 2 * (1 if change % 2 else -1)) % 256):
                    break
    return min(bits.golomb() + 4, 16)
