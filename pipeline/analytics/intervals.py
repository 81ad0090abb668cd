"""Divides time into intervals of the wall clock, through changes to and from summer time.

Times are Unix seconds.
"""

import functools
import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

_HOUR = 3600
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), _HOUR),
    **dict.fromkeys(("d", "day"), _DAY),
    **dict.fromkeys(("w", "week"), _WEEK),
}


def seconds_in(text: str) -> int:
    """Returns the seconds in a length of time such as `7d` or `12 hours`, or 0 if the text is not one."""
    match = re.fullmatch(r"(\d{0,5}) *([a-z]+?)s?", text.strip().lower())
    return int(match[1] or 1) * _UNIT_SECONDS.get(match[2], 0) if match else 0


def parse_length(text: str) -> int:
    """Returns the seconds in an interval's length, such as `15m`. Raises `ValueError` if it is not one."""
    if _fits_the_clock(seconds := seconds_in(text)):
        return seconds
    raise ValueError(f"{text!r} is not an even part of an hour or a day, such as 15m or 6h, nor 1d or 1w.")


def _fits_the_clock(seconds: int) -> bool:
    """Returns whether a length divides an hour, is whole hours that divide a day, or is a week."""
    if seconds == 0:
        return False
    return _HOUR % seconds == 0 or (seconds % _HOUR == 0 and _DAY % seconds == 0) or seconds == _WEEK


class Intervals:
    """Consecutive intervals of one length, aligned with a time zone's clock.

    An hour that the clocks repeat is two intervals. A day is one, however long. A week starts on Monday.
    """

    def __init__(self, seconds: int, zone: tzinfo | None) -> None:
        """A `zone` of None stands for this machine's."""
        self.seconds, self.zone = seconds, zone
        self._step = min(seconds, _HOUR // 2)  # Some clocks change by half an hour.
        self._grain = math.gcd(seconds, _HOUR // 4)  # Every clock is whole quarter hours from UTC.
        self._cached_start_of = functools.cache(self._start_of)

    def local(self, time: float) -> datetime:
        """Returns a time as an aware date and time in this time zone."""
        return datetime.fromtimestamp(time, self.zone).astimezone(self.zone)

    def shown(self, time: float) -> str:
        """Returns a time as a person reads it, to the minute."""
        return self.local(time).strftime("%Y-%m-%d %H:%M")

    def start_of(self, time: float) -> int:
        """Returns the start of the interval that contains a time."""
        return self._cached_start_of(int(time // self._grain) * self._grain)

    def end_of(self, start: int) -> int:
        """Returns the end of the interval that has this start."""
        return next(each for each in self.starts(start, start + 3 * self.seconds) if each > start)

    def _start_of(self, whole_seconds: int) -> int:
        if self.seconds <= _HOUR:
            utc_offset = (self.local(whole_seconds).utcoffset() or timedelta()).total_seconds()
            return int(whole_seconds - (whole_seconds + utc_offset) % self.seconds)
        wall = datetime.fromtimestamp(whole_seconds, self.zone).replace(fold=0)
        into_week = wall.weekday() * _DAY + wall.hour * _HOUR + wall.minute * 60 + wall.second
        return int((wall - timedelta(seconds=into_week % self.seconds)).timestamp())

    def starts(self, first: float, last: float) -> Iterator[int]:
        """Yields the start of every interval from the one that contains `first` to that of `last`."""
        start = self.start_of(first)
        yield start
        for time in range(start + self._step, int(last) + 1, self._step):
            next_start = self._cached_start_of(time)
            if next_start > start:
                start = next_start
                yield start
