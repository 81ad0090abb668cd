"""Serves one model: takes its requests in batches from any cameras, and sends back their results."""

import logging
import math
import random
import threading
import time
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.stages.inference.compiler import BackgroundCompiler
from tracklane.pipeline.stages.inference.work import Result, work_of
from tracklane.pipeline.transport.connection import REDIS_ERRORS, RedisClient
from tracklane.pipeline.transport.heartbeats import InferenceHeartbeat
from tracklane.pipeline.transport.inbox import ResultSender
from tracklane.pipeline.transport.request_queues import Batch, Job, RequestQueues, ServedModel

log = logging.getLogger(__name__)

_FILL_SECONDS = 0.005
"""The longest that a request waits for others to join its batch."""
_BATCH_SECONDS = 0.1
"""The target time to run one batch. It limits the batch size, since a request waits for its whole batch."""
_IDLE_SECONDS = 0.5
"""How long a lane waits on empty queues before it looks for other work. A request wakes it at once."""
_RECLAIM_SECONDS = 1.0
STUCK_SECONDS = 300.0
"""A batch that takes longer ends the worker, so that another gets its requests."""
MAX_ATTEMPTS = 3
"""A request is answered as failed, without being run, once this many workers have died while they held it."""
_DRAIN_SECONDS = 5.0
_TIDY_SECONDS = 60.0
_statistics_lock = threading.Lock()
"""Guards the heartbeat's histograms, to which the threads of all models add."""


