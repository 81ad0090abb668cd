"""The queues of inference requests, which all workers that serve a model share. Delivery is at least once.

A queue's entry only names the key that holds its request and pixels, so a newer frame can take an older one's
place in line.
"""

import contextlib
import zlib
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import redis
from msgspec import Struct
from numpy.typing import NDArray

from tracklane.engines.manifest import Manifest, Size
from tracklane.pipeline.domain.stage_messages import InferenceRequest, QueueEntry, decode_request, encode
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import Command, checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient, is_logged_or_replicated
from tracklane.pipeline.transport.reader import block_milliseconds

_GROUP = "inference"
_ABANDONED_MILLISECONDS = 5000
"""A request that its worker has not touched for this long is taken over by another."""
_FORGOTTEN_MILLISECONDS = 60_000
_KEEP_SECONDS = 600
"""A request that nobody takes or replaces for this long expires, and its camera asks again."""
_MAX_ENTRIES = 100_000

_STORE_UNREPLICATED = f"""
redis.set_repl(redis.REPL_NONE)
redis.call('HSET', KEYS[1], 'm', ARGV[1], 'p', ARGV[2])
redis.call('EXPIRE', KEYS[1], {_KEEP_SECONDS})
"""
_REPLACE = f"""
if redis.call('EXISTS', KEYS[1]) == 0 or #redis.call('XRANGE', KEYS[2], ARGV[3], ARGV[3]) == 0 then
    return 0
end
if redis.pcall('XPENDING', KEYS[2], '{_GROUP}', ARGV[3], ARGV[3], 1)[1] then return 1 end
{_STORE_UNREPLICATED}
return 2
"""


class Replacement(Enum):
    """How the attempt to replace a queued request went."""

    GONE = 0
    """The old request is not in the queue any more."""
    TAKEN = 1
    """A worker has already taken the old request."""
    DONE = 2


class ServedModel(Struct, frozen=True):
    """A model as an inference worker describes it to the decoders, so that they need no model files."""

    digest: str
    manifest: Manifest
    shards: int = 1
    """Over how many Redis Cluster slots its queues are spread."""

    def queue_for(self, camera: str, size: Size) -> str:
        """Returns the key of the queue that takes a camera's requests for the input size `size`."""
        return keys.request_queue(self.digest, size, zlib.crc32(camera.encode()) % self.shards)

    def queues_by_shard(self) -> list[dict[str, Size]]:
        """Returns, for each shard, its queues' keys and the input size of each."""
        return [
            {keys.request_queue(self.digest, size, shard): size for size in self.manifest.input.sizes}
            for shard in range(self.shards)
        ]


class Job(NamedTuple):
    """A request that a worker has taken from a queue."""

    entry: QueueEntry
    request: InferenceRequest
    pixels: NDArray[np.uint8]
    """(height, width, 3) RGB, already scaled for the model."""

    @property
    def queued(self) -> float:
        """When its queue entry was added, in Unix seconds. Replacing the request does not change this."""
        return StreamId.parse(self.entry.id).seconds


class Batch(NamedTuple):
    """Jobs from one queue, which the detector runs together."""

    key: str
    size: Size
    """The model's input size."""
    jobs: list[Job]
    attempts: int = 0
    """How many workers took it before, and never answered."""


def post(client: RedisClient, queue: str, request: InferenceRequest, pixels: NDArray[np.uint8]) -> QueueEntry:
    """Adds a request to the end of a queue."""
    key = keys.pixels(queue, request)
    header, data = encode(request), pixels.reshape(-1).data
    pipeline = client.pipeline(transaction=False)
    if is_logged_or_replicated(
        client
    ):  # A script keeps video out of the server's log, at the cost of copying it.
        pipeline.execute_command("EVAL", _STORE_UNREPLICATED, 1, key, header, data)
    else:
        pipeline.hset(key, mapping={"m": header, "p": data}).expire(key, _KEEP_SECONDS)
    pipeline.xadd(queue, {"k": key}, maxlen=_MAX_ENTRIES)
    return QueueEntry(queue, pipeline.execute()[-1], key)


def replace(
    client: RedisClient, entry: QueueEntry, request: InferenceRequest, pixels: NDArray[np.uint8]
) -> Replacement:
    """Puts a request in the place of one that is still waiting in its queue."""
    arguments = encode(request), pixels.reshape(-1).data, entry.id
    return Replacement(client.eval(_REPLACE, 2, entry.pixels_key, entry.queue, *arguments))


