"""A model for each camera, and the guard on recordings."""

import itertools
import shutil
from pathlib import Path

import yaml

from tests.support.commands import (
    Background,
    SlowRunner,
    newest,
    numbers,
    read_lines,
    read_stream,
    serving,
    tracklane,
    wait_for_object,
    with_label,
)
from tests.support.fleet import Fleet
from tests.support.servers import wait_for
from tests.support.students import RATE, write_moved_clip, write_short_sighted
from tests.support.variants import assert_no_gap, give_no_numbers
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.pipeline.cluster.ownership import Roster, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.drift import guard
from tracklane.pipeline.stages.decoder import live_worker
from tracklane.pipeline.stages.decoder.stage import DecoderStage
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.stages.tracker.stage import TrackerStage
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses


def models_in(messages):
    return [name for name, _ in itertools.groupby(each["model"] for each in messages if each["objects"])]


def test_cameras_have_their_own_models_by_file_and_by_command(patch_model, variant, clip, redis_url):
    second, servers = variant("second"), Servers.connect(redis_url, None)
    client, where = servers.results, ("--redis", redis_url)
    shutil.copytree(second, "twin")
    orphan = write_short_sighted(Bundle.open(variant("gone")), "orphan")
    (orphan / "teacher/graph.onnx").unlink()
    looped = {"source": str(clip), "loop": True}
    cameras = {"door": looped | {"classes": ["red"]}, "yard": looped | {"model": "second"}}
    Path("c.yaml").write_text(yaml.safe_dump({"model": str(patch_model.folder), "cameras": cameras}))
    with Background("run", "--config", "c.yaml", *where):
        wait_for_object(client, "door", "red")
        tracklane("camera", "add", "gate", clip, "--loop", "--model", "twin", *where)
        wait_for_object(client, "gate", "red")
        (worker,) = heartbeats.working(servers.queues, "inference")
        assert [model.manifest.name for model in worker.models] == ["patches", "second"]
        assert yaml.safe_load(tracklane("config", "export", *where).stdout)["cameras"]["yard"][
            "model"
        ] == str(second)

        for model, cause in (
            (variant("empty", give_no_numbers), "not numbers"),
            (orphan, "teacher/graph.onnx is missing"),
            (variant("other", labels=("green", "blue")), "no class 'red'"),
        ):
            assert cause in tracklane("model", "set", model, "--camera", "door", *where, status=1).stderr
        tracklane("model", "set", variant("third"), "--camera", "door", *where)
        wait_for(lambda: newest(client, "door")["model"] == "third")
        tracklane("model", "reset", "door", *where)
        wait_for(lambda: newest(client, "door")["model"] == "patches")
        messages = {name: read_stream(client, name) for name in ("door", "yard", "gate")}

    assert_no_gap(messages["door"])
    assert [models_in(each) for each in messages.values()] == [
        ["patches", "third", "patches"],
        ["second"],
        ["second"],
    ]


def test_a_recordings_teacher_takes_over_and_gives_back_at_the_same_frames_every_time(patch_model, redis_url):
    student = write_short_sighted(patch_model, "student")
    clip = write_moved_clip(Path("moved.mp4").absolute(), 20, 50, 160)
    tracklane("run", clip, "--model", student, "--out", "out", "--detect-every", 5)
    messages, events = read_lines("out/moved.jsonl"), read_lines("out/moved.events.jsonl")
    assert numbers(messages) == list(range(230 * RATE))
    assert models_in(messages) == ["student", "patches", "student"]
    suspended, resumed = (each for each in events if each["type"].startswith("student_"))
    assert (suspended["type"], suspended["name"], resumed["type"]) == (
        "student_suspended",
        "student",
        "student_resumed",
    )
    assert 20 < suspended["frame"] / RATE < 65 and with_label(messages[69 * RATE], "red")

    with Fleet(patch_model.folder, redis_url, each=1) as fleet:
        fleet.add("again", clip, live=False, model=str(student), detect_every=5)
        wait_for(lambda: fleet.client.xlen(keys.tracks("again")) > 30 * RATE)
        fleet.workers["decoder"][0].stop()
        fleet.start("decoder")
        fleet.add("unguarded", clip, live=False, model=str(student), guard=False, max_fps=0.2)
        fleet.add("lost", clip, live=False, model="/no/such/model")
        wait_for(
            lambda: [each.health.state for each in fleet.statuses().values()] == ["ended", "ended", "failed"]
        )
        assert [each["model"] for each in read_stream(fleet.client, "again")] == [
            each["model"] for each in messages
        ]
        assert models_in(read_stream(fleet.client, "unguarded")) == ["student"]
        assert "Unknown model '/no/such/model'" in fleet.statuses()["lost"].health.detail


def test_audits_are_judged_while_pictures_wait_long_enough_to_be_renewed(
    patch_model, clip, client, monkeypatch
):
    monkeypatch.setattr(live_worker, "RENEW_REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(guard, "AUDIT_SECONDS", (1000, 1000, 1000))
    student, servers = Bundle.open(write_short_sighted(patch_model, "student")), Servers(client, client)
    inference = InferenceStage(client, student, SlowRunner(open_runner(student), 0.4))
    inference.load_on_demand(Roster(servers, Scope()))
    cameras = [Registry(client).add(Camera(name=name, source=str(clip), live=True)) for name in "abc"]
    with (
        serving(inference, servers),
        serving(DecoderStage(servers, Scope()), servers),
        serving(TrackerStage(servers, Scope()), servers),
    ):
        wait_for(lambda: all(each.guard and each.guard.audits for each in read_statuses(client, cameras)), 30)
