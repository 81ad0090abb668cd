"""Who is working. Each process reports about once a second, and is forgotten soon after it stops."""

import os
import secrets
import socket
import time
from typing import Literal, NamedTuple

import msgspec
import psutil
from msgspec import Struct

from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.histogram import Histogram
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS
from tracklane.pipeline.transport.request_queues import ServedModel

Role = Literal["decoder", "inference", "tracker", "run"]
STAGES: tuple[Role, ...] = ("decoder", "inference", "tracker")

# One that expires too late is from before the clock was set back. If its worker lives, it reports again.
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
_REPORT = """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])
"""
_LIST = "return redis.call('HVALS', KEYS[1])"


class Holding(NamedTuple):
    load: float
    """What the camera costs, in a unit that a stage's workers share. 0 until it is measured."""
    token: int | None
    """Of its lease. None while it is being taken over from another worker."""


class Heartbeat(Struct, kw_only=True):
    role: Role
    owner: str | None = None
    """The `tracklane run` that started this worker."""
    id: str = msgspec.field(default_factory=lambda: f"{socket.gethostname()}-{secrets.token_hex(3)}")
    pid: int = msgspec.field(default_factory=os.getpid)
    started: float = msgspec.field(default_factory=time.time)
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    lag_seconds: float = 0.0
    """How long its work has lately waited for it."""
    work_seconds: Histogram = msgspec.field(default_factory=Histogram.of_seconds)
    """For each frame, or in inference each batch."""
    accepting: bool = True
    """Else it is leaving, or not ready, and is to be given no work."""
    cameras: int = 0
    live: dict[str, Holding] = {}
    # For a tracker.
    delays: Histogram = msgspec.field(default_factory=Histogram.of_seconds)
    # For a run.
    defaults: CameraOptions = CameraOptions()
    given_model: str | None = None
    """As a configuration file would name it. Inference workers give it too."""
    # For inference.
    model: ServedModel | None = None
    """The common one."""
    further: dict[str, ServedModel] = {}
    """By what cameras call them, and teachers by their digests."""
    unusable: dict[str, str] = {}
    """Why others of those are not served."""
    backend: str = ""
    batches: int = 0
    pictures: int = 0
    batch_sizes: Histogram = msgspec.field(default_factory=lambda: Histogram.of(1, 2, 4, 8, 16, 32, 64))

    @property
    def models(self) -> list[ServedModel]:
        return list({each.digest: each for each in (self.model, *self.further.values()) if each}.values())

    def note_lag(self, seconds: float) -> None:
        """Takes about one figure a second."""
        self.lag_seconds += 0.2 * (max(seconds, 0.0) - self.lag_seconds)


def announce(client: RedisClient, report: Heartbeat, milliseconds: int = LEASE_MILLISECONDS) -> None:
    report.cpu_seconds = time.process_time()
    report.memory_bytes = psutil.Process().memory_info().rss
    text = msgspec.json.encode(report)
    client.eval(_FORGET_EXPIRED + _REPORT, 2, *keys.workers(report.role), report.id, text, milliseconds)


def retire(client: RedisClient, report: Heartbeat) -> None:
    announce(client, report, milliseconds=0)


def working(client: RedisClient, role: Role) -> list[Heartbeat]:
    """The longest-serving first."""
    texts = client.eval(_FORGET_EXPIRED + _LIST, 2, *keys.workers(role))
    return sorted(
        (msgspec.json.decode(text, type=Heartbeat) for text in texts), key=lambda report: report.started
    )
