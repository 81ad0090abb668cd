"""Shares the writing of cameras' files among a fleet's outputs workers, so that each has one writer."""

import hashlib
import math
import time
from collections.abc import Collection

from tracklane.pipeline.domain.outputs import FILES
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import Lease, renew_all

_RENEW_SECONDS = 1.0


class FileShare:
    """One worker's leases on cameras' files. Rendezvous hashing says which worker should hold each."""

    def __init__(self, queues: RedisClient, worker: str) -> None:
        """`worker` is the ID in this worker's heartbeat."""
        self._client, self._worker = queues, worker
        self._leases: dict[str, Lease] = {}
        self._renewed = -math.inf

    def hold(self, cameras: Collection[str]) -> Collection[str]:
        """Takes, renews and gives up leases. Returns the cameras whose files this worker may write."""
        if time.monotonic() - self._renewed >= _RENEW_SECONDS:
            workers = {self._worker} | {
                each.id
                for each in heartbeats.working(self._client, "outputs")
                if each.accepting and not each.owner and FILES in each.troubles
            }
            ours = {name for name in cameras if _writer_of(name, workers) == self._worker}
            for name in self._leases.keys() - ours:
                self._leases.pop(name).release()
            held = zip(self._leases.items(), renew_all(list(self._leases.values())), strict=True)
            self._leases = dict(pair for pair, is_held in held if is_held)
            for name in ours - self._leases.keys():
                if lease := Lease.acquire(self._client, keys.files_lease(name)):
                    self._leases[name] = lease
            self._renewed = time.monotonic()
        return self._leases.keys() & cameras

    def release_all(self) -> None:
        while self._leases:
            self._leases.popitem()[1].release()


def _writer_of(camera: str, workers: Collection[str]) -> str:
    return max(workers, key=lambda worker: hashlib.sha256(f"{worker} {camera}".encode()).digest())
