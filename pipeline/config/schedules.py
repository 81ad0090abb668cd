"""Reads hours, weekdays and lengths of time as people type them.

Each reader raises `UserError` with a sentence that lacks its subject, which is the setting's name.
"""

import re

from tracklane.engines.errors import UserError, suggestion

_DAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_RANGES = {"weekday": "mon-fri", "weekend": "sat-sun"}
_TO = re.compile(r"\s*(?:[-\N{EN DASH}\N{EM DASH}]|\bto\b)\s*")
_CLOCK = re.compile(r"(\d{1,2})(?:[:.]([0-5]\d)(?::([0-5]\d))?)?\s*(am|pm)?")
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(s|sec|second|m|min|minute|h|hr|hour|d|day)?(?:(?<=[a-z]{2})s)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MAX_DAYS = 30


def read_period(text: str) -> tuple[int, int]:
    """Returns the start and end of a period such as `20:00-07:00` or `8pm-7am`, in seconds after midnight."""
    match [_read_clock(part) for part in _TO.split(text.strip().lower())]:
        case [int(start), int(end)] if start != end:
            return start % _UNIT_SECONDS["d"], end
    raise UserError(f"is a period from one time of day to another, such as 20:00-07:00, and not {text!r}.")


def read_days(text: str) -> list[int]:
    """Returns the weekdays, with 0 for Monday, that text such as `sat`, `Mon-Fri` or `weekends` names."""
    words = text.strip().lower()
    ends = [_read_day(word) for word in _TO.split(_RANGES.get(words.removesuffix("s"), words), maxsplit=1)]
    return [(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)]


def read_duration(text: str) -> float:
    """Returns the seconds in text such as `90`, `5m` or `2 hours`."""
    if found := _DURATION.fullmatch(text.strip().lower()):
        seconds = float(found[1]) * _UNIT_SECONDS[(found[2] or "s")[0]]
        if seconds <= _MAX_DAYS * _UNIT_SECONDS["d"]:
            return seconds
    raise UserError(f"is a time of up to {_MAX_DAYS} days, such as 30s, 5m or 2h, and not {text!r}.")


def write_period(period: tuple[int, int]) -> str:
    """Returns the text that `read_period` reads as this period."""
    clocks = (f"{each // 3600:02}:{each // 60 % 60:02}:{each % 60:02}" for each in period)
    return "-".join(clock.removesuffix(":00") for clock in clocks)


def write_day(day: int) -> str:
    """Returns a weekday as `mon`, `tue` and so on."""
    return _DAYS[day][:3]


def _read_clock(text: str) -> int | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4] == "pm" else 0)
    seconds = hour * 3600 + minute * 60 + second
    return seconds if seconds <= _UNIT_SECONDS["d"] else None


def _read_day(word: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 2 and f"{day}s".startswith(word):
            return number
    raise UserError(f"has {word!r}, which is not a day such as mon or saturday.{suggestion(word, _DAYS)}")
