"""What a release stored in Redis opens whole in every later one. The JSON files here never change."""

import json
from pathlib import Path

from pipeline.tracker.algorithm import Tracker
from pipeline.tracker.joiner import Checkpoint
from pipeline.transport.registry import Registry
from pipeline.transport.results import decode_stored, read_statuses


def test_format_1(client):
    stored = json.loads(Path(__file__).with_name("state_format_1.json").read_text())
    client.hset("tracklane:{tracklane:cameras}:definitions", "door", json.dumps(stored["camera"]))
    client.set("tracklane:{tracklane:cameras}:revision", 1)
    client.hset("tracklane:{door}:state", "status", json.dumps(stored["status"]))

    door = Registry(client).cameras()["door"]
    assert (door.source, door.options.classes, door.options.keep_frames) == (
        stored["camera"]["source"],
        ("person",),
        50,
    )
    (status,) = read_statuses(client, [door])
    assert (status.run, status.frames, status.events, status.tracks) == ("k3f9x2", 413, 88, {"person": 3})
    checkpoint = decode_stored(json.dumps(stored["checkpoint"]).encode(), Checkpoint)
    assert (checkpoint.handled, checkpoint.awaited, checkpoint.tracker.next_id) == ((5, 0), (9, 410), 18)
    assert Tracker.restore(checkpoint.tracker).objects(100, 100) == [(17, "person", 0.9, [10, 20, 30, 60])]
