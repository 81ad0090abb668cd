"""The life of a stage's process: its loop, its report, and riding out Redis outages."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.heartbeats import Heartbeat

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 10.0
_HUNG_SECONDS = 120.0
_HANDOVER_SECONDS = 15.0


class Stage(Protocol):
    report: Heartbeat

    def beat(self, others: Sequence[Heartbeat]) -> None:
        """Called once a second, with the reports of this stage's other workers."""

    def handing_over(self) -> bool:
        """It is to stop, but by going on a little it can spare its cameras a gap."""

    def step(self) -> float:
        """Does the work that is waiting. Returns the seconds until the next step."""

    def drain(self) -> None:
        """Finishes what is in hand, and gives back what it holds."""

    def cameras(self) -> Sequence[Camera]:
        """Those that this worker's metrics cover."""


class StopSignal(threading.Event):
    """Set by Ctrl-C or SIGTERM."""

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
    def __init__(self, stage: Stage, servers: Servers) -> None:
        self._stage = stage
        self._servers = servers
        self._last_beat = -math.inf
        self._last_turn = time.monotonic()
        self._in_outage = False

    def trouble(self) -> str | None:
        return "Redis is not answering" if time.monotonic() - self._last_beat > _SILENT_SECONDS else None

    def is_hung(self) -> bool:
        return time.monotonic() - self._last_turn > _HUNG_SECONDS

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            stop.wait(self._turn(_BEAT_SECONDS))
        self._stage.report.accepting = False
        self._turn(0)  # Our successor may have come since the last beat.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while self._stage.handing_over() and not self._in_outage and time.monotonic() < deadline:
            time.sleep(max(0, self._turn(_BEAT_SECONDS / 5)))
        with contextlib.suppress(*REDIS_ERRORS):  # What cannot be given back expires.
            self._stage.drain()
            heartbeats.retire(self._servers.queues, self._stage.report)

    def _turn(self, beat_seconds: float) -> float:
        """Returns the seconds until the next."""
        report, self._last_turn = self._stage.report, time.monotonic()
        try:
            if self._last_turn - self._last_beat >= beat_seconds:
                everyone = heartbeats.working(self._servers.queues, report.role)
                self._stage.beat([other for other in everyone if other.id != report.id])
                heartbeats.announce(self._servers.queues, report)
                self._last_beat = time.monotonic()
            pause, self._in_outage = self._stage.step(), False
        except REDIS_ERRORS as error:
            if not self._in_outage:
                log.warning("The %s is waiting for Redis: %s", report.role, error)
            pause, self._in_outage = _BEAT_SECONDS / 2, True
        return pause
