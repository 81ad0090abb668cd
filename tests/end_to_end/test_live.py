"""Live cameras: adding and removing them, slow detectors, the demo and the terminal's table."""

import json
import os
import pty
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.commands import (
    TRACKLANE,
    Background,
    MeddledRunner,
    SlowRunner,
    event_types,
    fetch,
    metrics,
    numbers,
    read_lines,
    read_stream,
    serving,
    tracklane,
    wait_for_frames,
    with_label,
)
from tests.support.patches import FRAMES, overlap, red_box
from tests.support.servers import free_port, wait_for
from tracklane.engines.backends import open_runner
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.stages.decoder import degradation, live_worker
from tracklane.pipeline.stages.decoder.publisher import FramePublisher
from tracklane.pipeline.stages.decoder.stage import DecoderStage
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.stages.tracker.stage import TrackerStage
from tracklane.pipeline.transport.connection import Servers, connect
from tracklane.pipeline.transport.registry import Registry


def test_cameras_are_added_and_removed_while_running(patch_model, clip):
    name = 'a "b" <c>'
    with Background(
        "run", "--model", patch_model.folder, "--classes", "red", "--port", 0, "--out", "out"
    ) as run:
        client, url = connect(run.redis_url), run.wait_for_line(r"Metrics: (\S+)/metrics")[1]
        tracklane("camera", "add", name, clip, "--loop")
        messages = wait_for_frames(client, name, FRAMES + 10)
        processes = len(run.children())
        tracklane("camera", "add", "other", clip, "--loop", "--classes", "blue")

        assert {item["label"] for message in messages for item in message["objects"]} == {"red"}
        assert {item["label"] for item in wait_for_frames(client, "other", 25)[-1]["objects"]} == {"blue"}
        assert len(run.children()) == processes
        assert "already" in tracklane("camera", "add", "other", clip, status=1).stderr
        assert "'blue'" in tracklane("camera", "add", "x", clip, "--classes", "blu", status=1).stderr
        assert re.search(rf"other +online +{clip}", tracklane("camera", "list").stdout)
        with Background("tail", "other") as tail:
            tail.wait_for_line(r"(.*\n){5}")
            lines = [json.loads(line) for line in tail.output.splitlines()[:5]]
        assert [(line["camera"], line["frame"] - lines[0]["frame"]) for line in lines] == [
            ("other", n) for n in range(5)
        ]
        assert url.startswith("http://127.0.0.1:") and fetch(f"{url}/healthz") == "ok\n"
        values = metrics(url)
        assert (
            values["tracklane_frames_published_total", name]
            > values["tracklane_frames_detected_total", name]
            > 0
        )
        assert any(value for key, value in values.items() if key[0] == "tracklane_inference_pictures_total")

        tracklane("camera", "remove", "other")
        wait_for(lambda: event_types(client, "other")[-2:] == ["track_ended", "camera_offline"])
        wait_for(lambda: 'camera="other"' not in fetch(f"{url}/metrics"))
        assert client.smembers("tracklane:cameras") == {name.encode()}
        published = read_stream(client, "other")
        assert run.stop() == 0
    assert read_lines("out/other.jsonl") == published


def test_a_restart_keeps_the_port_the_added_cameras_and_the_count(patch_model, clip):
    arguments = "run", f"given={clip}", "--loop", "--model", patch_model.folder, "--out", "out"
    with Background(*arguments, "--redis-port", free_port()) as run:  # Other tests take the default one.
        url = run.redis_url
        tracklane("camera", "add", "added", clip, "--loop")
        wait_for_frames(connect(url), "added", 20)
        assert "Another" in tracklane(*arguments, status=1).stderr
    before = {name: len(read_lines(f"out/{name}.jsonl")) for name in ("given", "added")}
    with Background(*arguments) as run:
        assert run.redis_url == url
        for name, count in before.items():
            wait_for_frames(connect(url), name, count + 20)

    for name, count in before.items():
        messages = read_lines(f"out/{name}.jsonl")
        assert numbers(messages) == list(range(len(messages))) and len(messages) >= count + 20
        assert len({message["run"] for message in messages}) == 1
    assert "No `tracklane run`" in tracklane("status", status=1).stderr


@pytest.fixture
def pipeline_with(client, patch_model, clip):
    """Adds live cameras, and returns a context for each stage that runs it in this process."""

    def start(runner, cameras, **options):
        servers = Servers(client, client)
        for name in cameras:
            Registry(client).add(
                Camera(name=name, source=str(clip), live=True, options=CameraOptions(**options))
            )
        stages = (
            InferenceStage(client, patch_model, runner),
            DecoderStage(servers, Scope()),
            TrackerStage(servers, Scope()),
        )
        return [serving(stage, servers) for stage in stages]

    return start


def test_late_detections_land_on_the_moving_object(pipeline_with, patch_model, client):
    inference, decoder, tracker = pipeline_with(SlowRunner(open_runner(patch_model), 1.0), ["slow"])
    with inference, decoder, tracker:
        messages = wait_for_frames(client, "slow", 2 * FRAMES)

    assert messages[0]["detected_frame"] is None and messages[0]["objects"] == []
    for message in messages[FRAMES:]:
        assert message["frame"] - message["detected_frame"] >= 20
        (red,) = with_label(message, "red")
        assert overlap(red["box"], red_box(message["frame"])) > 0.6
    assert len({item["id"] for message in messages for item in message["objects"]}) == 2


