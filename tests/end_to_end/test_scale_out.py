"""Stages as separate commands: workers that come and go, and a Redis that does."""

import contextlib
import os
import signal
from itertools import pairwise

import pytest

from tests.support.commands import (
    fetch,
    metrics,
    newest,
    numbers,
    read_stream,
    tracklane,
    wait_for_object,
    with_label,
)
from tests.support.fleet import Fleet
from tests.support.patches import RATE
from tests.support.servers import (
    ffmpeg,
    free_port,
    publishing,
    redis_cluster,
    redis_server,
    rtsp_server,
    wait_for,
)
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import REDIS_ERRORS


def identities(messages, label):
    return {item["id"] for each in messages for item in with_label(each, label)}


def eventually(condition):
    """Waits for a condition, through any errors of a Redis that is coming back."""

    def attempt():
        try:
            return condition()
        except REDIS_ERRORS:
            return None

    return wait_for(attempt)


@pytest.mark.alone
def test_cameras_move_by_load_without_a_gap_on_a_cluster_with_tls(patch_model, clip, tmp_path):
    ffmpeg("-i", clip, "-s", "320x180", "-bf", 0, "-g", 25, "small.mp4")
    small = [f"small{number}" for number in range(4)]
    with (
        rtsp_server(tmp_path) as server,
        publishing("small.mp4", f"{server}/small"),
        redis_cluster(tmp_path, password="s3cr@t/#") as url,
        Fleet(patch_model.folder, url, each=1, shards=3) as fleet,
    ):
        tracklane("camera", "add", "large", clip, "--loop", *fleet.redis)
        for name in small:
            fleet.add(name, f"{server}/small")
        fleet.client.xgroup_create(keys.tracks("large"), "slow", "0", mkstream=True)
        wait_for(lambda: sum(held.load > 0 for held in fleet.heartbeats("decoder")[0].live.values()) == 5)
        fleet.start("decoder")
        monitored = fleet.start("tracker", "--port", 0).wait_for_line(r"Metrics: (\S+)/metrics")[1]
        wait_for(lambda: fleet.shares("decoder") == [["large"], small])
        wait_for(lambda: sorted(map(len, fleet.shares("tracker"))) == [2, 3])

        leaving = [fleet.workers[role].pop(0) for role in ("decoder", "tracker")]
        assert [worker.stop() for worker in leaving] == [0, 0]
        fleet.wait_for_detections()
        for name in ("large", *small):
            messages = read_stream(fleet.client, name)
            assert numbers(messages) == list(range(len(messages)))
            assert all(0.5 < (b["pts"] - a["pts"]) * RATE < 1.5 for a, b in pairwise(messages[1:]))
            assert len(identities(messages, "blue")) == len(identities(messages, "red")) == 1
        values = metrics(monitored)
        unread = values["tracklane_consumer_unread_entries", "large", "slow", "tracks"]
        assert (
            unread > 100
            and values["tracklane_consumer_unread_ratio", "large", "slow", "tracks"] == unread / 10_000
        )
        assert fetch(f"{monitored}/healthz") == "ok\n"
        assert "s3cr" not in tracklane("status", *fleet.redis).stdout + "".join(
            each.output for each in leaving
        )


def test_redis_restarts_first_with_its_data_and_then_empty(patch_model, clip, tmp_path):
    port, durable = free_port(), ("--appendonly", "yes")
    with contextlib.ExitStack() as stack:
        with redis_server(tmp_path, *durable, port=port) as url:
            fleet = stack.enter_context(Fleet(patch_model.folder, url, each=1))
            fleet.add("door", clip, classes=("blue",))
            first = wait_for_object(fleet.client, "door", "blue")
        with redis_server(tmp_path, *durable, port=port):
            eventually(fleet.client.ping)
            assert wait_for_object(fleet.client, "door", "blue")["run"] == first["run"]
            before = read_stream(fleet.client, "door")
            assert numbers(before) == list(range(len(before))) and len(identities(before, "blue")) == 1
        with redis_server(tmp_path, port=port):
            wait_for_object(fleet.client, "door", "blue")
            after = read_stream(fleet.client, "door")
            assert fleet.client.smembers("tracklane:cameras") == {b"door"}
    assert numbers(after) == list(range(len(after))) and {each["run"] for each in after} == {
        after[0]["run"]
    } != {first["run"]}
    assert min(identities(after, "blue")) > max(identities(before, "blue")) and not identities(after, "red")


def test_a_clusters_node_fails_over_and_another_is_emptied(patch_model, clip, tmp_path):
    with (
        redis_cluster(tmp_path, replicas=True) as url,
        Fleet(patch_model.folder, url, each=1, shards=3) as fleet,
    ):
        client, names = fleet.client, "abc"
        nodes = [client.get_node_from_key(keys.state(name)) for name in names]
        assert len({node.name for node in nodes}) == 3
        for name in names:
            fleet.add(name, clip)
        runs = {name: wait_for_object(client, name, "blue")["run"] for name in names}
        seed = next(node for node in nodes if url.endswith(f":{node.port}"))
        os.kill(client.info(target_nodes=seed)["process_id"], signal.SIGKILL)
        for name in names:
            eventually(lambda name=name: wait_for_object(client, name, "blue"))
        assert {name: newest(client, name)["run"] for name in names} == runs
        assert all(len(identities(read_stream(client, name), "blue")) == 1 for name in names)

        client.flushall(target_nodes=client.get_node_from_key(keys.state("a")))
        assert wait_for_object(client, "a", "blue")["run"] != runs["a"]
        assert read_stream(client, "a")[0]["frame"] == 0
        assert [wait_for_object(client, name, "blue")["run"] for name in "bc"] == [runs["b"], runs["c"]]
