"""The queues of pictures that all inference workers of one model share. Delivery is at least once.

An entry only names the key that holds its picture, so a newer picture can take an older one's place in line.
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
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient, is_copied

_GROUP = "inference"
_ABANDONED_MILLISECONDS = 5000
_FORGOTTEN_MILLISECONDS = 60_000
_KEEP_SECONDS = 600
"""A picture that nobody takes or replaces for so long goes, and its camera asks again."""
_MAX_ENTRIES = 100_000

_STORE_UNCOPIED = f"""
redis.set_repl(redis.REPL_NONE)
redis.call('HSET', KEYS[1], 'm', ARGV[1], 'p', ARGV[2])
redis.call('EXPIRE', KEYS[1], {_KEEP_SECONDS})
"""
_REPLACE = f"""
if redis.call('EXISTS', KEYS[1]) == 0 or #redis.call('XRANGE', KEYS[2], ARGV[3], ARGV[3]) == 0 then
    return 0
end
if redis.pcall('XPENDING', KEYS[2], '{_GROUP}', ARGV[3], ARGV[3], 1)[1] then return 1 end
{_STORE_UNCOPIED}
return 2
"""


class Replacing(Enum):
    GONE = 0
    TAKEN = 1
    DONE = 2


class ServedModel(Struct, frozen=True):
    """What an inference worker tells the decoders, so that they need no model files."""

    digest: str
    manifest: Manifest
    shards: int = 1

    def queue_for(self, camera: str, size: Size) -> str:
        return keys.pictures(self.digest, size, zlib.crc32(camera.encode()) % self.shards)

    def queues_by_shard(self) -> list[dict[str, Size]]:
        return [
            {keys.pictures(self.digest, size, shard): size for size in self.manifest.input.sizes}
            for shard in range(self.shards)
        ]


class Job(NamedTuple):
    posted: QueueEntry
    request: InferenceRequest
    pixels: NDArray[np.uint8]

    @property
    def queued(self) -> float:
        """When its place in the queue was taken, in Unix seconds."""
        return int(self.posted.id.partition(b"-")[0]) / 1000


def post(client: RedisClient, queue: str, picture: InferenceRequest, pixels: NDArray[np.uint8]) -> QueueEntry:
    key = keys.pixels(queue, picture.request_id, picture.camera)
    header, data = encode(picture), pixels.reshape(-1).data
    pipeline = client.pipeline(transaction=False)
    if is_copied(client):  # A script keeps video out of the log, at the cost of copying it.
        pipeline.execute_command("EVAL", _STORE_UNCOPIED, 1, key, header, data)
    else:
        pipeline.hset(key, mapping={"m": header, "p": data}).expire(key, _KEEP_SECONDS)
    return QueueEntry(queue, pipeline.xadd(queue, {"k": key}, maxlen=_MAX_ENTRIES).execute()[-1], key)


def replace(
    client: RedisClient, posted: QueueEntry, picture: InferenceRequest, pixels: NDArray[np.uint8]
) -> Replacing:
    arguments = encode(picture), pixels.reshape(-1).data, posted.id
    return Replacing(client.eval(_REPLACE, 2, posted.pixels, posted.queue, *arguments))


def is_waiting(client: RedisClient, posted: QueueEntry) -> bool:
    return bool(client.exists(posted.pixels) and client.xrange(posted.queue, posted.id, posted.id))


def withdraw(client: RedisClient, pictures: Sequence[QueueEntry]) -> None:
    pipeline = client.pipeline(transaction=False)
    for queue, entry, pixels in pictures:
        pipeline.delete(pixels)
        pipeline.xdel(queue, entry).xack(queue, _GROUP, entry)
    pipeline.execute()


class Batch(NamedTuple):
    key: str
    size: Size
    jobs: list[Job]
    attempts: int = 0
    """How many workers took it before, and never answered."""


class RequestQueues:
    """One worker's end of a model's queues. Safe to use from several threads."""

    def __init__(self, client: RedisClient, model: ServedModel, worker: str) -> None:
        self._client = client
        self._worker = worker
        self.shards = model.queues_by_shard()
        self._sizes = {key: size for shard in self.shards for key, size in shard.items()}

    def take(self, queues: Sequence[str], count: int, wait_seconds: float) -> list[Batch]:
        """Up to `count` new pictures from each of some queues of one shard."""
        block = round(wait_seconds * 1000) or None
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
        """One picture whose worker died. It goes alone, since it may be what killed that."""
        pipeline = self._client.pipeline(transaction=False)
        for key in self._sizes:
            pipeline.xpending_range(key, _GROUP, "-", "+", 16, idle=_ABANDONED_MILLISECONDS)
        for key, abandoned in zip(self._sizes, pipeline.execute(raise_on_error=False), strict=True):
            # A queue that is missing holds nothing; `take` makes it again.
            for each in abandoned if isinstance(abandoned, list) else ():
                entries = self._client.xclaim(
                    key, _GROUP, self._worker, _ABANDONED_MILLISECONDS, [each["message_id"]]
                )
                if (batch := self._fetch(key, entries)).jobs:
                    return [batch._replace(attempts=each["times_delivered"])]
        return []

    def hold(self, batch: Batch) -> None:
        """Shows that a slow batch is not abandoned."""
        ids = [job.posted.id for job in batch.jobs]
        self._client.xclaim(batch.key, _GROUP, self._worker, 0, ids, justid=True)

    def finish(self, batch: Batch) -> None:
        withdraw(self._client, [job.posted for job in batch.jobs])

    def create_groups(self) -> None:
        for key in self._sizes:
            with contextlib.suppress(redis.ResponseError):  # It exists.
                self._client.xgroup_create(key, _GROUP, "0", mkstream=True)

    def forget_dead_workers(self) -> None:
        for key in self._sizes:
            with contextlib.suppress(redis.ResponseError):  # The queue is missing.
                for worker in self._client.xinfo_consumers(key, _GROUP):
                    # Deleting a consumer would also hide its unfinished pictures from the others.
                    if not worker["pending"] and worker["idle"] > _FORGOTTEN_MILLISECONDS:
                        self._client.xgroup_delconsumer(key, _GROUP, worker["name"])

    def _fetch(self, key: str, entries: list[Any]) -> Batch:
        listed = [
            QueueEntry(key, entry, fields[b"k"].decode()) for entry, fields in entries if b"k" in fields
        ]
        pipeline = self._client.pipeline(transaction=False)
        for posted in listed:
            pipeline.hmget(posted.pixels, "m", "p")
        jobs = []
        for posted, (header, pixels) in zip(listed, pipeline.execute(), strict=True):
            if header:
                picture = decode_request(header)
                jobs.append(
                    Job(posted, picture, np.frombuffer(pixels, np.uint8).reshape(*picture.content, 3))
                )
        # A restart of Redis keeps entries, but not their pictures.
        if empty := {entry for entry, _ in entries} - {job.posted.id for job in jobs}:
            self._client.pipeline(transaction=False).xdel(key, *empty).xack(key, _GROUP, *empty).execute()
        return Batch(key, self._sizes[key], jobs)
