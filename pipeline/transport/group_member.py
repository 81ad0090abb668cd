"""Reads result streams as one consumer of a group, so that each entry is handled at least once.

Redis calls an entry "pending" from its delivery to a consumer until that consumer acknowledges it. A
consumer that holds pending entries sends heartbeats, by which the others tell a slow one from a dead one.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tracklane.pipeline.transport.acknowledgements import Acknowledger
from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient, is_cluster
from tracklane.pipeline.transport.groups import ConsumerGroup, execute_existing, group_names, is_missing
from tracklane.pipeline.transport.reader import (
    BEGINNING,
    Batch,
    Entry,
    Stream,
    block_milliseconds,
    parse_batch,
)

HEARTBEAT_SECONDS = 1.0
DEAD_SECONDS = 5.0
"""How long a consumer may be silent before the others take its pending entries."""
FORGET_SECONDS = 60.0
"""How long a consumer with nothing pending may be silent before it is removed from the group."""
_SWEEP_SECONDS = 2.0
_UNSETTLED_SWEEP_SECONDS = 0.1
_ENTRIES_PER_CLAIM = 1000

_LEFT_PREFIX = b"tracklane-left-"
"""The name prefix of a placeholder consumer, which holds the pending entries of a consumer that has left."""
_NEW, _OWN_PENDING = b">", b"0"
_FAR_FUTURE = b"9999999999999999-0"
"""An ID above any entry's. Reading after it returns nothing, but resets the consumer's idle time."""


class GroupMember:
    """One consumer in a group. Acknowledge all of a batch before reading the next, or it is given again.

    Entries that a dead or departed consumer left pending come before their stream's new ones. A method
    that raises an error of Redis may be called again, and nothing is lost.
    """

    def __init__(self, client: RedisClient, group: str, name: str | None = None) -> None:
        """Without a `name` it makes up one that no other consumer has."""
        self._client = client
        self._group = ConsumerGroup(client, group)
        self._name = (name or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}").encode()
        self._acknowledger = Acknowledger(client, group)
        self._joined: dict[Stream, float] = {}
        """The streams that are known to have the group, and when we joined each, on the monotonic clock."""
        self._unsettled: set[Stream] = set()
        """Streams that are not read yet, because a consumer that may be dead holds earlier entries."""
        self._backlogged: set[Stream] = set()
        """Streams with entries that are pending for this consumer, and that `read` has yet to return."""
        self._holding: Collection[Stream] = ()
        """The streams that get heartbeats. Another thread reads it, so it is only ever replaced."""
        self._sweep_at = 0.0
        self._must_rejoin = False
        self._interrupted = False
        """Whether a Redis error has occurred since the last `_sweep`."""
        self._patient_until = 0.0
        """The end of the grace period after a Redis error, in which no silent consumer is taken for dead."""
        self._left = threading.Event()
        self._heartbeats: threading.Thread | None = None

    @property
    def is_settled(self) -> bool:
        """Whether an empty read means that there is nothing to read.

        It is False while pending entries are still to be returned, while a consumer that may be dead holds
        some, and while the group must be joined again.
        """
        return not (self._unsettled or self._backlogged or self._must_rejoin)

    def start_after(self, entries: Mapping[Stream, Entry | None]) -> None:
        """Creates the group, positioned just after the given entry in each stream for which one is given.

        It does nothing if any of the streams already has the group.
        """
        if not any(self._group.name in names for names in group_names(self._client, list(entries))):
            positions = {stream: entry.id for stream, entry in entries.items() if entry}
            self._group.create(positions, make_streams=())

    def join(self, streams: Iterable[Stream], expected: Collection[Stream]) -> None:
        """Joins the group on these streams, making it at the oldest entry where it is missing.

        A stream that does not exist is made if results are `expected` in it, and otherwise passed over.
        """
        positions = {stream: BEGINNING for stream in streams if stream not in self._joined}
        for stream in self._group.create(positions, expected):
            self._joined[stream] = time.monotonic()
            self.check_soon()
        self._must_rejoin = False

    def read(self, streams: Collection[Stream], count: int, wait: float = 0.0) -> Batch:
        """Up to `count` entries of each joined stream. `wait` is as for `ResultReader.read_new`."""
        if self._heartbeats is None:
            self._left = threading.Event()
            self._heartbeats = threading.Thread(target=self._send_heartbeats, args=[self._left], daemon=True)
            self._heartbeats.start()
        try:
            self._acknowledger.confirm()
            if time.monotonic() >= self._sweep_at:
                self._sweep([stream for stream in streams if stream in self._joined])
            batch = self._fetch(streams, count, wait)
        except REDIS_ERRORS as error:
            self.check_soon()  # A reply may have been lost, and its entries are pending under our name.
            if is_missing(error):
                return {}
            self._interrupted = True
            raise
        self._holding = self._backlogged.union(batch)
        return batch

    def read_ahead(self, streams: Collection[Stream], count: int) -> Batch:
        """Up to `count` new entries of each joined stream, for a caller that still holds earlier ones."""
        starts = {stream: _NEW for stream in streams if stream in self._joined}
        self.check_soon()  # A reply may be lost.
        self._acknowledger.confirm()
        batch = parse_batch(starts, self._read_all(starts, count))
        self._holding = {*self._holding, *batch}
        return batch

    def acknowledge(self, stream: Stream, entry: Entry) -> None:
        """Tells Redis that an entry has been handled, without waiting for the reply."""
        self._acknowledger.send(stream.key, entry.id)

    def check_soon(self) -> None:
        """Makes the next read begin by looking for entries that were left pending."""
        self._sweep_at = 0.0

    def leave(self) -> None:
        """Hands back what is not acknowledged, for any consumer to take at once, and leaves the group.

        It may `join` again afterwards.
        """
        self._left.set()
        if self._heartbeats and self._heartbeats is not threading.current_thread():
            self._heartbeats.join(HEARTBEAT_SECONDS)  # A late heartbeat would put us back in the group.
        self._heartbeats = None
        self._holding = ()
        streams = list(self._joined)
        self._joined.clear()
        self._must_rejoin = True
        self._acknowledger.confirm()
        placeholder = _LEFT_PREFIX + secrets.token_hex(8).encode()
        ours = [
            (stream, consumer["pending"])
            for stream, consumers in zip(streams, self._list_consumers(streams), strict=True)
            for consumer in consumers or ()
            if consumer["name"] == self._name
        ]
        holders = [(stream, self._name) for stream, pending in ours if pending]
        self._transfer(holders, placeholder, min_idle=0, new_idle=DEAD_SECONDS)
        self._remove([(stream, self._name) for stream, _ in ours])

    def _fetch(self, streams: Collection[Stream], count: int, wait: float) -> Batch:
        """Reads our own pending entries where there are any, and new ones elsewhere."""
        self._unsettled.intersection_update(streams)
        self._backlogged.intersection_update(streams)
        starts = {
            stream: _OWN_PENDING if stream in self._backlogged else _NEW
            for stream in streams
            if stream in self._joined and stream not in self._unsettled
        }
        if starts and not is_cluster(self._client):
            by_key = {stream.key: start for stream, start in starts.items()}
            block = block_milliseconds(wait)
            reply = self._client.xreadgroup(self._group.name, self._name, by_key, count, block)
        else:
            reply = self._read_all(starts, count)
        batch = parse_batch(starts, reply)
        drained = self._backlogged.intersection(starts).difference(batch)
        self._backlogged -= drained
        if drained:  # Without their new entries, the batch would wrongly say that there are none.
            batch |= parse_batch(drained, self._read_all(dict.fromkeys(drained, _NEW), count))
        return batch

    def _read_all(self, starts: Mapping[Stream, bytes], count: int) -> list[Any]:
        """The joined replies of `_read_each`. A missing group is looked for at the next read."""
        replies = self._read_each(starts, count)
        if None in replies:
            self.check_soon()
        return [pair for each in replies for pair in each or ()]

    def _read_each(self, starts: Mapping[Stream, bytes], count: int) -> list[Any]:
        """The replies to one XREADGROUP for each stream, with None where the group is missing."""
        pipeline = self._client.pipeline(transaction=False)
        command = "XREADGROUP", "GROUP", self._group.name, self._name, "COUNT", count, "STREAMS"
        for stream, start in starts.items():
            if is_cluster(self._client):
                # Left to itself, redis-py would ask the server where the key is, for every command.
                node = self._client.get_node_from_key(stream.key)
                pipeline.execute_command(*command, stream.key, start, target_nodes=node)
            else:
                pipeline.execute_command(*command, stream.key, start)
        return execute_existing(pipeline)

    def _sweep(self, streams: list[Stream]) -> None:
        """Takes over the pending entries of dead consumers, and removes consumers that are long gone."""
        now = time.monotonic()
        replies = self._list_consumers(streams)
        if self._interrupted:
            # While Redis was away no consumer could send heartbeats, so silence proves nothing yet.
            self._interrupted, self._patient_until = False, now + DEAD_SECONDS
        dead, gone, quiet, unsettled = [], [], [], set()
        for stream, consumers in zip(streams, replies, strict=True):
            if consumers is None:
                del self._joined[stream]
                self._must_rejoin = True
                self._backlogged.discard(stream)
            for consumer in consumers or ():
                name, silence = consumer["name"], consumer["idle"] / 1000
                has_left = name.startswith(_LEFT_PREFIX)
                if name == self._name:
                    if consumer["pending"]:
                        self._backlogged.add(stream)
                    elif silence > FORGET_SECONDS / 2:
                        quiet.append(stream)
                elif not consumer["pending"]:
                    if has_left or silence > FORGET_SECONDS:
                        gone.append((stream, name))
                elif has_left or (silence > DEAD_SECONDS and now >= self._patient_until):
                    dead.append((stream, name))
                elif silence >= now - self._joined[stream]:
                    unsettled.add(stream)  # It has not been heard since we joined, so it may be our own past.
        self._unsettled = unsettled
        self._touch(quiet)
        self._remove(gone)
        self._backlogged.update(stream for stream, _ in dead)
        # Claiming an entry resets its idle time, so of two consumers that try, only one gets it.
        self._transfer(dead, self._name, min_idle=DEAD_SECONDS, new_idle=0)
        self._sweep_at = now + (_UNSETTLED_SWEEP_SECONDS if unsettled or dead else _SWEEP_SECONDS)

    def _list_consumers(self, streams: list[Stream]) -> list[list[dict[str, Any]] | None]:
        """The group's consumers in each stream, or None where the group is missing."""
        pipeline = self._client.pipeline(transaction=False)
        for stream in streams:
            pipeline.xinfo_consumers(stream.key, self._group.name)
        return execute_existing(pipeline)

    def _transfer(
        self, holders: list[tuple[Stream, bytes]], receiver: bytes, min_idle: float, new_idle: float
    ) -> None:
        """Moves to `receiver` (XCLAIM) these consumers' pending entries that are idle for `min_idle` seconds.

        Their idle time is then set to `new_idle` seconds. Redis drops those that have been trimmed.
        """
        group, min_milliseconds = self._group.name, round(min_idle * 1000)
        while holders:
            pipeline = self._client.pipeline(transaction=False)
            for stream, name in holders:
                pipeline.xpending_range(
                    stream.key, group, "-", "+", _ENTRIES_PER_CLAIM, name, idle=min_milliseconds
                )
            found = [each for each in zip(holders, execute_existing(pipeline), strict=True) if each[1]]
            for (stream, _), pending in found:
                entry_ids = [each["message_id"] for each in pending]
                idle = round(new_idle * 1000)
                pipeline.xclaim(stream.key, group, receiver, min_milliseconds, entry_ids, idle, justid=True)
            execute_existing(pipeline)
            holders = [holder for holder, pending in found if len(pending) == _ENTRIES_PER_CLAIM]

    def _remove(self, consumers: list[tuple[Stream, bytes]]) -> None:
        """Deletes consumers from the group. They must have nothing pending, which Redis would discard."""
        pipeline = self._client.pipeline(transaction=False)
        for stream, name in consumers:
            pipeline.xgroup_delconsumer(stream.key, self._group.name, name)
        execute_existing(pipeline)

    def _touch(self, streams: Iterable[Stream]) -> None:
        """Shows the other consumers of these streams that we are alive."""
        self._read_each(dict.fromkeys(streams, _FAR_FUTURE), 1)

    def _send_heartbeats(self, left: threading.Event) -> None:
        while not left.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(*REDIS_ERRORS):
                self._touch(self._holding)
