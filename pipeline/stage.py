"""The life of a stage's process: its loop, its report, and riding out Redis outages."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from pipeline.cameras import Camera
from pipeline.transport import workers
from pipeline.transport.connection import REDIS_ERRORS, Servers
from pipeline.transport.workers import Report

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 10.0


class Stage(Protocol):
    report: Report

    def beat(self, peers: int) -> None:
        """Called once a second, with the number of workers like this one, itself included."""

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

    def trouble(self) -> str | None:
        return "Redis is not answering" if time.monotonic() - self._last_beat > _SILENT_SECONDS else None

    def run(self, stop: threading.Event) -> None:
        report, outage = self._stage.report, False
        while not stop.is_set():
            try:
                if time.monotonic() - self._last_beat >= _BEAT_SECONDS:
                    workers.announce(self._servers.queues, report)
                    peers = workers.working(self._servers.queues, report.role)
                    self._stage.beat(max(1, sum(peer.owner == report.owner for peer in peers)))
                    self._last_beat = time.monotonic()
                pause, outage = self._stage.step(), False
            except REDIS_ERRORS as error:
                if not outage:
                    log.warning("The %s is waiting for Redis: %s", report.role, error)
                pause, outage = _BEAT_SECONDS, True
            stop.wait(pause)
        with contextlib.suppress(*REDIS_ERRORS):  # What cannot be given back expires.
            self._stage.drain()
            workers.retire(self._servers.queues, report)
