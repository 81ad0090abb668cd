import time

import numpy as np
import pytest

from engines.manifest import Size
from engines.runners import open_runner
from pipeline.cameras import Camera, Position
from pipeline.inference import stage
from pipeline.inference.stage import InferenceStage
from pipeline.transport import keys, pictures
from pipeline.transport.connection import Servers
from pipeline.transport.inbox import Inbox, read_inboxes
from pipeline.transport.leases import Lease
from pipeline.transport.messages import Picture
from pipeline.transport.pictures import PictureQueues, ServedModel
from tests.support.commands import SlowRunner, serving
from tests.support.servers import wait_for

SIZE = Size(144, 256)


def ask(client, bundle, number):
    """Posts a picture whose red patch says which camera it is from. Returns how to read the answers."""
    camera = Camera(name=f"camera{number}", source="x", live=True)
    inbox = Inbox(client, camera)
    inbox.send(Lease.acquire(client, keys.decoder_lease(camera.name, 0)), None, Position())
    pixels = np.zeros((*SIZE, 3), np.uint8)
    pixels[10:50, number : number + 20, 0] = 255
    picture = Picture(camera.name, 0, (1, 0), SIZE, (), time.time())
    pictures.post(client, ServedModel(bundle.digest, bundle.manifest), SIZE, picture, pixels)
    return lambda: [
        entry.message.boxes[0][0] * SIZE.width for entry in read_inboxes(client, [(inbox, (0, 0))])[0]
    ]


def test_cameras_share_batches_and_each_gets_its_own_answer(client, patch_model):
    answers = [ask(client, patch_model, number) for number in range(40)]
    with serving(
        InferenceStage(client, patch_model, open_runner(patch_model)), Servers(client, client)
    ) as worker:
        assert [wait_for(answer) for answer in answers] == [[number] for number in range(40)]
    assert worker.report.pictures == 40 and worker.report.batches < 20
    assert client.xlen(keys.pictures(patch_model.digest, SIZE, 0)) == 0


def test_a_dead_workers_picture_is_taken_over_but_a_slow_ones_is_not(client, patch_model, monkeypatch):
    monkeypatch.setattr(pictures, "_ABANDONED_MILLISECONDS", 2000)
    answer = ask(client, patch_model, 5)
    dead = PictureQueues(client, ServedModel(patch_model.digest, patch_model.manifest), "dead")
    dead.create_groups()
    assert dead.take(list(dead.shards[0]), 1, 0)
    runner = SlowRunner(open_runner(patch_model), 4)
    runner.lanes = 2
    with serving(InferenceStage(client, patch_model, runner), Servers(client, client)):
        assert wait_for(answer) == [5]
    assert runner.calls == 1


def test_a_stuck_detector_ends_its_worker(client, patch_model, monkeypatch):
    monkeypatch.setattr(stage, "STUCK_SECONDS", 0.1)
    ask(client, patch_model, 5)
    worker = InferenceStage(client, patch_model, SlowRunner(open_runner(patch_model), 2))
    with pytest.raises(TimeoutError):
        wait_for(lambda: worker.beat(1), 2)
    worker.drain()
