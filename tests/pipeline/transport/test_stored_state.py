"""What a release stored in Redis opens whole in every later one. The JSON files here never change."""

import base64
import json
from pathlib import Path

import hiredis
import pytest

from tests.pipeline.processor.test_camera_processor import frame, still
from tests.pipeline.tracking.test_algorithm import seen
from tests.support.patches import THRESHOLDS
from tracklane.engines.detections import Detections
from tracklane.pipeline.analytics.counter import Counter
from tracklane.pipeline.domain.cameras import STATE_FORMAT, Camera
from tracklane.pipeline.domain.journal import JournalEntry, identified
from tracklane.pipeline.domain.messages import TrackedObject
from tracklane.pipeline.domain.paths import unpack_path
from tracklane.pipeline.domain.stage_messages import Ended, InboxEntry, InferenceResult, RequestId
from tracklane.pipeline.domain.status import Keyframe, ResumePoint
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.processor.camera_processor import CameraProcessor
from tracklane.pipeline.processor.checkpoint import Checkpoint
from tracklane.pipeline.tracking.algorithm import Tracker
from tracklane.pipeline.transport import packed_log
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import decode_status, decode_stored, read_statuses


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
    published = status.published
    assert (status.run, published.frames, published.event_number, published.tracks) == (
        "k3f9x2",
        413,
        88,
        {"person": 3},
    )
    checkpoint = decode_stored(json.dumps(stored["checkpoint"]).encode(), Checkpoint)
    assert (checkpoint.handled, checkpoint.awaited, checkpoint.tracker.next_id) == (
        (5, 0),
        RequestId(9, 410),
        18,
    )
    assert_goes_on(Tracker.restore(checkpoint.tracker))


def test_format_2():
    checkpoint = decode_stored(Path(__file__).with_name("checkpoint_format_2.json").read_bytes(), Checkpoint)
    assert (checkpoint.handled, checkpoint.awaited) == ((5, 0), RequestId(9, 410))
    tracker = Tracker.restore(checkpoint.tracker)
    saved = tracker.save()
    assert (
        saved.camera == checkpoint.tracker.camera
        and saved.columns.items() >= checkpoint.tracker.columns.items()
    )
    assert_goes_on(tracker)


def test_format_3():
    stored = json.loads(Path(__file__).with_name("state_format_3.json").read_text())
    camera = decode_stored(json.dumps(stored["camera"]).encode(), Camera)
    status = decode_status(json.dumps(stored["status"]).encode())
    checkpoint = decode_stored(json.dumps(stored["checkpoint"]).encode(), Checkpoint)
    assert_is_written_back(status, stored["status"])
    assert (camera.options.max_fps, len(camera.shapes), camera.drawn.zones["queue"].dwell_seconds) == (
        5,
        2,
        30,
    )
    assert status.published.resume_point == ResumePoint(
        Keyframe("2.mp4", 50, 200, ("1.mp4 is truncated",), 1), 1000, 200.1, 3, [7, 8]
    )
    tracker = Tracker.restore(checkpoint.tracker)
    counter = Counter(camera.all_shapes, status.counts, tracker.confirmed_labels(), checkpoint.counter)
    assert [(each.name, each.direction, each.seconds) for each in counter.end(17)] == [
        ("gate", "in", None),
        ("queue", None, 2.4),
    ]
    assert (status.counts.lines["gate"]["person"].inward, status.counts.zones["queue"]["person"].inside) == (
        4,
        0,
    )
    assert_goes_on(tracker)


def test_format_4():
    stored = json.loads(Path(__file__).with_name("state_format_4.json").read_text())
    options = decode_stored(json.dumps(stored["camera"]).encode(), Camera).options
    status = decode_status(json.dumps(stored["status"]).encode())
    assert_is_written_back(status, stored["status"])
    guard = status.guard
    assert (options.model, options.guard) == ("/models/door", True)
    assert (guard.audited_pts, guard.audits, guard.shortfall, guard.suspended, guard.agreement) == (
        270.2,
        21,
        3.75,
        True,
        0.75,
    )


