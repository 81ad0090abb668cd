"""What a tracker makes the private Redis write to its log, and what comes back from there."""

import contextlib
import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.patches import THRESHOLDS
from tests.support.servers import free_port, redis_server, succeeds, wait_for
from tracklane.engines.colours import SIGNATURE_LENGTH
from tracklane.engines.detections import Detections
from tracklane.engines.manifest import Size
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.motion import STEPS_PER_PICTURE, STILL, MotionField
from tracklane.pipeline.domain.shapes import Shapes
from tracklane.pipeline.domain.stage_messages import (
    FrameMeta,
    Frames,
    InboxEntry,
    InferenceResult,
    PackedMotion,
    RequestId,
)
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.stages.tracker import session
from tracklane.pipeline.stages.tracker.session import TrackedCamera, TrackerContext, commit_sessions
from tracklane.pipeline.supervisor.private_redis import private_redis
from tracklane.pipeline.supervisor.state_folder import StateFolder
from tracklane.pipeline.transport import keys, packed_log
from tracklane.pipeline.transport.connection import Servers, connect
from tracklane.pipeline.transport.leases import Lease
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import committed_statuses

RATE, SPEED, PEOPLE = 30, 0.002, 12
TRACKS, EVENTS = keys.tracks("door"), keys.events("door")
COLOURS = np.random.default_rng(0).integers(0, 256, (PEOPLE, SIGNATURE_LENGTH), np.uint8)


