"""Alert rules: which events are sent where. It is what the configuration file's `alerts` section holds."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from tracklane.engines.manifest import plain_label
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.redaction import HIDDEN, URL
from tracklane.pipeline.domain.sources import expand, fill_variables

MAX_DESTINATIONS = 200
"""The limit on all rules' destinations together. Each takes a thread and a connection to Redis."""
GROUP_PREFIX = "tracklane-alert-"
"""Starts the name of each destination's consumer group. A recording does not wait for such a group."""
SAVED_GROUP = "-saved"
WEBHOOK_SCHEMES, MQTT_SCHEMES = ("http", "https"), ("mqtt", "mqtts")

_ZONE_FIELDS = ("label", "name")
EVENT_FIELDS: dict[str, tuple[str, ...]] = {
    "track_started": ("label",),
    "track_ended": ("label",),
    "line_crossed": ("label", "name", "direction"),
    "zone_entered": _ZONE_FIELDS,
    "zone_left": _ZONE_FIELDS,
    "dwell_exceeded": _ZONE_FIELDS,
    "camera_online": (),
    "camera_degraded": (),
    "camera_offline": (),
    "student_suspended": ("name",),
    "student_resumed": ("name",),
    "source_ended": (),
}
"""Each type of event, with those of its fields that a rule can test."""

_STANDARD_START = re.compile(r"(?:https?|mqtts?)://([^/?#]*)", re.IGNORECASE)
"""Matches the URL of a webhook or a broker up to its path, which may hold an `@` of its own."""
_DAY_SECONDS = 86_400
_LAST_TIME = 253_400_000_000.0
"""A Unix time shortly before the year 10000, which `datetime` cannot hold."""


class Condition(Struct, frozen=True, kw_only=True):
    """A rule's `when`. An event must have one of the values of each field that has any."""

    types: tuple[str, ...] = ()
    cameras: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """Labels, as `plain_label` gives them."""
    directions: tuple[str, ...] = ()
    attributes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each attribute's name, with its values as `plain_label` gives them."""
    hours: tuple[tuple[int, int], ...] = ()
    """The start and end of each period, in seconds after midnight. An earlier end is on the next day."""
    days: tuple[int, ...] = ()
    """Weekdays, with 0 for Monday. A period that crosses midnight belongs to the day on which it starts."""
    time_zone: str | None = None
    """An IANA name, or None for this machine's time zone."""

    def covers(self, camera: str) -> bool:
        return not self.cameras or camera in self.cameras

    def matches(self, event: EventMessage, label: str | None) -> bool:
        """Returns whether an event meets the condition. `label` is the event's, as `plain_label` gives it."""
        if not self.covers(event.camera) or (self.types and event.type not in self.types):
            return False
        tests = (self.names, event.name), (self.classes, label), (self.directions, event.direction)
        for wanted, value in tests:
            # A type that is asked for by name is not ruled out by a field that it never has.
            if wanted and value not in wanted and not (value is None and self.types):
                return False
        if self.attributes and not self._has_attributes(event):
            return False
        return not (self.hours or self.days) or self._is_active(self.local_time(event.time))

    def local_time(self, time: float) -> datetime:
        """Returns a Unix time as the clocks of the rule's time zone show it."""
        zone = ZoneInfo(self.time_zone) if self.time_zone else None
        return datetime.fromtimestamp(min(max(time, 0.0), _LAST_TIME), zone).astimezone(zone)

    def _has_attributes(self, event: EventMessage) -> bool:
        if event.type in self.types and "label" not in EVENT_FIELDS[event.type]:
            return True
        known = event.attributes or {}
        return all(
            name in known and plain_label(known[name].value) in wanted for name, wanted in self.attributes
        )

    def _is_active(self, moment: datetime) -> bool:
        second = moment.hour * 3600 + moment.minute * 60 + moment.second
        for start, end in self.hours or [(0, _DAY_SECONDS)]:
            days_ago, into_period = divmod(second - start, _DAY_SECONDS)
            is_on_day = not self.days or (moment.weekday() + days_ago) % 7 in self.days
            if is_on_day and into_period < ((end - start) % _DAY_SECONDS or _DAY_SECONDS):
                return True
        return False


