"""Measures how much waits in the queues between the stages."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport.connection import RedisClient


class Backlog(NamedTuple):
    """What is waiting in one queue."""

    entries: int
    seconds: float
    """The age of the oldest entry."""


def read_backlogs(client: RedisClient, streams: Mapping[str, Sequence[str]]) -> dict[str, Backlog]:
    """The backlog of each named queue. `streams` gives the keys of the streams that make up each one."""
    pipeline = client.pipeline(transaction=False)
    for stream_keys in streams.values():
        for key in stream_keys:
            pipeline.xlen(key).xrange(key, count=1)
    replies = iter(pipeline.execute())
    now = time.time()
    backlogs = {}
    for name, stream_keys in streams.items():
        entries, seconds = 0, 0.0
        for _ in stream_keys:
            entries += next(replies)
            for oldest_id, _ in next(replies):
                seconds = max(seconds, now - StreamId.parse(oldest_id).seconds)
        backlogs[name] = Backlog(entries, seconds)
    return backlogs