def detections_at(number):
    """Four columns of three people, who walk to the right. Their boxes jitter."""
    random = np.random.default_rng(number)
    corners = np.array(
        [(0.05 + 0.1 * (n // 3) + SPEED * number, 0.05 + 0.3 * (n % 3)) for n in range(PEOPLE)]
    )
    boxes = np.hstack([corners, corners + np.array([0.05, 0.25])]) + random.normal(0, 0.001, (PEOPLE, 4))
    return Detections.of(boxes, random.uniform(0.85, 1, PEOPLE), ["person"] * PEOPLE, COLOURS.tobytes())


def motion_at(number):
    cells = np.zeros((36, 64, 2), np.int16)
    for left, top, right, bottom in (detections_at(number).boxes * (64, 36, 64, 36)).round().astype(int):
        cells[top:bottom, left:right, 0] = round(SPEED * STEPS_PER_PICTURE)
    return MotionField(cells)


class Rig:
    """A private Redis, and a tracker's session with a live camera whose clock is the video's."""

    def __init__(self, redis):
        self.redis, self.now = redis, 0.0
        self.servers = Servers.connect(redis.results_url, redis.queue_url)
        self.client, self.registry = self.servers.results, Registry(self.servers.results)
        shapes, options = Shapes({"gate": ((0.41, 0), (0.41, 1))}), CameraOptions(keep_frames=100)
        camera = Camera(name="door", source="x", live=True, shapes=shapes, options=options)
        self.camera = self.registry.add(camera, lambda _: True)
        self.take_over()

    def take_over(self, same_tracker=False):
        if not same_tracker:
            self.context = TrackerContext(self.servers, self.registry, packs_log=self.redis.packs_log)
        lease = Lease.acquire(self.client, keys.tracker_lease("door"), take_over=True)
        self.session = TrackedCamera(self.context, self.camera, lease)

    def play(self, count, still=False, batch=1):
        """Sends `count` more frames, and commits each `batch` of them."""
        first = self.session.frames_tracked
        for number in range(first, first + count):
            self.now = number / RATE
            motion = PackedMotion.pack(STILL if still else motion_at(number))
            meta = FrameMeta(number, self.now, 1.8e9 + self.now, Size(1080, 1920), motion)
            messages = [Frames("m", [meta])]
            if number % 10 == 0 and not still:
                meta.request_id = RequestId(1, number)
                messages.append(InferenceResult.of(meta.request_id, "m", THRESHOLDS, detections_at(number)))
            self.session.handle([InboxEntry(StreamId(number + 1, n), m) for n, m in enumerate(messages)], 0)
            if (number + 1) % batch == 0:
                commit_sessions(self.servers, [self.session])

    def crash_redis(self):
        results = self.redis.processes[0]
        os.kill(results.pid, signal.SIGKILL)
        wait_for(lambda: not results.running)
        results.keep_alive()
        assert results.await_ready()

    def logged_bytes(self):
        return self.client.info()["aof_current_size"]


@pytest.fixture
def open_rig(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def opened(folder="state"):
        with private_redis(StateFolder(tmp_path / folder), durable=True, port=free_port()) as redis:
            rig = Rig(redis)
            monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: rig.now, time=lambda: 0))
            yield rig

    return opened


def messages_in(client, stream):
    return [json.loads(fields[b"data"]) for _, fields in client.xrange(stream)]


def test_a_frame_costs_the_log_less_than_its_own_message(open_rig):
    with open_rig() as rig:
        rig.play(180)
        busy = rig.logged_bytes()
        rig.play(300, still=True, batch=4)
        still = rig.logged_bytes() - busy
        (_, newest), *_ = rig.client.xrevrange(TRACKS, count=1)
    assert len(newest[b"data"]) > 1300 and busy / 180 < 900 and still / 300 < 330


def test_a_redis_that_is_killed_comes_back_with_every_message_and_its_consumers(open_rig):
    with open_rig() as rig:
        client = rig.client
        client.xgroup_create(TRACKS, "billing", "0", mkstream=True)
        rig.play(24, batch=3)
        ((_, delivered),) = client.xreadgroup("billing", "me", {TRACKS: ">"}, count=10)
        client.xack(TRACKS, "billing", delivered[0][0])
        client.xdel(TRACKS, client.xrevrange(TRACKS, count=1)[0][0])
        for rewrites in (False, True, False):
            if rewrites:
                client.bgrewriteaof()
                wait_for(lambda: not client.info()["aof_rewrite_in_progress"])
            rig.play(7)
            entries = client.xrange(TRACKS)
            rig.crash_redis()
            assert client.xrange(TRACKS) == entries
            assert client.xreadgroup("billing", "me", {TRACKS: "0"})[0][1] == delivered[1:]
            rig.take_over()


def play_through_crashes(rig, crashes, tracker_survives):
    """Returns the newest frames, and all events, of a camera whose Redis is killed after these frames."""
    for crash in crashes:
        rig.play(crash - rig.session.frames_tracked)
        rig.crash_redis()
        assert committed_statuses(rig.client, [rig.camera])[0].published.frames == crash
        rig.take_over(tracker_survives)
    rig.play(145 - rig.session.frames_tracked)
    frames, events = messages_in(rig.client, TRACKS), messages_in(rig.client, EVENTS)
    assert [each["frame"] for each in frames] == list(range(45, 145))
    kinds = [each["type"] for each in events]
    assert kinds == ["camera_online"] + ["track_started"] * PEOPLE + ["line_crossed"] * 9
    return [[item["box"] for item in each["objects"]] for each in frames]


def test_a_tracker_that_outlives_redis_goes_on_exactly(open_rig):
    with open_rig("calm") as calm:
        undisturbed = play_through_crashes(calm, [], True)
    with open_rig() as rig:
        assert play_through_crashes(rig, [7, 55, 92], tracker_survives=True) == undisturbed


def test_another_tracker_keeps_the_ids_and_counts_although_the_logged_state_lags_behind(open_rig):
    with open_rig() as rig:
        boxes = play_through_crashes(rig, [55, 92, 115], tracker_survives=False)
    lefts = [[box[0] / 1920 for box in frame] for frame in boxes]
    true_lefts = [detections_at(number).boxes[:, 0] for number in range(45, 145)]
    assert np.abs(np.subtract(lefts, true_lefts)).max() < 0.01


@pytest.mark.parametrize(
    ("damage", "bundled"),
    [("cut short", False), ("zeros", False), ("a changed byte", False), ("zeros", True)],
)
def test_a_damaged_log_keeps_the_frames_before_it_and_leaves_no_gap(open_rig, monkeypatch, damage, bundled):
    if bundled:
        monkeypatch.setattr("tracklane.pipeline.supervisor.private_redis.server_on_path", lambda: None)
    with open_rig() as rig:
        rig.play(20)
        place = rig.logged_bytes() + 200
        rig.play(20)
        (log,) = Path("state").glob("appendonlydir/*.incr.aof")
        content = log.read_bytes()
    before, after = content[:place], content[place + 1 :]
    ends = {
        "cut short": b"",
        "zeros": bytes(4096) + after,
        "a changed byte": bytes([content[place] ^ 1]) + after,
    }
    log.write_bytes(before + ends[damage])
    with open_rig() as rig:
        assert rig.session.frames_tracked == 20
        rig.play(5)
        assert [each["frame"] for each in messages_in(rig.client, TRACKS)] == list(range(25))


def test_any_redis_can_load_the_log_of_a_run_that_was_stopped(open_rig):
    with open_rig() as rig:
        rig.play(20)
        entries = rig.client.xrange(TRACKS)
    with redis_server("state", "--appendonly", "yes") as url:
        assert wait_for(lambda: succeeds(lambda: connect(url).xrange(TRACKS))) == entries


@given(
    st.lists(st.sampled_from([b"*0", b"*1", b"*-1", b"$-1", b"$1", b"x", b":1", b"+x", b"-x", b"\0", b""]))
)
def test_no_rubbish_at_the_end_of_a_log_is_lost_or_stops_its_unpacking(tmp_path_factory, lines):
    folder, command, rubbish = tmp_path_factory.mktemp("log"), b"*1\r\n$4\r\nPING\r\n", b"\r\n".join(lines)
    (folder / "log").write_bytes(command + rubbish)
    packed_log.unpack(folder / "log", folder / "unpacked")
    unpacked = (folder / "unpacked").read_bytes()
    assert unpacked.startswith(command) and unpacked.replace(b"\0", b"") == command + rubbish.replace(
        b"\0", b""
    )
