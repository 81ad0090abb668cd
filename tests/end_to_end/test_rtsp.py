"""The demo's footage, through a real RTSP server, the default model and Redis, to a plain client."""

import json
from collections import Counter

import pytest
import redis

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
from tests.support.servers import ffmpeg, publishing, rtsp_server, wait_for
from tracklane.engines.backends import open_runner
from tracklane.engines.samples import demo_video
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.transport.connection import Servers

pytestmark = pytest.mark.alone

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
