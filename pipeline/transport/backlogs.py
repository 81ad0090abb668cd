"""How much waits in the queues between the stages."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracklane.pipeline.transport.connection import RedisClient


class Backlog(NamedTuple):
    entries: int
    seconds: float
    """The age of the oldest."""


def read_backlogs(client: RedisClient, streams: Mapping[str, Sequence[str]]) -> dict[str, Backlog]:
    """For each name, of all its streams together."""
    pipeline = client.pipeline(transaction=False)
    for key in (key for some in streams.values() for key in some):
        pipeline.xlen(key).xrange(key, count=1)
    replies, now, backlogs = iter(pipeline.execute()), time.time(), {}
    for name, some in streams.items():
        found = [(next(replies), next(replies)) for _ in some]
        ages = [now - int(oldest[0][0].partition(b"-")[0]) / 1000 for _, oldest in found if oldest]
        backlogs[name] = Backlog(sum(length for length, _ in found), max([0.0, *ages]))
    return backlogs