class AlertRule(Struct, frozen=True, kw_only=True):
    """One entry of the `alerts` section."""

    name: str
    when: Condition = Condition()
    to: tuple[str, ...]
    """The destinations' URLs as they were typed. Any part of one may be a secret, or `${VARIABLE}`."""
    secret: str | None = None
    """The key that signs the webhooks' requests, which may be `${VARIABLE}`."""
    cooldown: float = 0.0
    """The least seconds between two alerts of one camera, type of event and shape."""
    created: int = 0
    """When it was first saved through the HTTP API, in microseconds on Redis's clock. 0 in a file."""
    changed: int = 0
    """When it was last saved in that way."""

    @property
    def group_suffix(self) -> str:
        """Ends the names of its consumer groups, so that a saved rule never takes over another's."""
        return f"{SAVED_GROUP}{self.created}" if self.created else ""

    def without_secrets(self) -> "AlertRule":
        """Returns a copy that may be shown. Its destinations are only schemes, and keep their names."""
        schemes = (scheme_of(url) or scheme_of(_filled_in(url)) for url in self.to)
        return replace(self, to=tuple(f"{each}://" for each in schemes), secret=self.secret and HIDDEN)


class Destination(NamedTuple):
    """One of a rule's URLs."""

    rule: AlertRule
    url: str
    """The URL with its variables filled in. No part of it but the scheme may be shown."""
    name: str
    """What logs, metrics and `status` call it, such as `alert gate (https)`."""
    group: str
    """The name of its consumer group. It outlasts a change of the URL's token, and so does its backlog."""

    @property
    def scheme(self) -> str:
        return scheme_of(self.url)


class DeliveryCounts(Struct):
    """What one worker has done for a destination since it started."""

    group: str
    delivered: int = 0
    refused: int = 0
    """Alerts that were given up, because the destination would not take them."""
    lost: int = 0
    """Events that Redis trimmed before they were judged. Not all of them need have been alerts."""
    is_busy: bool = True
    """Whether events wait, and the destination has lately worked. A run of recordings waits while it is."""


def destinations_of(rules: Iterable[AlertRule]) -> Iterator[Destination]:
    """Yields each rule's destinations. Raises `UserError` for a variable that is not set."""
    for rule in rules:
        seen: Counter[str] = Counter()
        for url in map(_filled_in, rule.to):
            scheme = scheme_of(url)
            server = f"{scheme} {_server_of(url)}"
            seen.update([scheme, server])
            name = f"alert {rule.name} ({scheme}{f' {seen[scheme]}' if seen[scheme] > 1 else ''})"
            group = f"{GROUP_PREFIX}{rule.name}-{digest(server, seen[server])[:8]}{rule.group_suffix}"
            yield Destination(rule, url, name, group)


def saved_suffix(group: str) -> str:
    """Returns the `group_suffix` of the rule that has this consumer group."""
    return found[0] if (found := re.search(rf"{SAVED_GROUP}\d+$", group)) else ""


def scheme_of(url: str) -> str:
    """Returns a URL's scheme in lower case, or "" if it is not a URL."""
    return found[1].lower() if (found := URL.match(url)) else ""


def digest(*parts: object) -> str:
    """Returns 32 hexadecimal digits that stand for these strings and numbers."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _filled_in(typed: str) -> str:
    """Returns a URL with its variables filled in, and with a standard URL's login percent-encoded."""
    if start := _STANDARD_START.match(typed):
        return expand(start[0]) + fill_variables(typed[start.end() :]).strip()
    return fill_variables(typed).strip()


def _server_of(url: str) -> str:
    """Returns a standard URL's host and port. In a URL for Apprise, their place often holds a token."""
    return start[1].rpartition("@")[2].lower() if (start := _STANDARD_START.match(url)) else ""
