"""The queues of inference requests, against a real Redis."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.servers import redis_server
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.stage_messages import InferenceRequest, RequestId
from tracklane.pipeline.transport import request_queues
from tracklane.pipeline.transport.connection import connect, writes_to_disk
from tracklane.pipeline.transport.request_queues import Replacement, RequestQueues, ServedModel

SIZE = Size(144, 256)


def request(camera, frame):
    return InferenceRequest(camera, 0, RequestId(1, frame), SIZE, (), 0), np.full((*SIZE, 3), frame, np.uint8)


@pytest.fixture
def model(patch_model):
    return ServedModel(patch_model.digest, patch_model.manifest)


def test_a_newer_request_keeps_the_place_in_line_until_it_is_taken(client, model):
    queue, queues = model.queue_for("a", SIZE), RequestQueues(client, model, "me")
    entry = request_queues.post(client, queue, *request("a", 1))
    request_queues.post(client, queue, *request("b", 2))
    assert request_queues.replace(client, entry, *request("a", 3)) is Replacement.DONE
    queues.create_groups()
    (batch,) = queues.take([queue], 2, 0)

    assert [(job.request.request_id.frame, job.pixels.max()) for job in batch.jobs] == [(3, 3), (2, 2)]
    assert request_queues.replace(client, entry, *request("a", 4)) is Replacement.TAKEN
    queues.finish(batch)
    assert request_queues.replace(client, entry, *request("a", 5)) is Replacement.GONE
    assert client.xlen(queue) == 0 and not client.keys(f"{queue}:*")


def test_pictures_stay_out_of_a_durable_servers_log(tmp_path, model):
    queue = model.queue_for("a", SIZE)
    with redis_server(tmp_path, "--appendonly", "yes") as url:
        entry = request_queues.post(client := connect(url), queue, *request("a", 77))
        request_queues.replace(client, entry, *request("a", 78))
        assert request_queues.is_waiting(client, entry) and writes_to_disk(client)
    assert 0 < sum(file.stat().st_size for file in Path("appendonlydir").iterdir()) < 2000

    with redis_server(tmp_path, "--appendonly", "yes") as url:
        queues = RequestQueues(client := connect(url), model, "me")
        queues.create_groups()
        assert client.xlen(queue) == 1 and not request_queues.is_waiting(client, entry)
        assert queues.take([queue], 1, 0) == [] and client.xlen(queue) == 0
