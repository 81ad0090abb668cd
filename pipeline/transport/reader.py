"""Reads the cameras' public result streams. Everything that consumes results is built on this module."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, is_cluster

BEGINNING = b"0-0"
"""An ID that is lower than that of any entry."""
_PAGE_ENTRIES = 1000
_KEYS_PER_SCAN = 1000

decode_frame = msgspec.json.Decoder(FrameMessage).decode
decode_event = msgspec.json.Decoder(EventMessage).decode


class Topic(StrEnum):
    """One of the two kinds of result. Each camera has a stream of each."""

    TRACKS = "tracks"
    EVENTS = "events"

    def stream(self, camera: str) -> "Stream":
        key = keys.tracks(camera) if self is Topic.TRACKS else keys.events(camera)
        return Stream(camera, self, key.encode(errors="surrogateescape"))


class Stream(NamedTuple):
    """One camera's tracks or events. Get one from `Topic.stream`."""

    camera: str
    topic: Topic
    key: bytes


class Entry(NamedTuple):
    """One message as its stream holds it."""

    id: bytes
    """As Redis spells it. `StreamId` parses it."""
    data: bytes
    """The message's JSON, for `decode_frame` or `decode_event`."""


Batch = dict[Stream, list[Entry]]
"""The entries that one read gave, oldest first. Streams that gave none are left out."""


def each_entry(batch: Batch) -> Iterator[tuple[Stream, Entry]]:
    """A batch's entries with their streams, one stream after another."""
    return ((stream, entry) for stream, entries in batch.items() for entry in entries)


def after(entry_id: bytes) -> bytes:
    """Returns this ID as an exclusive bound, so that a range read in either direction starts past it."""
    return b"(" + entry_id


def parse_entries(reply: Iterable[tuple[bytes, dict[bytes, bytes]]]) -> list[Entry]:
    """The entries in a reply of Redis. One that has been trimmed since its delivery has empty `data`."""
    return [Entry(entry_id, fields.get(b"data", b"")) for entry_id, fields in reply]


def parse_batch(streams: Iterable[Stream], reply: Iterable[Sequence[Any]]) -> Batch:
    """The entries in a reply to XREAD or XREADGROUP."""
    by_key = {key: entries for key, entries in reply if entries}
    return {stream: parse_entries(by_key[stream.key]) for stream in streams if stream.key in by_key}


def block_milliseconds(seconds: float) -> int | None:
    """The BLOCK argument of a read that may wait this long. Redis would take 0 to mean for ever."""
    return round(seconds * 1000) or None


class ResultReader:
    """Reads result streams, and keeps no position of its own.

    It uses only the public keys and no scripts, so it needs no more rights than a user's program has.
    A method that takes many streams makes one round trip, or one to each node of a cluster.
    """

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self.can_block = not is_cluster(client)
        """Whether a read can wait for entries. On a cluster no command may span cameras, so none does."""

    def listed_cameras(self) -> set[str]:
        """The names of the cameras that the pipeline has at present."""
        return {name.decode(errors="surrogateescape") for name in self._client.smembers(keys.CAMERA_NAMES)}

    def stored_cameras(self, topic: Topic) -> set[str]:
        """The names of the cameras that have a stream, removed ones included. It scans all of Redis."""
        found = self._client.scan_iter(topic.stream("*").key, count=_KEYS_PER_SCAN, _type="stream")
        return {keys.camera_of_results(key.decode(errors="surrogateescape")) for key in found}

    def exists(self, stream: Stream) -> bool:
        return bool(self._client.exists(stream.key))

    def read(self, starts: Iterable[tuple[Stream, bytes]], count: int) -> list[list[Entry]]:
        """Up to `count` entries of each stream, oldest first. A start is an entry's ID, or `after` one."""
        pipeline = self._client.pipeline(transaction=False)
        for stream, start in starts:
            pipeline.xrange(stream.key, start, count=count)
        return [parse_entries(reply) for reply in pipeline.execute()]

    def read_new(self, cursors: Mapping[Stream, bytes], count: int, wait: float = 0.0) -> Batch:
        """Up to `count` entries of each stream, after the ID that `cursors` gives for it.

        If there are none and `can_block` is true, it blocks for up to `wait` seconds.
        """
        if cursors and self.can_block:
            by_key = {stream.key: entry_id for stream, entry_id in cursors.items()}
            return parse_batch(cursors, self._client.xread(by_key, count, block_milliseconds(wait)))
        replies = self.read(((stream, after(entry_id)) for stream, entry_id in cursors.items()), count)
        return {stream: entries for stream, entries in zip(cursors, replies, strict=True) if entries}

    def read_back(self, ends: Iterable[tuple[Stream, bytes]], count: int) -> list[list[Entry]]:
        """Up to `count` entries of each stream, newest first, going back from the given ID."""
        pipeline = self._client.pipeline(transaction=False)
        for stream, end in ends:
            pipeline.xrevrange(stream.key, end, count=count)
        return [parse_entries(reply) for reply in pipeline.execute()]

    def newest(self, streams: Iterable[Stream], count: int = 1) -> list[list[Entry]]:
        """The last `count` entries of each stream, newest first."""
        return self.read_back(((stream, b"+") for stream in streams), count)

    def forwards(self, stream: Stream) -> Iterator[Entry]:
        """All of a stream's entries, oldest first."""
        start = BEGINNING
        while entries := self.read([(stream, start)], _PAGE_ENTRIES)[0]:
            yield from entries
            start = after(entries[-1].id)

    def backwards(self, stream: Stream, end: bytes = b"+") -> Iterator[Entry]:
        """All of a stream's entries up to the ID `end`, newest first."""
        while entries := self.read_back([(stream, end)], _PAGE_ENTRIES)[0]:
            yield from entries
            end = after(entries[-1].id)

    def oldest_after_trimming(self, stream: Stream) -> Entry | None:
        """The oldest entry of an existing stream, or None unless earlier ones have been trimmed."""
        info = self._client.xinfo_stream(stream.key)
        if not info["length"] or info["entries-added"] == info["length"]:
            return None
        return parse_entries([info["first-entry"]])[0]
