"""What the alerts keep in Redis: a consumer group for each destination, cool-downs, and when rules began."""

import math
import time
from collections.abc import Collection, Mapping, Sequence

from tracklane.pipeline.domain.alerts import GROUP_PREFIX, digest
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import ScriptCall, call_all, checked
from tracklane.pipeline.transport.connection import RedisClient, now_microseconds
from tracklane.pipeline.transport.group_member import GroupMember
from tracklane.pipeline.transport.groups import group_names
from tracklane.pipeline.transport.reader import Batch, Entry, ResultReader, Stream, Topic

_ENTRIES_PER_CAMERA = 100
_CHECK_SECONDS = 10.0
_STALE_SECONDS = 1.0
"""After this long without a read, events may have been trimmed, which must be counted before the next."""
_COOLDOWN_MEMORY_SECONDS = 7 * 86_400
"""For how much longer than its cool-down an alert is remembered, since a backlog is judged late."""

# Makes the group after the ID in ARGV[2] if it is missing, unless that is empty. Returns how many entries
# were trimmed before the group read them and have not been counted yet, or -1 if there is no group.
_OPEN_GROUP = """
local stream, name, start = KEYS[1], ARGV[1], ARGV[2]
local function fields(list)
    local found = {}
    for n = 1, #list, 2 do found[list[n]] = list[n + 1] end
    return found
end
local added, length = 0, 0
if redis.call('EXISTS', stream) == 1 then
    local info = fields(redis.call('XINFO', 'STREAM', stream))
    added, length = info['entries-added'], info['length']
    for _, list in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
        local group = fields(list)
        if group['name'] == name then
            local last, trimmed = group['last-delivered-id'], added - length
            local lost = trimmed - (group['entries-read'] or trimmed)
            if lost <= 0 or #redis.call('XRANGE', stream, '-', last, 'COUNT', 1) > 0 then return 0 end
            redis.call('XGROUP', 'SETID', stream, name, last, 'ENTRIESREAD', trimmed)
            return lost
        end
    end
end
if start == '' then return -1 end
local unread = #redis.call('XRANGE', stream, '(' .. start, '+')
redis.call('XGROUP', 'CREATE', stream, name, start, 'MKSTREAM', 'ENTRIESREAD', added - unread)
return 0
"""

# The key holds the latest alerts by their times. So events may be judged twice, and in any order.
_CLAIM = """
local alerts, event, time = KEYS[1], ARGV[1], ARGV[2]
if redis.call('ZSCORE', alerts, event) then return 1 end
if redis.call('ZCOUNT', alerts, '(' .. ARGV[3], '(' .. ARGV[4]) > 0 then return 0 end
redis.call('ZREMRANGEBYRANK', alerts, 0, -200)
redis.call('ZADD', alerts, time, event)
redis.call('EXPIRE', alerts, ARGV[5])
return 1
"""


