"""Connections to Redis in its two roles. A cluster is recognised and used like a single server."""

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from engines.errors import UserError
from pipeline.sources import expand, redact

Client = Any
"""`redis.Redis` or `redis.RedisCluster`, whose annotations do not tell blocking calls from awaitable ones."""

REDIS_ERRORS = (redis.RedisError, RedisClusterException)

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": 3,
    "socket_timeout": 10,
    "max_connections": 2**16,  # Each camera's thread may hold one.
}


class Unreachable(UserError):
    pass


@dataclass(frozen=True)
class Servers:
    results: Client
    """Durable: results, tracker state and the camera list."""
    queues: Client
    """Transient: pictures, motion and who is working."""

    @classmethod
    def connect(cls, results_url: str, queue_url: str | None = None) -> "Servers":
        results = connect(results_url)
        return cls(results, connect(queue_url) if queue_url else results)


def connect(url: str) -> Client:
    try:
        # No retries: callers know what is safe to repeat.
        client: Client = redis.Redis.from_url(expand(url), retry=Retry(NoBackoff(), 0), **_OPTIONS)
    except (ValueError, TypeError):
        raise UserError(f"{redact(url)} is not a Redis URL like redis://127.0.0.1:6379.") from None
    try:
        facts = client.info()
        if int(str(facts["redis_version"]).partition(".")[0]) < 7:
            raise UserError(f"{redact(url)} is Redis {facts['redis_version']}; 7.0 or later is needed.")
        if not facts.get("cluster_enabled"):
            return client
        client.close()
        # The given name is kept: it may be all that still leads to the cluster once its nodes have moved.
        return redis.RedisCluster.from_url(expand(url), dynamic_startup_nodes=False, **_OPTIONS)
    except REDIS_ERRORS as error:
        # The error names the host, which in a URL with a raw password may be a part of that password.
        cause = error.__context__.strerror if isinstance(error.__context__, OSError) else str(error)
        raise Unreachable(f"Cannot reach Redis at {redact(url)}: {cause or 'no answer'}") from None


@functools.lru_cache(maxsize=4)
def is_copied(client: Client) -> bool:
    """The server passes what is written on to a log on disk or to a replica."""
    facts = client.info()
    return bool(facts.get("aof_enabled") or facts.get("connected_slaves"))


def writes_to_disk(client: Client) -> bool:
    with contextlib.suppress(redis.ResponseError):  # Hosted servers refuse CONFIG.
        if client.config_get("save").get("save"):
            return True
    return bool(client.info().get("aof_enabled"))


def now_microseconds(client: Client) -> int:
    """Redis's clock, which all workers share."""
    seconds, microseconds = client.time()
    return int(seconds) * 10**6 + int(microseconds)


def read_streams(client: Client, cursors: Iterable[tuple[str, bytes]], count: int) -> list[list[Any]]:
    """The entries after each (key, ID), in one round trip. No command spans cameras, so none blocks."""
    pipeline = client.pipeline(transaction=False)
    for key, cursor in cursors:
        pipeline.xrange(key, b"(" + cursor, count=count)
    return list(pipeline.execute())
