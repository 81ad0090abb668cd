"""The demo's footage, through a real RTSP server, the default model and Redis, to a plain client."""

import json
from collections import Counter
from itertools import pairwise

import pytest
import redis

from engines.runners import open_runner
from engines.samples import demo_video
from pipeline.inference.stage import InferenceStage
from pipeline.transport.connection import Servers
from tests.support.commands import (
    Background,
    SlowRunner,
    event_types,
    numbers,
    read_stream,
    serving,
    tracklane,
    wait_for_frames,
    with_label,
)
from tests.support.patches import overlap
from tests.support.servers import ffmpeg, free_port, publishing, rtsp_server, wait_for

CYCLIST = [350, 5, 492, 268]
"""Model-labelled: where he waits during this stretch of the footage."""


@pytest.fixture(scope="module")
def street(tmp_path_factory, detr):
    folder = tmp_path_factory.mktemp("street")
    ffmpeg("-ss", 4.6, "-t", 0.8, "-i", demo_video(), "-c:v", "libx264", "-bf", 0, folder / "street.mp4")
    with rtsp_server(folder) as url, publishing(folder / "street.mp4", f"{url}/street"):
        yield f"{url}/street"


def check_street(client):
    wait_for(lambda: any(message["objects"] for message in read_stream(client, "street")), 120)
    settled = client.xlen("tracklane:{street}:tracks") + 50
    messages = wait_for_frames(client, "street", settled + 125)
    assert numbers(messages) == list(range(len(messages)))
    messages = messages[settled:]
    assert {(each["width"], each["height"], each["model"]) for each in messages} == {
        (640, 272, "detr-resnet-50")
    }
    cyclist = Counter(
        item["id"]
        for each in messages
        for item in with_label(each, "person")
        if overlap(item["box"], CYCLIST) > 0.5
    )
    assert cyclist.most_common(1)[0][1] > 0.9 * len(messages)
    labels = Counter(label for each in messages for label in {item["label"] for item in each["objects"]})
    assert min(labels["bicycle"], labels["motorcycle"]) > 0.5 * len(messages)
    assert event_types(client, "street").count("camera_online") >= 1
    return messages


def test_a_plain_client_reads_the_right_objects(street):
    with Background("run", f"street={street}") as run:
        client = redis.Redis.from_url(run.redis_url, protocol=2)
        check_street(client)
        ((_, [(_, fields)]),) = client.xread({"tracklane:{street}:tracks": "$"}, count=1, block=4000)
        assert list(fields) == [b"data"] and json.loads(fields[b"data"])["camera"] == "street"
        assert run.stop() == 0


def test_on_a_cluster(street, cluster_url):
    with Background("run", f"street={street}", "--redis", cluster_url, "--out", "out") as run:
        client = redis.RedisCluster.from_url(cluster_url)
        check_street(client)
        assert client.smembers("tracklane:cameras") == {b"street"}
        assert "online" in tracklane("status", "--redis", cluster_url).stdout
        assert run.stop() == 0


def test_with_a_detector_that_takes_a_second(street, detr, client, redis_url):
    inference = InferenceStage(client, detr, SlowRunner(open_runner(detr), 1.0))
    with (
        serving(inference, Servers(client, client)),
        Background("stage", "decoder", "--redis", redis_url),
        Background("stage", "tracker", "--redis", redis_url),
    ):
        tracklane("camera", "add", "street", street, "--redis", redis_url)
        messages = check_street(client)
    # Each frame went out before its own detections, which came at least a second later.
    assert all(message["frame"] - message["detected_frame"] >= 20 for message in messages)
    assert len({message["detected_frame"] for message in messages}) > 1


def test_a_camera_that_is_down_comes_back_and_never_shows_its_password(
    patch_model, clip, tmp_path, monkeypatch
):
    port, password = free_port(), "s3cr@t#$x"
    monkeypatch.setenv("DOOR_PASSWORD", password)
    address = f"127.0.0.1:{port}/door"
    cameras = [
        f"door=rtsp://admin:${{DOOR_PASSWORD}}@{address}",
        f"raw=rtsp://admin:{password}@{address}",
        f"wrong=rtsp://admin:s3cr@t-not@{address}",
    ]
    with Background("run", *cameras, f"steady={clip}", "--loop", "--model", patch_model.folder) as run:
        client = redis.Redis.from_url(run.redis_url, protocol=2)
        run.wait_for_line("door is offline: Connection refused")
        wait_for_frames(client, "steady", 10)
        for _ in range(2):
            with rtsp_server(tmp_path, port, password), publishing(clip, f"rtsp://{address}"):
                for name in ("door", "raw"):
                    wait_for_frames(client, name, len(read_stream(client, name)) + 30)
                run.wait_for_line("wrong is offline: .*401")
            wait_for(lambda: event_types(client, "door")[-1] == "camera_offline")

        messages = read_stream(client, "door")
        assert numbers(messages) == list(range(len(messages)))
        assert all(a["pts"] < b["pts"] for a, b in pairwise(messages))
        assert with_label(messages[-1], "red")
        states = [kind for kind in event_types(client, "door") if kind.startswith("camera")]
        assert states == ["camera_offline", *["camera_online", "camera_offline"] * 2]
        assert "camera_offline" not in event_types(client, "steady")
        shown = [run.output, tracklane("status").stdout, tracklane("camera", "list").stdout]
        shown += [str(child.cmdline()) for child in run.children()]
        shown += [str(read_stream(client, name, "events")) for name in ("door", "raw", "wrong")]
        assert not any("s3cr" in text for text in shown)