class ModelServer:
    """Answers the inference requests for one model.

    A "lane" is one of the runner's concurrent inference slots. Each lane has a thread, so that while one
    computes, the others talk to Redis.
    """

    def __init__(
        self, client: RedisClient, bundle: Bundle, runner: Runner, heartbeat: InferenceHeartbeat, shards: int
    ) -> None:
        self.bundle = bundle
        self.model = ServedModel(bundle.digest, bundle.manifest, shards)
        self.crash: Exception | None = None
        self.last_used = -math.inf
        """When it last sent results, in monotonic seconds."""
        self._heartbeat = heartbeat
        self._runner, self._work = runner, work_of(bundle, runner)
        self._queues = RequestQueues(client, self.model, heartbeat.id)
        self._results = ResultSender(client)
        self._batch_limit = 1
        self._longest_wait = 0.0
        self._tidied = -math.inf
        self._reclaimed = time.monotonic()
        self._compiler = BackgroundCompiler(runner)
        self._held: list[list[Batch]] = []
        """The batches that each lane holds."""
        self._batch_began: list[float] = []
        """When each lane began its current batch, in monotonic seconds."""
        self._stop = threading.Event()
        self._lanes: list[threading.Thread] = []
        self._start_lanes()

    @property
    def backend(self) -> str:
        return self._runner.description

    def beat(self) -> float:
        """Keeps the held batches from being reclaimed, and returns how many seconds requests have waited.

        Raises `TimeoutError` if the detector is stuck.
        """
        self._start_lanes()
        # Crops give way to detection, so their wait is no sign that the worker is behind.
        waited = self._longest_wait if self.bundle.manifest.task == "detector" else 0.0
        if not any(self._held):
            self._longest_wait = 0.0
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            self._queues.forget_dead_workers()
            self._tidied = time.monotonic()
        for lane, batches in enumerate(self._held):
            if batches and time.monotonic() - self._batch_began[lane] > STUCK_SECONDS:
                raise TimeoutError(f"The detector has not answered for {STUCK_SECONDS:g} s.")
            for batch in batches:
                self._queues.hold(batch)
        for batch in self._compiler.waiting():  # On a small GPU, building an engine takes any time.
            self._queues.hold(batch)
        return waited

    def halt(self) -> None:
        """Tells the lanes to stop after their current batches, without waiting."""
        self._stop.set()

    def close(self, deadline: float) -> None:
        """Waits for the lanes until a monotonic `deadline`, and frees the runner if they have stopped."""
        for lane in self._lanes:
            lane.join(max(0, deadline - time.monotonic()))
        if not any(lane.is_alive() for lane in self._lanes):
            self._runner.close()

    def _start_lanes(self) -> None:
        """Starts a serving thread for each lane (concurrent inference slot) that has none yet.

        A runner may gain lanes when it changes its back end.
        """
        for lane in range(len(self._lanes), self._runner.lanes):
            self._held.append([])
            self._batch_began.append(math.inf)
            self._lanes.append(threading.Thread(target=self._serve, args=[lane], daemon=True))
            self._lanes[lane].start()

    def _serve(self, lane: int) -> None:
        while not self._stop.is_set():
            try:
                if self._compiler.error:
                    raise self._compiler.error
                batches = [batch for batch in self._next_batches(lane) if not self._compiler.defer(batch)]
                self._held[lane] = batches
                for batch in batches:
                    self._batch_began[lane] = time.monotonic()
                    if not batch.attempts:
                        self._fill(batch)
                    self._process(batch)
            except REDIS_ERRORS:  # The held requests are later reclaimed as abandoned.
                self._stop.wait(_RECLAIM_SECONDS)
            except Exception as error:
                self.crash = error
                return
            finally:
                self._held[lane] = []
                self._batch_began[lane] = math.inf

    def _next_batches(self, lane: int) -> list[Batch]:
        # Only one lane retries requests, so that one that kills the worker does not count against others.
        retries = lane == 0
        if released := self._compiler.release(retries):
            return [released]
        if retries and (abandoned := self._take_abandoned()):
            return abandoned
        return self._take()

    def _take_abandoned(self) -> list[Batch]:
        """Reclaims a request whose worker died, if there is one."""
        # Each claim counts as an attempt, so none is made until the last has had its turn.
        claimed = any(batch.attempts for batch in self._compiler.waiting())
        if claimed or time.monotonic() - self._reclaimed <= _RECLAIM_SECONDS:
            return []
        if not (abandoned := self._queues.take_abandoned()):
            self._reclaimed = time.monotonic()
        return abandoned

    def _take(self) -> list[Batch]:
        """Takes new requests. Those whose engine is being built stay queued, for a worker that has it."""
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
        """Waits briefly for more requests of the same size, and adds them to the batch."""
        due = min(batch.jobs[0].request.queued, time.time()) + _FILL_SECONDS
        # Redis times a blocking read out only on its next tick, up to 100 ms later, so we sleep instead.
        room, left = self._batch_limit - len(batch.jobs), due - time.time()
        if room > 0 and left > 0:
            time.sleep(left)
            for more in self._queues.take([batch.key], room, 0):
                batch.jobs.extend(more.jobs)

    def _process(self, batch: Batch) -> None:
        """Runs the model on a batch, sends the results, and removes the requests from their queue."""
        began = time.monotonic()
        self._longest_wait = time.time() - batch.jobs[0].queued
        if batch.attempts < MAX_ATTEMPTS:
            results = self._run(batch.jobs, batch.size)
            fitting = int(_BATCH_SECONDS * len(batch.jobs) / (time.monotonic() - began))
            self._batch_limit = max(1, min(fitting, self._runner.max_batch))
        else:
            _log_set_aside(batch.jobs[0], f"{batch.attempts} workers died with it")
            results = [self._work.failure(batch.jobs[0])]
        for job, result in zip(batch.jobs, results, strict=True):
            self._results.send(job.request, result)
        self.last_used = time.monotonic()
        self._queues.finish(batch)
        with _statistics_lock:
            self._heartbeat.work_seconds.add(time.monotonic() - began)
            self._heartbeat.batch_sizes.add(len(batch.jobs))

    def _run(self, jobs: Sequence[Job], size: Size) -> Sequence[Result]:
        """The result of each request, which is a failure where its picture makes the model fail.

        Raises the error if the model fails on a blank picture too, since it is then broken itself.
        """
        try:
            return self._work.run(jobs, size)
        except UserError:
            raise
        except Exception as error:
            if len(jobs) > 1:
                return [self._run([job], size)[0] for job in jobs]
            (job,) = jobs
            self._work.run([Job(job.entry, replace(job.request, crops=[]), np.zeros_like(job.pixels))], size)
            _log_set_aside(job, repr(error))
            return [self._work.failure(job)]


def drain_all(servers: Sequence[ModelServer]) -> None:
    """Stops these servers together, giving their current batches a few seconds to finish."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    for server in servers:
        server.halt()
    for server in servers:
        server.close(deadline)


def _log_set_aside(job: Job, cause: str) -> None:
    request = job.request
    what = "A crop of frame" if request.object_crop else "Frame"
    log.warning("%s %d of %r is set aside: %s.", what, request.request_id.frame, request.camera, cause)
