"""Intervals of the wall clock, through changes to and from summer time."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

_HOUR, _DAY = 3600, 86400
_UNITS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), _HOUR),
    **dict.fromkeys(("d", "day"), _DAY),
    **dict.fromkeys(("w", "week"), 7 * _DAY),
}


def parse_length(text: str) -> int:
    """Seconds."""
    found = re.fullmatch(r"(\d{0,5}) *([a-z]+?)s?", text.strip().lower())
    seconds = int(found[1] or 1) * _UNITS.get(found[2], 0) if found else 0
    if not seconds or not (
        _HOUR % seconds == 0 or (seconds % _HOUR == 0 == _DAY % seconds) or seconds == 7 * _DAY
    ):
        raise ValueError(
            f"{text!r} is not an even part of an hour or a day, such as 15m or 6h, nor 1d or 1w."
        )
    return seconds


class Intervals(NamedTuple):
    seconds: int
    zone: tzinfo | None
    """None for this machine's."""

    def local(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self.zone).astimezone(self.zone)

    def start_of(self, time: float) -> int:
        """An hour that the clocks repeat is two. A day is whole, however long. A week starts on Monday."""
        if self.seconds <= _HOUR:
            offset = (self.local(time).utcoffset() or timedelta()).total_seconds()
            return int(time // 1 - (time // 1 + offset) % self.seconds)
        wall = datetime.fromtimestamp(time // 1, self.zone).replace(fold=0)
        into = wall.weekday() * _DAY + wall.hour * _HOUR + wall.minute * 60 + wall.second
        return int((wall - timedelta(seconds=into % self.seconds)).timestamp())

    def starts(self, first: float, last: float) -> Iterator[int]:
        """Of those that hold these times, and all between."""
        start, step = self.start_of(first), min(self.seconds, _HOUR // 2)
        yield start
        for time in range(start + step, int(last) + 1, step):
            if (later := self.start_of(time)) > start:
                yield (start := later)
