"""The main loop of a worker: it steps a stage, announces its heartbeat and rides out Redis outages."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, WorkerHeartbeat
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 10.0
"""A worker that could not announce its heartbeat for this long is not ready."""
_HUNG_SECONDS = 120.0
"""A worker whose loop has not turned for this long is hung."""
_HANDOVER_SECONDS = 15.0
"""The longest that a stopping worker waits for others to take over."""


class Stage(Protocol):
    """What `Worker` needs of a stage."""

    @property
    def heartbeat(self) -> WorkerHeartbeat:
        """The heartbeat that the worker stores in Redis after each `beat`."""

    def beat(self, others: Sequence[Heartbeat]) -> None:
        """Does the once-a-second upkeep. `others` are the heartbeats of this stage's other workers."""

    def handing_over(self) -> bool:
        """Whether a stopping worker should keep working until others take over, so that no frame is lost."""

    def step(self) -> float:
        """Does the work that is waiting. Returns the seconds until the next step."""

    def drain(self) -> None:
        """Finishes the work in progress, and releases what the worker holds."""

    def cameras(self) -> Sequence[Camera]:
        """The cameras that this worker's metrics cover."""


class StopSignal(threading.Event):
    """An event that Ctrl-C, SIGTERM or SIGHUP sets. `received` lists the signals' numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.received: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # Respects nohup.
                signal.signal(number, self._receive)

    def _receive(self, number: int, _frame: object) -> None:
        self.received.append(number)
        # The handler may have interrupted `wait` while that held the event's lock.
        threading.Thread(target=self.set).start()


class Worker:
    """Runs one stage until it is told to stop."""

    def __init__(self, stage: Stage, servers: Servers) -> None:
        self._stage = stage
        self._servers = servers
        self._last_beat = -math.inf
        self._last_turn = time.monotonic()
        self._in_outage = False

    def trouble(self) -> str | None:
        """Why the worker cannot do its work, or None if it can."""
        return "Redis is not answering" if time.monotonic() - self._last_beat > _SILENT_SECONDS else None

    def is_hung(self) -> bool:
        return time.monotonic() - self._last_turn > _HUNG_SECONDS

    def run(self, stop: threading.Event) -> None:
        """Works until `stop` is set, then hands its cameras over and drains."""
        while not stop.is_set():
            stop.wait(self._turn(_BEAT_SECONDS))
        self._stage.heartbeat.accepting = False
        self._turn(0)  # Our successor may have come since the last beat.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while self._stage.handing_over() and not self._in_outage and time.monotonic() < deadline:
            time.sleep(max(0, self._turn(_BEAT_SECONDS / 5)))
        with contextlib.suppress(*REDIS_ERRORS):  # What cannot be given back expires.
            try:
                self._stage.drain()
            finally:
                heartbeats.retire(self._servers.queues, self._stage.heartbeat)

    def _turn(self, beat_seconds: float) -> float:
        """Runs one iteration of the main loop, and returns the seconds to pause after it.

        It calls the stage's `beat` if the last call was at least `beat_seconds` ago, and then its `step`.
        """
        heartbeat = self._stage.heartbeat
        self._last_turn = time.monotonic()
        try:
            if self._last_turn - self._last_beat >= beat_seconds:
                everyone = heartbeats.working(self._servers.queues, heartbeat.role)
                self._stage.beat([other for other in everyone if other.id != heartbeat.id])
                heartbeats.announce(self._servers.queues, heartbeat)
                self._last_beat = time.monotonic()
            pause = self._stage.step()
        except REDIS_ERRORS as error:
            if not self._in_outage:
                log.warning("The %s is waiting for Redis: %s", heartbeat.role, error)
            self._in_outage = True
            return _BEAT_SECONDS / 2
        self._in_outage = False
        return pause