class AlertFeed:
    """The events that one destination has yet to get, which all workers share through its consumer group."""

    def __init__(self, client: RedisClient, group: str) -> None:
        self._lost = 0
        self._client, self._group = client, group
        self._member = GroupMember(client, group)
        self._reader = ResultReader(client)
        self._open_group = client.register_script(_OPEN_GROUP)
        self._claim = client.register_script(_CLAIM)
        self._starts: Mapping[str, int] = {}
        self._former: set[str] = set()
        """Cameras whose last events may still be waiting, or may yet come, although they were removed."""
        self._streams: list[Stream] = []
        self._checked_at = self._emptied_at = -math.inf

    @property
    def is_settled(self) -> bool:
        """Whether an empty read means that there is nothing to read. See `GroupMember.is_settled`."""
        return self._member.is_settled

    def take_strays(self) -> None:
        """Also reads what is left of cameras that were removed earlier. It scans all of Redis."""
        self._former |= self._reader.stored_cameras(Topic.EVENTS)
        self._checked_at = -math.inf

    def follow(self, starts: Mapping[str, int]) -> None:
        """Reads these cameras from now on.

        Where the group is new, it begins at the given time, in microseconds on Redis's clock.
        """
        if starts is not self._starts:
            self._former.update(self._starts)
            self._starts, self._checked_at = starts, -math.inf
        if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self._check()

    def read(self, wait: float, holding: bool = False) -> Batch:
        """Returns the next events. Unless `holding`, all earlier ones must have been acknowledged."""
        if not self.is_settled or time.monotonic() - self._emptied_at > _STALE_SECONDS:
            self._check()
        if holding:
            batch = self._member.read_ahead(self._streams, _ENTRIES_PER_CAMERA)
        else:
            batch = self._member.read(self._streams, _ENTRIES_PER_CAMERA, wait)
        is_behind = any(len(entries) == _ENTRIES_PER_CAMERA for entries in batch.values())
        self._emptied_at = -math.inf if is_behind else time.monotonic()
        return batch

    def take_lost(self) -> int:
        """Returns how many events were found to have been trimmed unread, since the last call."""
        lost, self._lost = self._lost, 0
        return lost

    def claim(self, events: Sequence[EventMessage], cooldown: float) -> list[bool]:
        """Returns for each event whether no other alert of its kind is within `cooldown` seconds of it."""
        expiry = math.ceil(cooldown + _COOLDOWN_MEMORY_SECONDS)
        calls: list[ScriptCall] = [
            (
                [keys.cooldown(each.camera, digest(self._group, each.run, each.type, each.name))],
                [each.event_id, each.time, each.time - cooldown, each.time + cooldown, expiry],
            )
            for each in events
        ]
        return list(map(bool, checked(call_all(self._client, self._claim, calls))))

    def acknowledge(self, stream: Stream, entry: Entry) -> None:
        self._member.acknowledge(stream, entry)

    def read_again(self) -> None:
        """Makes the next read begin with the events that were read and not acknowledged."""
        self._member.check_soon()

    def leave(self) -> None:
        """Hands what is not acknowledged back to the other workers."""
        self._member.leave()

    def _check(self) -> None:
        """Makes the groups that are missing, counts what they have lost, and joins them."""
        former = self._former - self._starts.keys()
        if former:  # A name that is listed again is another worker's, until it comes into our scope.
            former -= self._reader.listed_cameras()
        starts = dict.fromkeys(former, b"")
        starts |= {name: bytes(StreamId(max(start // 1000 - 1, 0))) for name, start in self._starts.items()}
        streams = [Topic.EVENTS.stream(name) for name in starts]
        calls: list[ScriptCall] = [([keys.events(name)], [self._group, starts[name]]) for name in starts]
        losses = checked(call_all(self._client, self._open_group, calls))
        self._lost += sum(max(lost, 0) for lost in losses)
        self._streams = [stream for stream, lost in zip(streams, losses, strict=True) if lost >= 0]
        self._former -= {name for name, lost in zip(starts, losses, strict=True) if lost < 0}
        self._member.join(self._streams, expected=())
        self._checked_at = time.monotonic()


def alert_groups(client: RedisClient, cameras: Collection[str]) -> dict[Stream, set[str]]:
    """Returns the names of the destinations' consumer groups on each camera's events."""
    streams = [Topic.EVENTS.stream(name) for name in cameras]
    return {
        stream: {name for name in names if name.startswith(GROUP_PREFIX)}
        for stream, names in zip(streams, group_names(client, streams), strict=True)
    }


def in_force_since(client: RedisClient, rules: str) -> int:
    """Returns since when a fleet has had the rules with this digest, in microseconds on Redis's clock."""
    stored, _, since = (client.get(keys.ALERT_RULES) or b"").decode().partition(" ")
    if stored == rules:
        return int(since)
    now = now_microseconds(client)
    client.set(keys.ALERT_RULES, f"{rules} {now}")
    return now


def published_topics(client: RedisClient, broker: str) -> dict[str, str]:
    """Returns the retained topics that were published on a broker, each with the name of its camera."""
    stored = client.hgetall(keys.mqtt_topics(broker))
    return {topic.decode(): camera.decode() for topic, camera in stored.items()}


def remember_topics(client: RedisClient, broker: str, topics: Mapping[str, str]) -> None:
    if topics:
        client.hset(keys.mqtt_topics(broker), mapping=topics)


def forget_topics(client: RedisClient, broker: str, topics: Collection[str]) -> None:
    if topics:
        client.hdel(keys.mqtt_topics(broker), *topics)
