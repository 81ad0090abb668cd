"""Connections to Redis in its two roles. A cluster, or a Sentinel's primary, is used like a single server."""

import contextlib
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import NoPermissionError, ReadOnlyError, RedisClusterException
from redis.retry import Retry

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.sources import expand

RedisClient = Any
"""`redis.Redis` or `redis.RedisCluster`, whose annotations do not tell blocking calls from awaitable ones."""

REDIS_ERRORS = (redis.RedisError, RedisClusterException)

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_connect_timeout": 3,
    "socket_timeout": 10,
    "max_connections": 2**16,  # Each camera's thread may hold one.
    "retry": Retry(NoBackoff(), 0),  # Callers know what is safe to repeat.
}
_SENTINEL_URL = re.compile(r"(rediss?)\+sentinel://(.*@)?([^/?]+)/([^/?]+)(.*)")
_SENTINEL_PORT = 26379


class Unreachable(UserError):
    pass


@dataclass(frozen=True)
class Servers:
    results: RedisClient
    """Durable: results, tracker state and the camera list."""
    queues: RedisClient
    """Transient: pictures, motion and who is working."""

    @classmethod
    def connect(cls, results_url: str, queue_url: str | None = None) -> "Servers":
        results = connect(results_url)
        return cls(results, connect(queue_url) if queue_url else results)


def connect(url: str) -> RedisClient:
    """Refuses a server on which Tracklane would not be reliable."""
    location = expand(url)
    try:
        client = _through_sentinels(location) if "+sentinel://" in location else _to_server(location)
    except (ValueError, TypeError):
        raise UserError(
            f"{redact(url)} is not a Redis URL like redis://HOST:6379 or redis+sentinel://HOST,HOST/NAME."
        ) from None
    try:
        version, mode = _introduce(client)
        if int(version.partition(".")[0]) < 7:
            raise UserError(f"{redact(url)} is Redis {version}; 7.0 or later is needed.")
        if mode == "sentinel":
            name = next(iter(client.sentinel_masters()), "NAME")
            raise UserError(f"{redact(url)} is a Sentinel. Write redis+sentinel://HOST:PORT,HOST:PORT/{name}")
        if mode == "cluster":
            client.close()
            # The given name is kept: it may be all that still leads to the cluster once its nodes have moved.
            client = redis.RedisCluster.from_url(location, dynamic_startup_nodes=False, **_OPTIONS)
        _refuse_eviction(client, f"Redis at {redact(url)}")
    except REDIS_ERRORS as error:
        # The error names the host, which in a URL with a raw password may be a part of that password.
        cause = error.__context__.strerror if isinstance(error.__context__, OSError) else str(error)
        if isinstance(error, redis.sentinel.MasterNotFoundError):
            cause = "no Sentinel answers with a primary of that name"
        raise Unreachable(f"Cannot reach Redis at {redact(url)}: {cause or 'no answer'}") from None
    return client


def _to_server(location: str) -> RedisClient:
    client = redis.Redis.from_url(location, **_OPTIONS)
    pool = client.connection_pool

    class FollowsFailover(pool.connection_class):  # type: ignore[name-defined,misc]
        """After a failover behind one address, only a new connection leads to the new primary."""

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except ReadOnlyError:
                self.disconnect()
                pool.disconnect(inuse_connections=False)
                raise redis.ConnectionError("it is a read-only replica") from None

    pool.connection_class = FollowsFailover
    return client


def _through_sentinels(location: str) -> RedisClient:
    """For `redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB?OPTIONS`."""
    if not (found := _SENTINEL_URL.fullmatch(location)):
        raise ValueError(location)
    scheme, credentials, hosts, name, rest = found.groups("")
    settings = parse_url(f"{scheme}://{credentials}primary{rest}") | _OPTIONS
    del settings["host"]
    settings["ssl"] = bool(settings.pop("connection_class", None))
    own_login = {key: settings.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    addresses = (parse_url(f"redis://{host}") for host in hosts.split(","))
    sentinels = redis.Sentinel(
        [(each["host"], each.get("port", _SENTINEL_PORT)) for each in addresses],
        sentinel_kwargs=settings | own_login | {"db": 0, "socket_timeout": 1, "socket_connect_timeout": 1},
    )
    return sentinels.master_for(name, **settings)


def _introduce(client: RedisClient) -> tuple[str, str]:
    """The server's version, and whether it is `standalone`, a `cluster` or a `sentinel`. Anyone may ask."""
    try:
        reply = client.execute_command("HELLO")
    except redis.ResponseError as error:
        if "unknown command" not in str(error):
            raise
        return "6.0 or older", ""
    fields = dict(zip(reply[::2], reply[1::2], strict=True))
    return fields[b"version"].decode(), fields[b"mode"].decode()


def _facts(client: RedisClient) -> list[dict[str, Any]] | None:
    """INFO of the server, or of each of a cluster's primaries. None if our user may not ask."""
    try:
        if isinstance(client, redis.RedisCluster):
            return [client.get_redis_connection(node).info() for node in client.get_primaries()]
        return [client.info()]
    except NoPermissionError:
        return None


def _refuse_eviction(client: RedisClient, subject: str) -> None:
    """A server that drops keys when it is full would lose tracks and totals, and start recordings again."""
    for facts in _facts(client) or ():
        if facts.get("maxmemory") and (policy := facts.get("maxmemory_policy")) not in (None, "noeviction"):
            raise UserError(
                f"{subject} deletes keys when it is full (maxmemory-policy {policy}), which would lose "
                "results. Set its maxmemory-policy to noeviction."
            )


@functools.lru_cache(maxsize=4)
def is_copied(client: RedisClient) -> bool:
    """Whether the server may pass what is written on to a log on disk or to a replica."""
    if (servers := _facts(client)) is None:
        return True
    return any(facts.get("aof_enabled") or facts.get("connected_slaves") for facts in servers)


def writes_to_disk(client: RedisClient) -> bool:
    """True also if the server will not say."""
    with contextlib.suppress(redis.ResponseError):  # Hosted servers refuse CONFIG.
        if client.config_get("save").get("save"):
            return True
    servers = _facts(client)
    return servers is None or any(facts.get("aof_enabled") for facts in servers)


def now_microseconds(client: RedisClient) -> int:
    """Redis's clock, which all workers share."""
    seconds, microseconds = client.time()
    return int(seconds) * 10**6 + int(microseconds)


def read_streams(client: RedisClient, cursors: Iterable[tuple[str, bytes]], count: int) -> list[list[Any]]:
    """The entries after each (key, ID), in one round trip. No command spans cameras, so none blocks."""
    pipeline = client.pipeline(transaction=False)
    for key, cursor in cursors:
        pipeline.xrange(key, b"(" + cursor, count=count)
    return list(pipeline.execute())
