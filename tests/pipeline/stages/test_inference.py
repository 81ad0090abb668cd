"""An inference worker batches requests, and survives bad pictures, slow engines and dead peers."""

import inspect
import sys
import threading
import time

import numpy as np
import pytest

from tests.support.commands import MeddledRunner, SlowRunner, serving
from tests.support.servers import running, wait_for
from tracklane.engines.backends import open_runner
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.stage_messages import InferenceRequest, RequestId
from tracklane.pipeline.domain.status import Position
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.stages.inference import server
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.transport import keys, request_queues
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.inbox import Inbox, read_inboxes
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.request_queues import RequestQueues, ServedModel

SIZE, TALL = Size(144, 256), Size(256, 144)


def ask(client, bundle, number, size=SIZE):
    """Queues a picture whose red patch says which camera it is from. Returns a reader of its results."""
    camera = Camera(name=f"camera{number}", source="x", live=True)
    inbox = Inbox(client, camera)
    inbox.send(Lease.acquire(client, keys.decoder_lease(camera.name, 0)), None, Position())
    pixels = np.zeros((*size, 3), np.uint8)
    pixels[10:50, number : number + 20, 0] = 255
    request = InferenceRequest(camera.name, 0, RequestId(1, 0), size, (), time.time())
    request_queues.post(client, keys.request_queue(bundle.digest, size, 0), request, pixels)
    return lambda: [
        None if entry.message.set_aside else entry.message.boxes[0][0] * size.width
        for entry in read_inboxes(client, [(inbox, StreamId())])[0]
    ]


def test_cameras_share_batches_and_each_gets_its_own_result(client, patch_model):
    results = [ask(client, patch_model, number) for number in range(40)]
    with serving(
        InferenceStage(client, patch_model, open_runner(patch_model)), Servers(client, client)
    ) as worker:
        assert [wait_for(result) for result in results] == [[number] for number in range(40)]
    assert worker.heartbeat.pictures == 40 and worker.heartbeat.batches < 20
    assert client.xlen(keys.request_queue(patch_model.digest, SIZE, 0)) == 0


def test_a_dead_workers_picture_is_taken_over_but_a_slow_ones_is_not(client, patch_model, monkeypatch):
    monkeypatch.setattr(request_queues, "_ABANDONED_MILLISECONDS", 2000)
    result = ask(client, patch_model, 5)
    dead = RequestQueues(client, ServedModel(patch_model.digest, patch_model.manifest), "dead")
    dead.create_groups()
    assert dead.take(list(dead.shards[0]), 1, 0)
    runner = SlowRunner(open_runner(patch_model), 4)
    runner.lanes = 2
    with serving(InferenceStage(client, patch_model, runner), Servers(client, client)):
        assert wait_for(result) == [5]
    assert runner.calls == 1


def test_a_stuck_detector_ends_its_worker(client, patch_model, monkeypatch):
    monkeypatch.setattr(server, "STUCK_SECONDS", 0.1)
    ask(client, patch_model, 5)
    worker = InferenceStage(client, patch_model, SlowRunner(open_runner(patch_model), 2))
    with pytest.raises(TimeoutError):
        wait_for(lambda: worker.beat([]), 2)
    worker.drain()


def has_poison(batch):
    """Whether a batch holds the picture of camera 3."""
    return (batch[:, 10, 3, 0] > batch[:, 10, 2, 0]).any()


def test_a_picture_that_raises_is_set_aside_and_its_batch_is_answered(client, patch_model):
    def fail(batch):
        if has_poison(batch):
            raise RuntimeError("poison")

    results = [ask(client, patch_model, number) for number in range(8)]
    runner = MeddledRunner(open_runner(patch_model), fail)
    with serving(InferenceStage(client, patch_model, runner), Servers(client, client)):
        assert [wait_for(result) for result in results] == [[None if n == 3 else n] for n in range(8)]


def test_a_detector_that_fails_on_everything_ends_its_worker(client, patch_model):
    result = ask(client, patch_model, 5)
    worker = InferenceStage(client, patch_model, MeddledRunner(open_runner(patch_model), lambda _: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        wait_for(lambda: worker.step() < 0, 10)
    worker.drain()
    assert result() == []


FRAGILE_WORKER = f"""
import os, sys
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.cli import main
from tracklane.pipeline.transport import request_queues

{inspect.getsource(has_poison)}
request_queues._ABANDONED_MILLISECONDS, run = 200, OpenVinoRunner.run
OpenVinoRunner.run = lambda self, batch: os._exit(99) if has_poison(batch) else run(self, batch)
main(sys.argv[1:])
"""


def test_a_picture_that_kills_its_workers_is_set_aside(client, redis_url, patch_model):
    open_runner(patch_model).prepare(SIZE)  # The check's own pictures must not meet the fragile runner.
    results, deaths = [ask(client, patch_model, number) for number in range(8)], 0
    arguments = "stage", "inference", "--redis", redis_url, "--model", patch_model.folder
    while not all(result() for result in results):
        with running(sys.executable, "-c", FRAGILE_WORKER, *arguments) as worker:
            wait_for(lambda: worker.poll() or all(result() for result in results))
            assert worker.poll() in (None, 99)
            if worker.poll() == 99:
                deaths += 1
    assert deaths == server.MAX_ATTEMPTS
    assert [set(result()) for result in results] == [{None if n == 3 else n} for n in range(8)]


class SlowBuilder(MeddledRunner):
    """Builds the engine for `TALL` until it is told to finish."""

    def __init__(self, runner):
        super().__init__(runner, lambda _: None)
        self.building, self.finish = threading.Event(), threading.Event()

    def prepare(self, size):
        if size == TALL:
            self.building.set()
            assert self.finish.wait(60)
        self._runner.prepare(size)


def test_detection_goes_on_while_an_engine_is_built(client, patch_model):
    runner, waiting = SlowBuilder(open_runner(patch_model)), [ask(client, patch_model, 1, TALL)]
    with serving(InferenceStage(client, patch_model, runner), Servers(client, client)):
        assert runner.building.wait(60)
        waiting += [ask(client, patch_model, number, TALL) for number in (2, 3)]
        assert wait_for(ask(client, patch_model, 4)) == [4]
        assert [result() for result in waiting] == [[], [], []]
        # The others are left for any worker that has the engine.
        assert client.xpending(keys.request_queue(patch_model.digest, TALL, 0), "inference")["pending"] == 1
        runner.finish.set()
        assert [wait_for(result) for result in waiting] == [[1], [2], [3]]


def test_an_engine_that_cannot_be_built_ends_its_worker(client, patch_model):
    runner = MeddledRunner(open_runner(patch_model), lambda _: None)
    runner.prepare = lambda size: 1 / 0
    ask(client, patch_model, 5)
    worker = InferenceStage(client, patch_model, runner)
    with pytest.raises(ZeroDivisionError):
        wait_for(lambda: worker.step() < 0, 10)
    worker.drain()


def test_a_worker_follows_its_runner_to_another_back_end(client, patch_model):
    together = threading.Barrier(2, timeout=30)
    runner = MeddledRunner(open_runner(patch_model), lambda _: together.wait())
    runner.max_batch = 1
    with serving(InferenceStage(client, patch_model, runner), Servers(client, client)) as worker:
        runner.description, runner.lanes = "another", 2
        wait_for(lambda: worker.heartbeat.backend == "another")
        results = [ask(client, patch_model, number) for number in range(2)]
        assert [wait_for(result) for result in results] == [[0], [1]]
