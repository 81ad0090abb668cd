"""Acknowledges a consumer group's entries one by one, without a round trip for each."""

from collections import Counter, defaultdict
from typing import Any

from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient, pool_for_key


class Acknowledger:
    """Sends each XACK at once, and reads the replies later.

    An acknowledgement has left the process when `send` returns, so a crash does not take it back. One that
    fails is repeated by `confirm`.
    """

    def __init__(self, client: RedisClient, group: str) -> None:
        self._client = client
        self._group = group.encode()
        self._unconfirmed: dict[bytes, list[bytes]] = defaultdict(list)
        """Entry IDs, by their stream's key."""
        self._failed = False
        self._connection_of_key: dict[bytes, Any] = {}
        self._connection_of_pool: dict[Any, Any] = {}
        self._replies_due: Counter[Any] = Counter()

    def send(self, key: bytes, entry_id: bytes) -> None:
        """Acknowledges one entry. It raises no error of Redis."""
        self._unconfirmed[key].append(entry_id)
        if self._failed:
            return
        self._failed = True  # Until it is sent, since Ctrl-C may come between any two of these lines.
        try:
            connection = self._connection_of_key.get(key) or self._borrow_connection(key)
            connection.send_command(b"XACK", key, self._group, entry_id, check_health=False)
        except REDIS_ERRORS:
            return
        self._replies_due[connection] += 1
        self._failed = False

    def confirm(self) -> None:
        """Returns once Redis has all that was sent. After an error it may be called again."""
        if not self._unconfirmed:
            return
        self._read_replies()
        if self._failed:
            pipeline = self._client.pipeline(transaction=False)
            for key, entry_ids in self._unconfirmed.items():
                pipeline.xack(key, self._group, *entry_ids)
            pipeline.execute()
        self._unconfirmed.clear()
        self._failed = False

    def _borrow_connection(self, key: bytes) -> Any:
        pool = pool_for_key(self._client, key)
        if pool not in self._connection_of_pool:
            self._connection_of_pool[pool] = pool.get_connection()
        self._connection_of_key[key] = self._connection_of_pool[pool]
        return self._connection_of_key[key]

    def _read_replies(self) -> None:
        """Reads the replies that are due, and gives the connections back to their pools."""
        try:
            if not self._failed:
                self._failed = True
                for connection, count in self._replies_due.items():
                    for _ in range(count):
                        connection.read_response()
                self._failed = False
        except REDIS_ERRORS:
            pass
        finally:
            self._replies_due.clear()
            self._connection_of_key.clear()
            while self._connection_of_pool:
                pool, connection = self._connection_of_pool.popitem()
                if self._failed:
                    connection.disconnect()  # Its next user must not get our unread replies.
                pool.release(connection)
