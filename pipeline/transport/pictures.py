"""The queues of pictures that all inference workers of one model share. Delivery is at least once."""

import contextlib
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import redis
from msgspec import Struct
from numpy.typing import NDArray

from engines.manifest import Manifest, Size
from pipeline.transport import keys
from pipeline.transport.connection import Client
from pipeline.transport.messages import Picture, decode_picture, encode

_GROUP = "inference"
_ABANDONED_MILLISECONDS = 5000


class ServedModel(Struct, frozen=True):
    """What an inference worker tells the decoders, so that they need no model files."""

    digest: str
    manifest: Manifest
    shards: int = 1


class Job(NamedTuple):
    id: bytes
    picture: Picture
    pixels: NDArray[np.uint8]


class Posted(NamedTuple):
    key: str
    id: bytes


def post(
    client: Client, model: ServedModel, size: Size, picture: Picture, pixels: NDArray[np.uint8]
) -> Posted:
    key = keys.pictures(model.digest, size, zlib.crc32(picture.camera.encode()) % model.shards)
    return Posted(key, client.xadd(key, {"m": encode(picture), "p": pixels.reshape(-1).data}))


def withdraw(client: Client, posted: Posted) -> None:
    client.xdel(*posted)


class Batch(NamedTuple):
    key: str
    size: Size
    jobs: list[Job]


class PictureQueues:
    """One worker's end of a model's queues. Safe to use from several threads."""

    def __init__(self, client: Client, model: ServedModel, worker: str) -> None:
        self._client = client
        self._worker = worker
        self.shards = [
            {keys.pictures(model.digest, size, shard): size for size in model.manifest.input.sizes}
            for shard in range(model.shards)
        ]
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
        return [self._batch(key.decode(), entries) for key, entries in streams or ()]

    def take_abandoned(self, count: int) -> list[Batch]:
        """Pictures whose worker died."""
        pipeline = self._client.pipeline(transaction=False)
        for key in self._sizes:
            pipeline.xautoclaim(key, _GROUP, self._worker, _ABANDONED_MILLISECONDS, count=count)
        replies = zip(self._sizes, pipeline.execute(raise_on_error=False), strict=True)
        # A queue that is missing holds nothing; `take` makes it again.
        return [self._batch(key, reply[1]) for key, reply in replies if isinstance(reply, list) and reply[1]]

    def hold(self, batch: Batch) -> None:
        """Shows that a slow batch is not abandoned."""
        self._client.xclaim(batch.key, _GROUP, self._worker, 0, [job.id for job in batch.jobs], justid=True)

    def finish(self, batch: Batch) -> None:
        ids = [job.id for job in batch.jobs]
        self._client.pipeline(transaction=False).xdel(batch.key, *ids).xack(batch.key, _GROUP, *ids).execute()

    def create_groups(self) -> None:
        for key in self._sizes:
            with contextlib.suppress(redis.ResponseError):  # It exists.
                self._client.xgroup_create(key, _GROUP, "0", mkstream=True)

    def leave(self) -> None:
        for key in self._sizes:
            # Deleting a consumer would also hide its unfinished pictures from the others.
            if not self._client.xpending_range(key, _GROUP, "-", "+", 1, self._worker):
                self._client.xgroup_delconsumer(key, _GROUP, self._worker)

    def _batch(self, key: str, entries: list[Any]) -> Batch:
        jobs = []
        for entry_id, fields in entries:
            picture = decode_picture(fields[b"m"])
            jobs.append(
                Job(entry_id, picture, np.frombuffer(fields[b"p"], np.uint8).reshape(*picture.content, 3))
            )
        return Batch(key, self._sizes[key], jobs)
