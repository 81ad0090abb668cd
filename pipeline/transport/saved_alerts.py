"""The alert rules that are made through the HTTP API. They are kept in Redis, as the cameras are."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tracklane.pipeline.domain.alerts import AlertRule
from tracklane.pipeline.domain.cameras import STATE_FORMAT
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.statuses import decode_stored

_IN_USE = b""
"""A field that outlasts the last rule, and so tells a Redis without rules from one that was emptied."""


class _Stored(Struct):
    format: int
    rule: AlertRule


class SavedAlerts:
    """Reads and changes the saved rules."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._seen: dict[bytes, bytes] = {}

    def rules(self) -> dict[str, AlertRule]:
        """Returns the rules by name, oldest first. It puts those it last saw back into an emptied Redis."""
        if stored := self._client.hgetall(keys.SAVED_ALERTS):
            self._seen = stored
        elif self._seen:
            self._client.hset(keys.SAVED_ALERTS, mapping=self._seen)
        return _by_name(decode_stored(text, _Stored).rule for text in self._seen.values() if text)

    def save(self, rule: AlertRule, before: AlertRule | None) -> bool:
        """Stores a rule in place of `before`. If that is None and the name is taken, it returns False."""
        now = now_microseconds(self._client)
        stamped = replace(rule, created=before.created if before else now, changed=now)
        text = msgspec.json.encode(_Stored(STATE_FORMAT, stamped))
        self._client.hset(keys.SAVED_ALERTS, _IN_USE, b"")
        if not before:
            return bool(self._client.hsetnx(keys.SAVED_ALERTS, rule.name, text))
        self._client.hset(keys.SAVED_ALERTS, rule.name, text)
        return True

    def remove(self, rule: AlertRule) -> None:
        self._client.hdel(keys.SAVED_ALERTS, rule.name)


def _by_name(rules: Iterable[AlertRule]) -> dict[str, AlertRule]:
    return {rule.name: rule for rule in sorted(rules, key=lambda each: each.created)}
