"""Stores and lists heartbeats. A process that stops announcing its own is forgotten within seconds."""

import contextlib
import functools
import os
import time
from collections.abc import Sequence
from typing import Literal, overload

import msgspec
import psutil

from tracklane.pipeline.domain.heartbeats import (
    STAGES,
    DecoderHeartbeat,
    Heartbeat,
    ModelRequest,
    OutputsHeartbeat,
    RunHeartbeat,
    StageRole,
    TrackerHeartbeat,
    WorkerHeartbeat,
)
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.batching import checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS
from tracklane.pipeline.transport.request_queues import ServedModel

# KEYS are a hash of heartbeats and a sorted set of their expiry times, both by ID. A heartbeat that expires
# too far ahead is from before the clock was set back. If its process lives, it announces itself again.
_FORGET_EXPIRED = f"""
local now = redis.call('TIME')
now = now[1] * 1000 + math.floor(now[2] / 1000)
for _, range in ipairs({{{{'-inf', now}}, {{now + {2 * LEASE_MILLISECONDS}, '+inf'}}}}) do
    for _, worker in ipairs(redis.call('ZRANGE', KEYS[2], range[1], range[2], 'BYSCORE')) do
        redis.call('HDEL', KEYS[1], worker)
        redis.call('ZREM', KEYS[2], worker)
    end
end
"""
_STORE = """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])
"""
_LIST = "return redis.call('HVALS', KEYS[1])"


class InferenceHeartbeat(WorkerHeartbeat, kw_only=True, tag="inference"):
    """An inference worker's heartbeat, which tells the decoders what it serves and through which queues."""

    default_model: ServedModel = msgspec.field(name="model")
    default_model_name: str | None = msgspec.field(default=None, name="given_model")
    """What a configuration file would call the model that the worker was started with."""
    named_models: dict[str, ServedModel] = msgspec.field(default_factory=dict, name="further")
    """The models loaded on demand: by a camera's name for one, a request's ID or a teacher's digest."""
    refusals: dict[str, str] = msgspec.field(default_factory=dict, name="unusable")
    """Why a model could not be loaded, by the same keys."""
    backend: str = ""
    """What runs the default model."""
    batch_sizes: Histogram = msgspec.field(default_factory=lambda: Histogram.of(1, 2, 4, 8, 16, 32, 64))

    @property
    def models(self) -> list[ServedModel]:
        """Every model that the worker serves, once each, the default model first."""
        by_digest = {each.digest: each for each in (self.default_model, *self.named_models.values())}
        return list(by_digest.values())

    @property
    def batches(self) -> int:
        """How many batches the worker has run."""
        return sum(self.batch_sizes.counts)

    @property
    def pictures(self) -> int:
        """How many pictures were in those batches."""
        return round(self.batch_sizes.total)


_process = functools.cache(psutil.Process)
_decoder = msgspec.json.Decoder(
    DecoderHeartbeat | InferenceHeartbeat | TrackerHeartbeat | OutputsHeartbeat | RunHeartbeat | ModelRequest
)


def announce(client: RedisClient, heartbeat: Heartbeat, milliseconds: int = LEASE_MILLISECONDS) -> None:
    """Stores this process's heartbeat, with its current CPU time and memory, for so many milliseconds."""
    heartbeat.cpu_seconds = time.process_time()
    heartbeat.memory_bytes = _process(os.getpid()).memory_info().rss
    text = msgspec.json.encode(heartbeat)
    arguments = *keys.heartbeats(heartbeat.role), heartbeat.id, text, milliseconds
    checked(execute_all(client, [("EVAL", _FORGET_EXPIRED + _STORE, 2, *arguments)]))


def retire(client: RedisClient, heartbeat: Heartbeat) -> None:
    """Withdraws a heartbeat at once, so that nobody waits for it to lapse."""
    announce(client, heartbeat, milliseconds=0)


@overload
def working(client: RedisClient, role: Literal["inference"]) -> Sequence[InferenceHeartbeat]: ...
@overload
def working(client: RedisClient, role: Literal["outputs"]) -> Sequence[OutputsHeartbeat]: ...
@overload
def working(client: RedisClient, role: Literal["run"]) -> Sequence[RunHeartbeat]: ...
@overload
def working(client: RedisClient, role: Literal["model-request"]) -> Sequence[ModelRequest]: ...
@overload
def working(client: RedisClient, role: StageRole) -> Sequence[WorkerHeartbeat]: ...
@overload
def working(client: RedisClient, role: str) -> Sequence[Heartbeat]: ...
def working(client: RedisClient, role: str) -> Sequence[Heartbeat]:
    """The current heartbeats of one role, the longest-running process first."""
    return _read(client, [role])


def all_workers(client: RedisClient) -> list[WorkerHeartbeat]:
    """The current heartbeats of the workers of every stage."""
    return [each for each in _read(client, STAGES) if isinstance(each, WorkerHeartbeat)]


def find_run(client: RedisClient, run_id: str | None) -> RunHeartbeat | None:
    """The heartbeat of the run with this ID, if it is alive."""
    if run_id is None:
        return None
    return next((run for run in working(client, "run") if run.id == run_id), None)


def _read(client: RedisClient, roles: Sequence[str]) -> list[Heartbeat]:
    """The current heartbeats of these roles in one round trip, by role and then from the oldest process."""
    commands = [("EVAL", _FORGET_EXPIRED + _LIST, 2, *keys.heartbeats(role)) for role in roles]
    everyone: list[Heartbeat] = []
    for texts in checked(execute_all(client, commands)):
        found = []
        for text in texts:
            with contextlib.suppress(msgspec.DecodeError):  # Another release's may be unreadable.
                found.append(_decoder.decode(text))
        everyone += sorted(found, key=lambda heartbeat: heartbeat.started)
    return everyone
