"""Consumer groups on result streams: making, moving and removing them. `group_member` reads through one."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from redis.exceptions import ResponseError

from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.reader import Stream

# Redis has no error code for a missing stream. UNBLOCKED ends a waiting read whose stream was deleted.
_MISSING = ("NOGROUP", "UNBLOCKED", "no such key", "requires the key to exist")


def is_missing(reply: object) -> bool:
    """Whether a reply is the error that says that a stream or its group does not exist."""
    return isinstance(reply, ResponseError) and any(words in str(reply) for words in _MISSING)


def _execute(pipeline: Any) -> list[Any]:
    """A pipeline's replies, with errors among them."""
    replies: list[Any] = pipeline.execute(raise_on_error=False)
    for reply in replies:
        if isinstance(reply, Exception):
            # The traceback makes a cycle that holds the callers' variables, so a `break` out of a user's
            # loop would not close its iterator until the next garbage collection.
            reply.__traceback__ = None
    return replies


def execute_existing(pipeline: Any) -> list[Any]:
    """A pipeline's replies, with None where the stream or its group is missing. Other errors are raised."""
    replies = [None if is_missing(reply) else reply for reply in _execute(pipeline)]
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def group_names(client: RedisClient, streams: Sequence[Stream]) -> list[set[str]]:
    """The names of each stream's consumer groups."""
    pipeline = client.pipeline(transaction=False)
    for stream in streams:
        pipeline.xinfo_groups(stream.key)
    return [
        {group["name"].decode(errors="replace") for group in groups or ()}
        for groups in execute_existing(pipeline)
    ]


class ConsumerGroup:
    """Creates, repositions and destroys a named Redis consumer group, on any number of streams.

    Redis keeps a separate group of that name on each stream.
    """

    def __init__(self, client: RedisClient, name: str) -> None:
        self._client = client
        self.name = name

    def create(self, positions: Mapping[Stream, bytes], make_streams: Collection[Stream]) -> set[Stream]:
        """Makes the group on each stream that lacks it, as having read up to the given ID.

        A missing stream is made if it is among `make_streams`. Returns the streams that have the group.
        """
        pipeline = self._client.pipeline(transaction=False)
        for stream, entry_id in positions.items():
            pipeline.xgroup_create(stream.key, self.name, entry_id, mkstream=stream in make_streams)
        ready = set()
        for stream, reply in zip(positions, _execute(pipeline), strict=True):
            if not isinstance(reply, Exception) or "BUSYGROUP" in str(reply):
                ready.add(stream)
            elif not is_missing(reply):
                raise reply
        return ready

    def try_to_create(self, stream: Stream, entry_id: bytes) -> None:
        """Makes the group and its stream, unless the group exists or Redis refuses, as when it is full."""
        with contextlib.suppress(ResponseError):
            self.create({stream: entry_id}, [stream])

    def move(self, positions: Mapping[Stream, bytes]) -> None:
        """Records that the group has read each stream up to the given ID. A lost group is made again."""
        pipeline = self._client.pipeline(transaction=False)
        for stream, entry_id in positions.items():
            pipeline.xgroup_setid(stream.key, self.name, entry_id)
        for stream, reply in zip(positions, _execute(pipeline), strict=True):
            if isinstance(reply, Exception):
                self.try_to_create(stream, positions[stream])

    def destroy(self, stream: Stream) -> None:
        with contextlib.suppress(ResponseError):  # The stream is gone.
            self._client.xgroup_destroy(stream.key, self.name)
