"""Reads the cameras' journals, which are queues: an entry is deleted once the history has it."""

from collections.abc import Collection, Iterator, Mapping

from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import Command, checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.group_member import GroupMember
from tracklane.pipeline.transport.reader import (
    Batch,
    Entry,
    ResultReader,
    Stream,
    Topic,
    after,
    parse_entries,
)

GROUP = "tracklane-history"
_KEYS_PER_SCAN = 1000


class JournalReader:
    """One of the consumers that share the journals. What it reads stays its own until it `confirm`s that."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._member = GroupMember(client, GROUP)

    @property
    def is_settled(self) -> bool:
        """Whether an empty read means that there is nothing to read. See `GroupMember.is_settled`."""
        return self._member.is_settled

    def stray_cameras(self) -> set[str]:
        """Returns the names of the removed cameras that have a journal. It scans all of Redis."""
        found = self._client.scan_iter(keys.journal("*"), count=_KEYS_PER_SCAN, _type="stream")
        names = {keys.camera_of_results(key.decode(errors="surrogateescape")) for key in found}
        return names - ResultReader(self._client).listed_cameras()

    def read(self, cameras: Collection[str], count: int) -> Batch:
        """Returns up to `count` entries of each camera. One that was trimmed meanwhile has empty `data`."""
        streams = [_stream_of(name) for name in cameras]
        self._member.join(streams, expected=())
        return self._member.read(streams, count)

    def waiting(self, camera: str) -> Iterator[Entry]:
        """Yields a camera's entries, oldest first, without taking them. Any thread may call it."""
        return ResultReader(self._client).forwards(_stream_of(camera))

    def confirm(self, batch: Batch) -> None:
        """Acknowledges and deletes entries that are safely stored."""
        commands: list[Command] = []
        for stream, entries in batch.items():
            ids = [entry.id for entry in entries]
            commands += [("XDEL", stream.key, *ids), ("XACK", stream.key, GROUP, *ids)]
        checked(execute_all(self._client, commands))

    def leave(self) -> None:
        """Hands what is not confirmed back to the other consumers."""
        self._member.leave()


def peek(
    client: RedisClient, cursors: Mapping[str, bytes | None], count: int
) -> Iterator[tuple[bytes | None, list[Entry]]]:
    """Yields for each camera the ID of its oldest entry, and its newest `count` entries after the cursor.

    It takes no entry from the history's workers.
    """
    pipeline = client.pipeline(transaction=False)
    for camera, cursor in cursors.items():
        key = _stream_of(camera).key
        pipeline.xrange(key, count=1).xrevrange(key, min=after(cursor) if cursor else "-", count=count)
    replies = pipeline.execute()
    for oldest, newest in zip(replies[::2], replies[1::2], strict=True):
        yield oldest[0][0] if oldest else None, parse_entries(reversed(newest))


def _stream_of(camera: str) -> Stream:
    return Stream(camera, Topic.EVENTS, keys.journal(camera).encode(errors="surrogateescape"))
