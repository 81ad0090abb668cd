"""Tells from the sizes of a camera's packets which of them may hold a change.

At constant quality, a packet of a still scene says little more than "as before", and anything that moves
adds bytes. At a constant bit rate, or with much noise, every packet is large and an object is lost in them.
"""

import math
from collections import defaultdict, deque

from tracklane.engines.manifest import Size

_HISTORY = 64
"""How many still packets of each kind make the usual size."""
_RECENT = 8
"""The median of this many lowers the usual size at once. To rise, it needs half of the history."""
_MIN_HISTORY = 5
_MIN_PACKETS = 20
"""How many still packets must be known before sizes are relied on."""

# These are bytes at 1080p. A person 50 pixels high takes about 50 a frame to walk, and 250 to appear.
_MIN_SPREAD = 12
_MAX_SPREAD = 60
"""If still packets vary by more, such a person could hide in one of their troughs."""
_MAX_USUAL = 600
"""Larger still packets hold noise or padding, which an encoder may trade for an object."""
_MAX_SLACK = 35
_MAX_LIMIT = 160
_SLACK_SPREADS = 1.25
_LIMIT_SPREADS = 6
_FULL_SCALE_PIXELS = 1920 * 1080

_TICK_TOLERANCE = 1.25
"""How much larger than its recent ticks a clock's next one may be."""
_TICK_SECONDS = 0.05
"""How far from a whole second after the last a tick may come."""
_MIN_TICKS = 3


class _UsualSize:
    """The sizes of the latest still packets of one kind."""

    def __init__(self) -> None:
        self._sizes: deque[int] = deque(maxlen=_HISTORY)
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self.bytes = 0
        self.spread = 0
        """The standard deviation, judged by the smaller half, which holds no objects."""
        self.reach = 0
        """The same, judged by the larger half. Still packets scatter further upwards than downwards."""

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, size: int) -> None:
        self._sizes.append(size)
        self._recent.append(size)
        ordered = sorted(self._sizes)
        median = ordered[len(ordered) // 2]
        self.bytes = min(median, sorted(self._recent)[len(self._recent) // 2])
        self.spread = median - ordered[len(ordered) // 6]
        self.reach = ordered[len(ordered) * 5 // 6] - median


class SizeWatch:
    """Raises an alarm for the packets that are larger than a still scene's, by a CUSUM test.

    It takes the packets between keyframes, in the order of their pictures.
    """

    def __init__(self, picture: Size) -> None:
        self.picture = picture
        # In a smaller picture the detector finds smaller objects, which take fewer bytes.
        self._scale = min(1.0, math.sqrt(math.prod(picture) / _FULL_SCALE_PIXELS))
        self._usual: defaultdict[int, _UsualSize] = defaultdict(_UsualSize)
        self._excess = 0.0
        self._spikes: deque[tuple[float, int]] = deque(maxlen=32)
        """The times and the extra bytes of the latest packets that may be a clock's ticks."""

    @property
    def can_show_change(self) -> bool:
        """Whether still packets are so small and steady that a small object would stand out."""
        known = [usual for usual in self._usual.values() if len(usual) >= _MIN_HISTORY]
        return sum(map(len, known)) >= _MIN_PACKETS and all(
            usual.spread <= _MAX_SPREAD * self._scale and usual.bytes <= _MAX_USUAL * self._scale
            for usual in known
        )

    def is_alarming(self, size: int, kind: int, seconds: float, is_calm: bool, has_clock: bool) -> bool:
        """Takes the next packet, and returns whether it must be decoded and looked at.

        Args:
            size: Its bytes.
            kind: Packets of one kind have the same part in the pattern of P-frames and B-frames.
            seconds: Its timestamp.
            is_calm: Whether the pictures have lately shown no change, so that it can be learnt from.
            has_clock: Whether the picture has a clock, whose ticks are to be expected.
        """
        usual = self._usual[kind]
        is_known, extra = len(usual) >= _MIN_HISTORY, size - usual.bytes
        spread = max(usual.spread, usual.reach, _MIN_SPREAD)
        slack = min(_SLACK_SPREADS * spread, _MAX_SLACK * self._scale)
        limit = min(_LIMIT_SPREADS * spread, _MAX_LIMIT * self._scale)
        if is_calm:
            usual.add(size)
        if has_clock and extra > slack:
            expected = self._tick_bytes(seconds)
            if is_calm:
                self._spikes.append((seconds, extra))
            extra = max(0, extra - expected)
        excess = max(0.0, self._excess + extra - slack)
        # Held at the limit, the sum keeps the alarm up for as long as the packets stay large.
        self._excess = min(excess, limit)
        return excess > limit or not is_known

    def _tick_bytes(self, seconds: float) -> int:
        """Returns how many bytes a clock's tick may add at this time. That is 0 between ticks."""
        ticks = {
            round(seconds - time): extra
            for time, extra in sorted(self._spikes, key=lambda spike: spike[1])
            if abs(math.remainder(seconds - time, 1)) < _TICK_SECONDS and seconds - time > _TICK_SECONDS
        }
        return round(_TICK_TOLERANCE * max(ticks.values())) if len(ticks) >= _MIN_TICKS else 0