@pytest.mark.alone
def test_under_load_cameras_take_turns_and_are_degraded(pipeline_with, patch_model, client, monkeypatch):
    monkeypatch.setattr(degradation, "DEGRADED_SECONDS", 0.8)
    runner = SlowRunner(open_runner(patch_model), 0.4)
    inference, decoder, tracker = pipeline_with(runner, "abc")
    with inference, decoder, tracker:
        streams = [wait_for_frames(client, name, 150)[:150] for name in "abc"]
        assert all("camera_degraded" in event_types(client, name) for name in "abc")
        assert sum(client.xlen(key) for key in client.scan_iter("tracklane:pictures:*", _type="stream")) <= 3
        runner.seconds = 0
        wait_for(
            lambda: [kind for kind in event_types(client, "a") if "camera" in kind][-1] == "camera_online"
        )

    passes = [len({message["detected_frame"] for message in messages}) for messages in streams]
    assert min(passes) >= 3 and max(passes) - min(passes) <= 1


@pytest.mark.alone
def test_in_a_long_queue_no_camera_starves_and_detections_stay_fresh(
    pipeline_with, patch_model, client, monkeypatch
):
    monkeypatch.setattr(live_worker, "RENEW_REQUEST_SECONDS", 0.2)
    names = "abcdefgh"
    inference, decoder, tracker = pipeline_with(SlowRunner(open_runner(patch_model), 0.3), names, max_fps=10)
    with inference, decoder, tracker:
        streams = [wait_for_frames(client, name, 70)[:70] for name in names]

    for messages in streams:
        arrivals = [
            each for before, each in pairwise(messages) if each["detected_frame"] != before["detected_frame"]
        ]
        # A turn comes round after 24 frames.
        assert len(arrivals) >= 2 and arrivals[-1]["frame"] - arrivals[-1]["detected_frame"] < 15


def test_pictures_that_are_set_aside_are_reported(pipeline_with, patch_model, client, clip):
    def fail(batch):
        if batch.any():  # It passes the blank picture that tells a broken detector from a bad picture.
            raise RuntimeError

    runner = MeddledRunner(open_runner(patch_model), fail)
    Registry(client).add(Camera(name="clip", source=str(clip), live=False))
    inference, decoder, tracker = pipeline_with(runner, [])
    with inference, decoder, tracker:
        wait_for(lambda: "source_ended" in event_types(client, "clip"))
    reasons = {each["type"]: each.get("reason") for each in read_stream(client, "clip", "events")}
    assert "set aside" in reasons["camera_degraded"] and "the detector failed on" in reasons["source_ended"]
    assert numbers(read_stream(client, "clip")) == list(range(FRAMES))


def test_an_error_in_one_camera_spares_its_decoder_and_a_missing_decoder_shows(
    pipeline_with, patch_model, client, monkeypatch
):
    def request(publisher, *arguments, real=FramePublisher.request_detection):
        return real(publisher, *arguments) if publisher._camera.name == "good" else 1 / 0

    monkeypatch.setattr(FramePublisher, "request_detection", request)
    monkeypatch.setattr("tracklane.pipeline.stages.tracker.session.UNFED_SECONDS", 2)
    inference, decoder, tracker = pipeline_with(open_runner(patch_model), ["good", "bad"])
    with inference, tracker:
        with decoder:
            wait_for_frames(client, "good", 25)
        assert "ZeroDivisionError" in read_stream(client, "bad", "events")[0]["reason"]
        wait_for(lambda: "no decoder" in read_stream(client, "good", "events")[-1].get("reason", ""))


@pytest.mark.alone
def test_the_demo_shows_results_and_feeds_the_readmes_consumer(detr):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    consumer = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert len(consumer.splitlines()) <= 10
    with Background("demo", "--seconds", 8) as demo:
        consumer = consumer.replace("redis://127.0.0.1:7379", demo.redis_url)
        with subprocess.Popen([sys.executable, "-uc", consumer], stdout=subprocess.PIPE, text=True) as reader:
            assert any("person" in line for line in reader.stdout)
            reader.kill()
        url = demo.wait_for_line(r"Web view: (\S+)")[1]
        assert "street" in json.loads(fetch(f"{url}/api/cameras"))[0]["lines"]
        assert demo.process.wait(120) == 0
        assert re.search(r"demo frame \d+: .*\d (car|person)", demo.output)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["run", "{clip}", "--detect-every", "1"], r"clip .*━.*/100"),
        (["demo", "--seconds", "1"], "demo .*online"),
    ],
)
def test_a_terminal_gets_a_live_table(patch_model, clip, command, expected, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    arguments = [TRACKLANE, *(word.format(clip=clip) for word in command), "--model", patch_model.folder]
    shown = b""
    with subprocess.Popen(arguments, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with pytest.raises(OSError):  # How a terminal ends.
            while True:
                shown += os.read(ours, 65536)
    os.close(ours)
    assert process.returncode == 0
    assert (
        "in view" in shown.decode() and re.search(expected, shown.decode()) and "frames in" in shown.decode()
    )
