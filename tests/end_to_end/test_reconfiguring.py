"""Changing cameras and the model of a pipeline that is running."""

import signal
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from tests.support.commands import (
    Background,
    newest,
    read_stream,
    serving,
    tracklane,
    wait_for_object,
)
from tests.support.fleet import Fleet
from tests.support.patches import FRAMES, RATE
from tests.support.servers import ffmpeg, free_port, wait_for
from tests.support.variants import assert_no_gap, give_no_numbers
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import GRAPH_FILE
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import Servers, connect
from tracklane.pipeline.transport.registry import Registry

CRASH_ON_LOADING = """
import os, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crashing/graph.onnx"):
        os.kill(os.getpid(), 9)

sys.addaudithook(crash)
"""
"""Makes every Python process die if it reads the graph of the model named `crashing`."""


def test_a_runs_model_is_replaced_without_a_gap_and_a_bad_one_is_refused(
    patch_model, variant, clip, monkeypatch
):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(CRASH_ON_LOADING)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    damaged = variant("damaged")
    (damaged / GRAPH_FILE).write_bytes(b"junk")
    refusals = {
        damaged: "damaged",
        variant("crashing"): "crashed its process",
        variant("empty", give_no_numbers): "not numbers",
        variant("other", labels=("green", "blue")): "no class 'red'",
    }
    with Background(
        "run", f"door={clip}", "--loop", "--model", patch_model.folder, "--classes", "red"
    ) as run:
        client = connect(run.redis_url)
        wait_for_object(client, "door", "red")
        worker = run.stage("inference")
        for model, cause in refusals.items():
            refusal = tracklane("model", "set", model, status=1).stderr
            assert cause in refusal and len(refusal.splitlines()) == 1
        assert "Switched to second" in tracklane("model", "set", second := variant("second")).stdout
        wait_for(lambda: newest(client, "door")["model"] == "second")
        run.wait_for_line("Model: second")
        messages = read_stream(client, "door")
        assert worker.is_running() and "stopped" not in run.output
        worker.kill()
        run.wait_for_line("The inference stopped")
        assert wait_for_object(client, "door", "red")["model"] == "second"
        assert yaml.safe_load(tracklane("config", "export").stdout)["model"] == str(second)

    assert_no_gap(messages)
    assert [each["model"] for before, each in pairwise(messages) if before["model"] != each["model"]] == [
        "second"
    ]
    assert all(
        each["frame"] - each["detected_frame"] < 2 * RATE for each in messages if each["detected_frame"]
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_new_workers_bring_a_new_model_to_a_camera_and_a_recording(
    patch_model, variant, clip, redis_url, number
):
    ffmpeg("-stream_loop", 79, "-i", clip, "-c", "copy", "long.mp4")
    with Fleet(patch_model.folder, redis_url, each=1) as fleet:
        client = fleet.client
        fleet.add("door", clip)
        wait_for_object(client, "door", "red")
        fleet.start("inference", "--model", variant("second"))
        wait_for(lambda: len(fleet.heartbeats("inference")) == 2)
        fleet.add("long", Path("long.mp4").absolute(), live=False)
        wait_for(lambda: client.xlen(keys.tracks("long")) > 1100)
        fleet.workers["inference"][0].stop(number)
        wait_for(lambda: fleet.statuses()["long"].health.state == "ended")

        assert wait_for_object(client, "door", "red")["model"] == "second"
        assert_no_gap(read_stream(client, "door"))
        assert_no_gap(messages := read_stream(client, "long"))
        assert [len(messages), messages[0]["model"], messages[-1]["model"]] == [
            80 * FRAMES,
            "patches",
            "second",
        ]


def test_a_worker_that_brings_a_bad_model_to_a_fleet_is_refused(patch_model, variant, client, redis_url):
    Registry(client).add(Camera(name="door", source="x", live=True, options=CameraOptions(classes=("red",))))
    refusals = {
        variant("empty", give_no_numbers): "not numbers",
        variant("other", labels=("green", "blue")): "no class 'red'",
    }
    with serving(InferenceStage(client, patch_model, open_runner(patch_model)), Servers(client, client)):
        for model, cause in refusals.items():
            done = tracklane("stage", "inference", "--model", model, "--redis", redis_url, status=1)
            assert cause in done.stderr


def test_a_run_follows_its_file_and_exports_what_is_running(patch_model, variant, clip):
    def write(cameras, **more):
        Path("c.yaml").write_text(
            yaml.safe_dump({"model": str(patch_model.folder), "cameras": cameras, **more})
        )

    def labels(name):
        return {item["label"] for item in newest(client, name)["objects"]}

    looped = {"source": str(clip), "loop": True}
    door = looped | {"lines": {"entrance": [[0.5, 0.0], [0.5, 1.0]]}}
    write({"door": door, "old": looped})
    with Background("run", "--config", "c.yaml", "--redis-port", free_port()) as run:
        client = connect(url := run.redis_url)
        wait_for_object(client, "door", "blue")
        tracklane("camera", "add", "added", clip, "--loop", "--max-fps", 5)
        write({"door": {"sorce": 1}})
        run.wait_for_line("stays as it was: .*'sorce'")
        cameras = {"door": door | {"classes": ["red"]}, "new": looped}
        write(cameras, defaults={"classes": ["blue"]}, model=str(second := variant("second")))
        wait_for(lambda: [labels(name) for name in ("door", "new", "added")] == [{"red"}, {"blue"}, {"blue"}])
        wait_for(lambda: newest(client, "door")["model"] == "second")

        assert client.smembers("tracklane:cameras") == {b"door", b"new", b"added"}
        assert_no_gap(read_stream(client, "door"))
        thinned = read_stream(client, "added")
        assert len(thinned) == pytest.approx(5 * thinned[-1]["pts"], abs=3)
        Path("exported.yaml").write_text(exported := tracklane("config", "export").stdout)
        run.stop(signal.SIGKILL)

    assert yaml.safe_load(exported) == {
        "version": 1,
        "model": str(second),
        "defaults": {"classes": ["blue"]},
        "cameras": cameras | {"added": looped | {"max_fps": 5}},
    }
    write({"old": looped})
    with Background("run", "--config", "c.yaml") as again:
        assert again.redis_url == url
        wait_for_object(client, "added", "red")
        assert client.smembers("tracklane:cameras") == {b"old", b"added"}


def test_apply_changes_only_what_a_file_brought(redis_url, client, clip):
    def apply(cameras):
        Path("c.yaml").write_text(yaml.safe_dump({"cameras": cameras}))
        return tracklane("config", "apply", "c.yaml", "--redis", redis_url).stdout.splitlines()

    tracklane("camera", "add", "mine", "rtsp://127.0.0.1:9/a", "--redis", redis_url)
    cameras = {"door": "rtsp://u:${LATER}@127.0.0.1:9/b", "clip": str(clip)}
    assert apply(cameras) == ["Added clip.", "Added door."] and apply(cameras) == ["Nothing changed."]
    assert apply({"door": {"source": cameras["door"], "max_fps": 2}}) == ["Removed clip.", "Changed door."]
    assert client.smembers("tracklane:cameras") == {b"mine", b"door"}


def test_a_killed_run_is_started_again_at_once_on_the_same_redis(patch_model, clip, redis_url, client):
    arguments = "run", f"door={clip}", "--loop", "--model", patch_model.folder, "--redis", redis_url
    with Background(*arguments) as run:
        first = wait_for_object(client, "door", "blue")
        run.stop(signal.SIGKILL)
    with Background(*arguments) as run:
        run.wait_for_line("door is online")
        assert wait_for_object(client, "door", "blue")["run"] == first["run"]
