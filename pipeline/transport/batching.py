"""Sends many commands in one round trip, for the paths that run with every frame.

On a single server this bypasses redis-py's pipeline, which takes longer over a command than Redis does. On a
cluster it cannot, so there redis-py reshapes the replies of some commands, such as those that read streams.
"""

from collections.abc import Callable, Sequence
from typing import Any

import hiredis
from redis.commands.core import Script
from redis.exceptions import NoScriptError, ResponseError

from tracklane.pipeline.transport.connection import RedisClient, is_cluster

Command = tuple[str | bytes | int | float, ...]
"""A command's name and its arguments."""
ScriptCall = tuple[Sequence[str], Sequence[str | bytes | int | float]]
"""The keys and the arguments of one call of a Lua script."""

pack_command: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]
"""Returns a command in Redis's protocol, which is also how its log holds commands."""


def execute_all(client: RedisClient, commands: Sequence[Command]) -> list[Any]:
    """Returns each command's reply, which is a `ResponseError` if Redis refused it."""
    if not commands:
        return []
    if is_cluster(client):
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute(raise_on_error=False))
    connection = client.connection_pool.get_connection()
    try:
        connection.send_packed_command([b"".join(map(pack_command, commands))], check_health=False)
        return [_read_reply(connection) for _ in commands]
    except BaseException:
        connection.disconnect()  # Its next user must not get our unread replies.
        raise
    finally:
        client.connection_pool.release(connection)


def call_all(client: RedisClient, script: Script, calls: Sequence[ScriptCall]) -> list[Any]:
    """Runs a Lua script once for each call, and returns the replies as `execute_all` does."""
    replies = execute_all(
        client, [("EVALSHA", script.sha, len(keys), *keys, *arguments) for keys, arguments in calls]
    )
    for index, reply in enumerate(replies):
        if isinstance(reply, NoScriptError):
            try:
                replies[index] = script(*calls[index], client=client)  # This teaches it to the server.
            except ResponseError as error:
                replies[index] = error
    return replies


def checked(replies: list[Any]) -> list[Any]:
    """Returns the replies, or raises the first that is an error."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _read_reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except ResponseError as error:
        return error
