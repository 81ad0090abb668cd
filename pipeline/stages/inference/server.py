"""Serves one model: takes its pictures in batches from any cameras, and answers them."""

import logging
import math
import random
import threading
import time
from collections.abc import Sequence

import numpy as np

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detections import Detections
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.stage_messages import InferenceResult
from tracklane.pipeline.stages.inference.compiler import BackgroundCompiler
from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient
from tracklane.pipeline.transport.heartbeats import Heartbeat
from tracklane.pipeline.transport.inbox import ResultSender
from tracklane.pipeline.transport.request_queues import Batch, Job, RequestQueues, ServedModel

log = logging.getLogger(__name__)

_FILL_SECONDS = 0.005
"""A picture is due when it has waited this long for others to join its batch."""
_BATCH_SECONDS = 0.1
"""Batches are kept to about this long, since their first picture waits for their last."""
_IDLE_SECONDS = 0.1
_RECLAIM_SECONDS = 1.0
STUCK_SECONDS = 300.0
"""A batch that takes longer ends the worker, so that another gets its pictures."""
MAX_ATTEMPTS = 3
"""A picture is set aside once so many workers have died with it in hand."""
_DRAIN_SECONDS = 5.0
_TIDY_SECONDS = 60.0
_counting = threading.Lock()