def is_waiting(client: RedisClient, entry: QueueEntry) -> bool:
    """Returns whether Redis still holds a request, which is so until a worker has finished with it."""
    return bool(client.exists(entry.pixels_key) and client.xrange(entry.queue, entry.id, entry.id))


def withdraw(client: RedisClient, entries: Sequence[QueueEntry]) -> None:
    """Removes requests from their queues."""
    commands: list[Command] = []
    for queue, entry_id, pixels_key in entries:
        commands += [("DEL", pixels_key), ("XDEL", queue, entry_id), ("XACK", queue, _GROUP, entry_id)]
    checked(execute_all(client, commands))


class RequestQueues:
    """One inference worker's end of a model's queues. Safe to use from several threads."""

    def __init__(self, client: RedisClient, model: ServedModel, worker: str) -> None:
        self._client = client
        self._worker = worker
        self.shards = model.queues_by_shard()
        self._sizes = {key: size for shard in self.shards for key, size in shard.items()}

    def take(self, queues: Sequence[str], count: int, wait_seconds: float) -> list[Batch]:
        """Takes up to `count` new requests from each of `queues`, which must be of one shard."""
        block = block_milliseconds(wait_seconds)
        try:
            streams = self._client.xreadgroup(_GROUP, self._worker, dict.fromkeys(queues, ">"), count, block)
        except redis.ResponseError as error:
            if "NOGROUP" not in str(error) and "UNBLOCKED" not in str(error):
                raise
            self.create_groups()
            return []
        batches = (self._fetch(key.decode(), entries) for key, entries in streams or ())
        return [batch for batch in batches if batch.jobs]

    def take_abandoned(self) -> list[Batch]:
        """Claims at most one request whose worker has died.

        It gets a batch of its own, since it may be what killed the worker.
        """
        pipeline = self._client.pipeline(transaction=False)
        for key in self._sizes:
            pipeline.xpending_range(key, _GROUP, "-", "+", 16, idle=_ABANDONED_MILLISECONDS)
        for key, abandoned in zip(self._sizes, pipeline.execute(raise_on_error=False), strict=True):
            if isinstance(abandoned, Exception):  # The queue is missing, and `take` makes it again.
                continue
            for each in abandoned:
                entries = self._client.xclaim(
                    key, _GROUP, self._worker, _ABANDONED_MILLISECONDS, [each["message_id"]]
                )
                batch = self._fetch(key, entries)
                if batch.jobs:
                    return [batch._replace(attempts=each["times_delivered"])]
        return []

    def hold(self, batch: Batch) -> None:
        """Renews this worker's claim on a slow batch, so that others do not take it for abandoned."""
        ids = [job.entry.id for job in batch.jobs]
        self._client.xclaim(batch.key, _GROUP, self._worker, 0, ids, justid=True)

    def finish(self, batch: Batch) -> None:
        """Removes a batch whose results have been sent."""
        withdraw(self._client, [job.entry for job in batch.jobs])

    def create_groups(self) -> None:
        """Creates the queues and their consumer group, where they are missing."""
        for key in self._sizes:
            with contextlib.suppress(redis.ResponseError):  # It exists.
                self._client.xgroup_create(key, _GROUP, "0", mkstream=True)

    def forget_dead_workers(self) -> None:
        """Removes from the consumer group the workers that have been idle for long."""
        for key in self._sizes:
            with contextlib.suppress(redis.ResponseError):  # The queue is missing.
                for worker in self._client.xinfo_consumers(key, _GROUP):
                    # Deleting a consumer would also hide its unfinished requests from the others.
                    if not worker["pending"] and worker["idle"] > _FORGOTTEN_MILLISECONDS:
                        self._client.xgroup_delconsumer(key, _GROUP, worker["name"])

    def _fetch(self, key: str, replies: list[Any]) -> Batch:
        """Fetches the requests that a queue's entries name, and deletes the entries that have none."""
        entries = [
            QueueEntry(key, entry_id, fields[b"k"].decode()) for entry_id, fields in replies if b"k" in fields
        ]
        stored = execute_all(self._client, [("HMGET", entry.pixels_key, "m", "p") for entry in entries])
        jobs = []
        for entry, (header, pixels) in zip(entries, checked(stored), strict=True):
            if header:
                request = decode_request(header)
                jobs.append(Job(entry, request, np.frombuffer(pixels, np.uint8).reshape(*request.content, 3)))
        # A restart of Redis keeps entries, but not their pixels.
        if empty := {entry_id for entry_id, _ in replies} - {job.entry.id for job in jobs}:
            self._client.pipeline(transaction=False).xdel(key, *empty).xack(key, _GROUP, *empty).execute()
        return Batch(key, self._sizes[key], jobs)
