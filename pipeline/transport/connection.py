"""Connects to Redis. A cluster, or the primary that Sentinels name, is then used like a single server."""

import contextlib
import functools
import re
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
"""Every error that a command may raise."""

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
    """Redis does not answer, or does not accept the login."""


@dataclass(frozen=True)
class Servers:
    """The clients for Redis's two roles. One server may play both."""

    results: RedisClient
    """Holds what must last: results, tracker state and the camera list."""
    queues: RedisClient
    """Holds what may be lost: the queues between the stages, previews and heartbeats."""

    @classmethod
    def connect(cls, results_url: str, queue_url: str | None = None) -> "Servers":
        results = connect(results_url)
        return cls(results, connect(queue_url) if queue_url else results)


def connect(url: str) -> RedisClient:
    """Returns a client for a Redis URL. A server that is too old or that evicts keys is refused."""
    location = expand(url)
    try:
        client = _through_sentinels(location) if "+sentinel://" in location else _to_server(location)
    except (ValueError, TypeError):
        raise UserError(
            f"{redact(url)} is not a Redis URL like redis://HOST:6379 or redis+sentinel://HOST,HOST/NAME."
        ) from None
    try:
        version, mode = _version_and_mode(client)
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
        raise Unreachable(f"Cannot reach Redis at {redact(url)}: {cause_of_failure(error)}") from None
    return client


def cause_of_failure(error: Exception) -> str:
    """Why a command or a connection failed, in a few words for the user."""
    if isinstance(error, redis.sentinel.MasterNotFoundError):
        return "no Sentinel answers with a primary of that name"
    # The error names the host, which in a URL with a raw password may be a part of that password.
    cause = error.__context__.strerror if isinstance(error.__context__, OSError) else str(error)
    return cause or "no answer"


def is_refusal(error: Exception) -> bool:
    """Whether a Redis error is permanent: permission is denied, or a key holds the wrong type of value."""
    return isinstance(error, NoPermissionError) or "WRONGTYPE" in str(error)


def is_cluster(client: RedisClient) -> bool:
    return isinstance(client, redis.RedisCluster)


def pool_for_key(client: RedisClient, key: bytes) -> Any:
    """The connection pool of the server that holds a key."""
    server = client.get_redis_connection(client.get_node_from_key(key)) if is_cluster(client) else client
    return server.connection_pool


def _to_server(location: str) -> RedisClient:
    """A client for one address."""
    client = redis.Redis.from_url(location, **_OPTIONS)
    pool = client.connection_pool

    class FollowsFailover(pool.connection_class):  # type: ignore[name-defined,misc]
        """Disconnects from a server that has become a replica. Its address may lead to the new primary."""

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
    """A client for `redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB?OPTIONS`."""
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


def _version_and_mode(client: RedisClient) -> tuple[str, str]:
    """The server's version, and whether it is `standalone`, a `cluster` or a `sentinel`."""
    try:
        reply = client.execute_command("HELLO")  # Unlike INFO, it is open to every user.
    except redis.ResponseError as error:
        if "unknown command" not in str(error):
            raise
        return "6.0 or older", ""
    fields = dict(zip(reply[::2], reply[1::2], strict=True))
    return fields[b"version"].decode(), fields[b"mode"].decode()


def _server_info(client: RedisClient) -> list[dict[str, Any]] | None:
    """INFO of the server, or of each of a cluster's primaries. None if our user may not ask."""
    try:
        if is_cluster(client):
            return [client.get_redis_connection(node).info() for node in client.get_primaries()]
        return [client.info()]
    except NoPermissionError:
        return None


def _refuse_eviction(client: RedisClient, subject: str) -> None:
    """Refuses a server that drops keys when full: it would lose results, and start recordings again."""
    for info in _server_info(client) or ():
        if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) not in (None, "noeviction"):
            raise UserError(
                f"{subject} deletes keys when it is full (maxmemory-policy {policy}), which would lose "
                "results. Set its maxmemory-policy to noeviction."
            )


@functools.lru_cache(maxsize=4)
def is_logged_or_replicated(client: RedisClient) -> bool:
    """Whether the server may pass what is written on to a log on disk or to a replica."""
    if (servers := _server_info(client)) is None:
        return True
    return any(info.get("aof_enabled") or info.get("connected_slaves") for info in servers)


def writes_to_disk(client: RedisClient) -> bool:
    """Whether the server saves snapshots or keeps a log on disk. True also if it will not say."""
    with contextlib.suppress(redis.ResponseError):  # Hosted servers refuse CONFIG.
        if client.config_get("save").get("save"):
            return True
    servers = _server_info(client)
    return servers is None or any(info.get("aof_enabled") for info in servers)


def now_microseconds(client: RedisClient) -> int:
    """The Unix time on Redis's clock, which all workers share."""
    seconds, microseconds = client.time()
    return int(seconds) * 10**6 + int(microseconds)