def test_format_5():
    stored = json.loads(Path(__file__).with_name("state_format_5.json").read_text())
    camera = decode_stored(json.dumps(stored["camera"]).encode(), Camera)
    status = decode_status(json.dumps(stored["status"]).encode())
    checkpoint = decode_stored(json.dumps(stored["checkpoint"]).encode(), Checkpoint)
    assert_is_written_back(status, stored["status"])
    assert (camera.options.anchor, camera.options.min_score) == ("centre", {"truck": 0.6})

    # The car has enough votes to stay one when it is next taken for a truck, and it keeps its speed.
    processor = CameraProcessor(camera.name, camera.all_shapes, camera.options, status, checkpoint)
    truck = InferenceResult.of(RequestId(1, 25), "m", THRESHOLDS, seen(0.35, label="truck"))
    messages = [truck, *map(frame, range(21, 30)), Ended(30, [], failed=False)]
    processor.receive([InboxEntry(StreamId(number), each) for number, each in enumerate(messages, 100)], 0)
    processor.process(0)
    (crossing,) = (event for event in processor.output.events if event.type == "line_crossed")
    assert (crossing.id, crossing.label, crossing.speed) == (1, "car", pytest.approx(10, rel=0.05))


def test_format_6(tmp_path):
    stored = json.loads(Path(__file__).with_name("state_format_6.json").read_text())
    progress, checkpoint, log = (
        base64.b64decode(stored[f"{name}_base64"]) for name in ("progress", "checkpoint", "log")
    )
    camera = decode_stored(json.dumps(stored["camera"]).encode(), Camera)
    assert_is_written_back(decode_status(json.dumps(stored["status"]).encode()), stored["status"])

    # The log has two frames more than the status.
    (tmp_path / "log").write_bytes(log)
    packed_log.unpack(tmp_path / "log", tmp_path / "unpacked")
    (reader := hiredis.Reader()).feed((tmp_path / "unpacked").read_bytes())
    *additions, last = iter(reader.gets, False)
    assert [(key, entry, json.loads(text)["frame"]) for _, key, entry, _, text in additions] == [
        (b"tracklane:{door}:tracks", b"1767218400123-4", 26),
        (b"tracklane:{door}:tracks", b"1767218400123-5", 27),
    ]
    assert last == [b"HSET", b"tracklane:{door}:state", b"progress", progress]
    status = decode_status(json.dumps(stored["status"]).encode(), progress)
    assert status.published.frames == 28

    # The object goes on standing in its zone.
    processor = CameraProcessor(
        camera.name, camera.all_shapes, camera.options, status, decode_stored(checkpoint, Checkpoint)
    )
    processor.receive([InboxEntry(StreamId(100 + number), still(number)) for number in range(28, 80)], 0)
    processor.process(0)
    assert [(each.type, each.id, each.seconds) for each in processor.output.events] == [
        ("dwell_exceeded", 1, 2.0)
    ]


def test_format_7():
    stored = json.loads(Path(__file__).with_name("state_format_7.json").read_text())
    assert_is_written_back(decode_status(json.dumps(stored["status"]).encode()), stored["status"])
    (trail,) = decode_stored(base64.b64decode(stored["checkpoint_base64"]), Checkpoint).trails
    assert unpack_path(trail.points, trail.start, trail.end)[0] == pytest.approx((0, 0.15, 0.7), abs=0.01)
    entry = decode_stored(base64.b64decode(stored["journal_base64"]), JournalEntry)
    assert (entry.run, entry.origin, entry.footage, entry.undone) == ("r", 1767268800, "f00d", (0, 1))
    assert entry.shapes == [shape for shape, _ in identified(entry.geometry)] and len(entry.shapes) == 2
    assert entry.watched == [(0, 1.2)] and [path.id for path in entry.paths] == [1]
    assert [event.direction for event in entry.events if event.type == "line_crossed"] == ["out"]


def assert_is_written_back(status, stored):
    """Every field that was stored is written again, under its name and with its value."""
    assert json.loads(status.to_json()).items() >= (stored | {"format": STATE_FORMAT}).items()


def assert_goes_on(tracker):
    assert tracker.objects(100, 100) == [TrackedObject(17, "person", 0.9, [10, 20, 30, 60])]
    tracker.advance(0.3, None)
    tracker.update(Detections.of([[0.15, 0.2, 0.35, 0.6]], [0.9], ["person"]), THRESHOLDS)
    (moved,) = tracker.objects(100, 100)
    assert moved.id == 17 and moved.box == pytest.approx([15, 20, 35, 60], abs=0.5)