class ModelServer:
    """A thread for each of the runner's lanes: while one computes, the others fetch and answer."""

    def __init__(
        self, client: RedisClient, bundle: Bundle, runner: Runner, report: Heartbeat, shards: int
    ) -> None:
        self.bundle, self.model = bundle, ServedModel(bundle.digest, bundle.manifest, shards)
        self.crash: Exception | None = None
        self.used = -math.inf
        """When it last answered."""
        self._report = report
        self._detector = Detector(bundle.manifest, runner, blend=True)
        self._queues = RequestQueues(client, self.model, report.id)
        self._answers = ResultSender(client)
        self._batch_limit = 1
        self._longest_wait = 0.0
        self._tidied, self._reclaimed = -math.inf, time.monotonic()
        self._compiler = BackgroundCompiler(runner)
        self._in_hand: list[list[Batch]] = []
        self._taken: list[float] = []
        self._stop = threading.Event()
        self._lanes: list[threading.Thread] = []
        self._start_lanes()

    @property
    def backend(self) -> str:
        return self._detector.runner.description

    def beat(self) -> float:
        """Returns how long its pictures have lately waited."""
        self._start_lanes()
        waited = self._longest_wait
        if not any(self._in_hand):
            self._longest_wait = 0.0
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            self._queues.forget_dead_workers()
            self._tidied = time.monotonic()
        for lane, batches in enumerate(self._in_hand):
            if batches and time.monotonic() - self._taken[lane] > STUCK_SECONDS:
                raise TimeoutError(f"The detector has not answered for {STUCK_SECONDS:g} s.")
            for batch in batches:
                self._queues.hold(batch)
        for batch in self._compiler.waiting():  # On a small GPU, building an engine takes any time.
            self._queues.hold(batch)
        return waited

    def halt(self) -> None:
        self._stop.set()

    def close(self, deadline: float) -> None:
        for lane in self._lanes:
            lane.join(max(0, deadline - time.monotonic()))
        if not any(lane.is_alive() for lane in self._lanes):
            self._detector.runner.close()

    def _start_lanes(self) -> None:
        """A runner that falls back to another back end may come to have more."""
        for lane in range(len(self._lanes), self._detector.runner.lanes):
            self._in_hand.append([])
            self._taken.append(math.inf)
            self._lanes.append(threading.Thread(target=self._serve, args=[lane], daemon=True))
            self._lanes[lane].start()

    def _serve(self, lane: int) -> None:
        while not self._stop.is_set():
            try:
                if self._compiler.error:
                    raise self._compiler.error
                batches = [batch for batch in self._next_batches(lane) if not self._compiler.defer(batch)]
                self._in_hand[lane] = batches
                for batch in batches:
                    self._taken[lane] = time.monotonic()
                    if not batch.attempts:
                        self._fill(batch)
                    self._answer(batch)
            except REDIS_ERRORS:  # What was in hand is taken again as abandoned.
                self._stop.wait(_RECLAIM_SECONDS)
            except Exception as error:
                self.crash = error
                return
            finally:
                self._in_hand[lane], self._taken[lane] = [], math.inf

    def _next_batches(self, lane: int) -> list[Batch]:
        # One lane alone retries pictures, so that one that kills us does not take the blameless along.
        retries = lane == 0
        if released := self._compiler.release(retries):
            return [released]
        if retries and (abandoned := self._take_abandoned()):
            return abandoned
        return self._take()

    def _take_abandoned(self) -> list[Batch]:
        # Each claim counts as an attempt, so none is made until the last has had its turn.
        claimed = any(batch.attempts for batch in self._compiler.waiting())
        if claimed or time.monotonic() - self._reclaimed <= _RECLAIM_SECONDS:
            return []
        if not (abandoned := self._queues.take_abandoned()):
            self._reclaimed = time.monotonic()
        return abandoned

    def _take(self) -> list[Batch]:
        """New pictures. Those whose engine is being built stay in their queue, for any worker that has it."""
        shards, unready = self._queues.shards, self._compiler.sizes_in_progress()
        if len(shards) == 1 and not unready and not self._compiler.waiting():
            return self._queues.take(list(shards[0]), self._batch_limit, _IDLE_SECONDS)
        # No read can block on several shards or on the compiler, so we poll, in an order that favours none.
        for shard in random.sample(shards, len(shards)):
            queues = [queue for queue, size in shard.items() if size not in unready]
            if queues and (batches := self._queues.take(queues, self._batch_limit, 0)):
                return batches
        time.sleep(_FILL_SECONDS)
        return []

    def _fill(self, batch: Batch) -> None:
        due = min(batch.jobs[0].request.queued, time.time()) + _FILL_SECONDS
        # Redis times a blocking read out only on its next tick, up to 100 ms later, so we sleep instead.
        if (room := self._batch_limit - len(batch.jobs)) > 0 and (left := due - time.time()) > 0:
            time.sleep(left)
            for more in self._queues.take([batch.key], room, 0):
                batch.jobs.extend(more.jobs)

    def _answer(self, batch: Batch) -> None:
        manifest, began = self._detector.manifest, time.monotonic()
        self._longest_wait = time.time() - batch.jobs[0].queued
        if batch.attempts < MAX_ATTEMPTS:
            results = self._detect(batch.jobs, batch.size)
            fitting = int(_BATCH_SECONDS * len(batch.jobs) / (time.monotonic() - began))
            self._batch_limit = max(1, min(fitting, self._detector.runner.max_batch))
        else:
            _tell_set_aside(batch.jobs[0], f"{batch.attempts} workers died with it")
            results = [None]
        for job, found in zip(batch.jobs, results, strict=True):
            wanted = None if found is None else found.only(job.request.classes)
            self._answers.send(
                job.request, InferenceResult.from_model(job.request.request_id, manifest, wanted)
            )
        self.used = time.monotonic()
        self._queues.finish(batch)
        with _counting:
            self._report.work_seconds.add(time.monotonic() - began)
            self._report.batch_sizes.add(len(batch.jobs))
            self._report.batches += 1
            self._report.pictures += len(batch.jobs)

    def _detect(self, jobs: Sequence[Job], size: Size) -> Sequence[Detections | None]:
        """None for a picture that the detector fails on. Raises if it fails on any."""
        try:
            return self._detector.detect([job.pixels for job in jobs], size)
        except UserError:
            raise
        except Exception as error:
            if len(jobs) > 1:
                return [self._detect([job], size)[0] for job in jobs]
            self._detector.detect([np.zeros_like(jobs[0].pixels)], size)
            _tell_set_aside(jobs[0], repr(error))
            return [None]


def drain_all(servers: Sequence[ModelServer]) -> None:
    deadline = time.monotonic() + _DRAIN_SECONDS
    for server in servers:
        server.halt()
    for server in servers:
        server.close(deadline)


def _tell_set_aside(job: Job, cause: str) -> None:
    log.warning("Frame %d of %r is set aside: %s.", job.request.request_id.frame, job.request.camera, cause)
