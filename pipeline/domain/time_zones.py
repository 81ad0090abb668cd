"""Finds a time zone by the name that a user typed."""

import zoneinfo

from tracklane.engines.errors import suggestion


def parse_time_zone(text: str) -> zoneinfo.ZoneInfo:
    """The time zone with this IANA name, in any case."""
    known = {name.lower(): name for name in zoneinfo.available_timezones()}
    if (name := text.strip().lower().replace(" ", "_")) not in known:
        raise ValueError(
            f"{text!r} is not a time zone such as Europe/Paris.{suggestion(text, known.values())}"
        )
    return zoneinfo.ZoneInfo(known[name])
