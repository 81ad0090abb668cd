"""Follows one topic of many cameras as they come and go, with or without a consumer group."""

import contextlib
import time
from collections.abc import Collection
from enum import StrEnum

from redis.exceptions import NoPermissionError

from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient
from tracklane.pipeline.transport.follower import Follower
from tracklane.pipeline.transport.group_member import GroupMember
from tracklane.pipeline.transport.reader import Batch, Entry, ResultReader, Stream, Topic

MAX_WAIT_SECONDS = 0.25
"""The longest that one read waits for entries, so that its caller can notice a request to stop."""
_LIST_SECONDS = 0.5
_SCAN_SECONDS = 10.0
_SCAN_TIME_SHARE = 0.01
"""On a Redis with very many keys, scans are spaced out to take no more than this share of the time."""

_MIN_BATCH, _MAX_BATCH = 10, 2000
_BATCH_SECONDS = 0.5
"""A batch is sized to take about this long to handle, so that a slow consumer does not hoard work."""

# Where reads cannot block, the pause between them doubles while nothing comes.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.004, 0.05
_PAUSE_SECONDS_PER_STREAM = 0.001


class Start(StrEnum):
    """Where reading begins in the streams that exist. A stream that appears later is read whole."""

    OLDEST = "oldest"
    """At the oldest message that Redis has kept."""
    LATEST = "latest"
    """At each camera's newest message."""
    NOW = "now"
    """After each camera's newest message."""


class Subscription:
    """The tracks or the events of some cameras or of all, a batch at a time.

    It finds new cameras by itself, and also removed ones whose results are still stored. A `read` that
    raises an error of Redis may be called again, and goes on where it was.
    """

    def __init__(
        self,
        client: RedisClient,
        topic: Topic,
        cameras: Collection[str] | None = None,
        start: Start = Start.OLDEST,
        group: str | None = None,
        consumer: str | None = None,
    ) -> None:
        """Takes its starting position at once. With a `group`, `start` counts only if the group is new."""
        self._reader = ResultReader(client)
        self._topic = topic
        self._follows_all = cameras is None
        self._streams = {name: topic.stream(name) for name in cameras or ()}
        self._member = GroupMember(client, group, consumer) if group else None
        self._source = self._member or Follower(self._reader)
        self._list_at = self._scan_at = 0.0
        self._pause = _MIN_PAUSE_SECONDS
        self._batch_limit = _MIN_BATCH
        self._last_size = 0
        self._streams_behind = 0
        """How many streams returned the full count of entries in the last read, and so probably have more."""
        self._last_read_at = 0.0

        listed = self._discover()
        if start is not Start.OLDEST:
            self._source.start_after(self._last_skipped(start, listed))
        self._join(listed)

    @property
    def is_settled(self) -> bool:
        """Whether an empty read means that there is nothing to read, and not that entries are held back."""
        return self._member is None or self._member.is_settled

    def read(self, wait: float = MAX_WAIT_SECONDS) -> Batch:
        """The next entries. If there are none, it waits for up to `wait` or `MAX_WAIT_SECONDS` seconds."""
        wait, count = min(wait, MAX_WAIT_SECONDS), self._next_count()
        try:
            if time.monotonic() >= self._list_at:
                self._join(self._discover())
            began = time.monotonic()
            batch = self._source.read(self._streams.values(), count, wait)
        except REDIS_ERRORS:
            self.check_soon()
            raise
        self._last_read_at = time.monotonic()
        self._last_size = sum(map(len, batch.values()))
        self._streams_behind = sum(1 for entries in batch.values() if len(entries) == count)
        if batch:
            self._pause = _MIN_PAUSE_SECONDS
        else:
            self._rest(wait - (self._last_read_at - began))
        return batch

    def acknowledge(self, stream: Stream, entry: Entry) -> None:
        """Tells the consumer group, if there is one, that an entry has been handled.

        Every entry of a batch must be acknowledged before the next `read`.
        """
        if self._member:
            self._member.acknowledge(stream, entry)

    def check_soon(self) -> None:
        """Makes the next read run the periodic checks at once: for cameras, and pending or lost entries."""
        self._list_at = self._scan_at = 0.0
        self._source.check_soon()

    def release(self) -> None:
        """Hands back to the group what is not acknowledged, and leaves it. A later `read` joins it again."""
        if self._member:
            self._list_at = 0.0
            with contextlib.suppress(*REDIS_ERRORS):  # The other consumers will find that we are gone.
                self._member.leave()

    def _discover(self) -> set[str]:
        """Brings the set of streams up to date. Returns the names of the cameras that the pipeline has."""
        listed = self._reader.listed_cameras() if self._follows_all or self._member else set()
        if self._follows_all:
            names = listed | self._streams.keys()
            if (began := time.monotonic()) >= self._scan_at:
                with contextlib.suppress(NoPermissionError):
                    names = listed | self._reader.stored_cameras(self._topic)
                self._scan_at = began + max(_SCAN_SECONDS, (time.monotonic() - began) / _SCAN_TIME_SHARE)
            if names != self._streams.keys():
                self._streams = {name: self._topic.stream(name) for name in sorted(names)}
        self._list_at = time.monotonic() + _LIST_SECONDS
        return listed

    def _join(self, listed: set[str]) -> None:
        if self._member:
            expected = {stream for name, stream in self._streams.items() if name in listed}
            self._member.join(self._streams.values(), expected)

    def _last_skipped(self, start: Start, listed: set[str]) -> dict[Stream, Entry | None]:
        """The newest entry of each stream that comes before `start`, if there is one."""
        skipped, streams = {}, self._streams.values()
        for stream, newest in zip(streams, self._reader.newest(streams, 2), strict=True):
            is_current = stream.camera in listed or not self._follows_all
            earlier = newest[1:] if start is Start.LATEST and is_current else newest
            skipped[stream] = earlier[0] if earlier else None
        return skipped

    def _next_count(self) -> int:
        """How many entries to ask of each stream, given how fast the last batch was handled."""
        if self._last_size:
            seconds = max(time.monotonic() - self._last_read_at, 1e-6)
            self._batch_limit = min(round(self._last_size / seconds * _BATCH_SECONDS), _MAX_BATCH)
            self._last_size = 0
        return max(1, self._batch_limit // (self._streams_behind or len(self._streams) or 1))

    def _rest(self, max_seconds: float) -> None:
        """Pauses after a read that gave nothing and did not use up its wait."""
        time.sleep(max(0.0, min(self._pause, max_seconds)))
        longest = max(_MAX_PAUSE_SECONDS, len(self._streams) * _PAUSE_SECONDS_PER_STREAM)
        self._pause = min(2 * self._pause, longest)
