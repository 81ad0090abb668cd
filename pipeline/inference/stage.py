"""The inference stage. It holds no camera state, so any worker can take any picture."""

import math
import random
import threading
import time
from collections.abc import Sequence

from engines.bundle import Bundle
from engines.detector import Detector
from engines.runners import Runner
from pipeline.cameras import Camera
from pipeline.transport.connection import REDIS_ERRORS, Client
from pipeline.transport.inbox import AnswerSender
from pipeline.transport.messages import Answer
from pipeline.transport.pictures import Batch, PictureQueues, ServedModel
from pipeline.transport.workers import Report

_FILL_SECONDS = 0.005
"""A picture is due when it has waited this long for others to join its batch."""
_BATCH_SECONDS = 0.1
"""Batches are kept to about this long, since their first picture waits for their last."""
_IDLE_SECONDS = 0.1
_RECLAIM_SECONDS = 1.0
STUCK_SECONDS = 300.0
"""A batch that takes longer ends the worker, so that another gets its pictures."""
_DRAIN_SECONDS = 5.0


class InferenceStage:
    """A thread for each of the runner's lanes: while one computes, the others fetch and answer."""

    def __init__(
        self, client: Client, bundle: Bundle, runner: Runner, owner: str | None = None, shards: int = 1
    ) -> None:
        model = ServedModel(bundle.digest, bundle.manifest, shards)
        self.report = Report(role="inference", owner=owner, model=model, backend=runner.description)
        self._detector = Detector(bundle.manifest, runner, blend=True)
        self._queues = PictureQueues(client, model, self.report.id)
        self._queues.create_groups()
        self._answers = AnswerSender(client)
        self._batch_limit = 1
        self._in_hand: list[list[Batch]] = [[] for _ in range(runner.lanes)]
        self._taken = [math.inf] * runner.lanes
        self._counting = threading.Lock()
        self._crash: Exception | None = None
        self._stop = threading.Event()
        self._lanes = [
            threading.Thread(target=self._serve, args=[n], daemon=True) for n in range(runner.lanes)
        ]
        for lane in self._lanes:
            lane.start()

    def beat(self, peers: int) -> None:
        for lane, batches in enumerate(self._in_hand):
            if batches and time.monotonic() - self._taken[lane] > STUCK_SECONDS:
                raise TimeoutError(f"The detector has not answered for {STUCK_SECONDS:g} s.")
            for batch in batches:
                self._queues.hold(batch)

    def step(self) -> float:
        if self._crash:
            raise self._crash
        return _IDLE_SECONDS

    def drain(self) -> None:
        self._stop.set()
        for lane in self._lanes:
            lane.join(_DRAIN_SECONDS / len(self._lanes))
        if not any(lane.is_alive() for lane in self._lanes):
            self._detector.runner.close()
        self._queues.leave()

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _serve(self, lane: int) -> None:
        reclaimed = time.monotonic()
        while not self._stop.is_set():
            try:
                if time.monotonic() - reclaimed > _RECLAIM_SECONDS:
                    batches, reclaimed = self._queues.take_abandoned(self._batch_limit), time.monotonic()
                else:
                    batches = self._take()
                self._in_hand[lane] = batches
                for batch in batches:
                    self._taken[lane] = math.inf  # On a small GPU, building an engine takes any time.
                    self._detector.runner.prepare(batch.size)
                    self._taken[lane] = time.monotonic()
                    self._fill(batch)
                    self._answer(batch)
            except REDIS_ERRORS:  # What was in hand is taken again as abandoned.
                self._stop.wait(_RECLAIM_SECONDS)
            except Exception as error:
                self._crash = error
                return
            finally:
                self._in_hand[lane], self._taken[lane] = [], math.inf

    def _take(self) -> list[Batch]:
        shards = self._queues.shards
        if len(shards) == 1:
            return self._queues.take(list(shards[0]), self._batch_limit, _IDLE_SECONDS)
        # No read can block on several shards, so they are polled, in an order that favours none.
        for shard in random.sample(shards, len(shards)):
            if batches := self._queues.take(list(shard), self._batch_limit, 0):
                return batches
        time.sleep(_FILL_SECONDS)
        return []

    def _fill(self, batch: Batch) -> None:
        due = min(batch.jobs[0].picture.queued, time.time()) + _FILL_SECONDS
        # Redis times a blocking read out only on its next tick, up to 100 ms later, so we sleep instead.
        if (room := self._batch_limit - len(batch.jobs)) > 0 and (left := due - time.time()) > 0:
            time.sleep(left)
            for more in self._queues.take([batch.key], room, 0):
                batch.jobs.extend(more.jobs)

    def _answer(self, batch: Batch) -> None:
        manifest, began = self._detector.manifest, time.monotonic()
        results = self._detector.detect([job.pixels for job in batch.jobs], batch.size)
        fitting = int(_BATCH_SECONDS * len(batch.jobs) / (time.monotonic() - began))
        self._batch_limit = max(1, min(fitting, self._detector.runner.max_batch))
        for job, found in zip(batch.jobs, results, strict=True):
            found = found.only(job.picture.classes)
            self._answers.send(
                job.picture, Answer.of(job.picture.ticket, manifest.name, manifest.thresholds, found)
            )
        self._queues.finish(batch)
        with self._counting:
            self.report.batches += 1
            self.report.pictures += len(batch.jobs)
