"""`tracklane.Client`, against real Redis servers and a real run."""

import contextlib
import itertools
import json
import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.commands import Background
from tests.support.servers import free_port, redis_server, wait_for
from tracklane.api.client import Client
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.messages import EventMessage, FrameMessage
from tracklane.pipeline.transport import follower, group_member, keys, subscription
from tracklane.pipeline.transport.connection import connect

ODD_NAMES = "a}:tracks", "{b}", "*[?]\\", "Straße 1/2", "STREAMS"
DOOR = keys.events("door")
with_and_without_group = pytest.mark.parametrize("group", [None, "g"])


@pytest.fixture(autouse=True)
def _short_intervals(monkeypatch):
    monkeypatch.setattr(group_member, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(group_member, "DEAD_SECONDS", 0.7)
    monkeypatch.setattr(group_member, "_SWEEP_SECONDS", 0.1)
    monkeypatch.setattr(follower, "_VERIFY_SECONDS", 0.1)
    monkeypatch.setattr(subscription, "_LIST_SECONDS", 0.05)


@pytest.fixture
def consumer(redis_url):
    with Client(redis_url) as opened:
        yield opened


@pytest.fixture
def logged(caplog, monkeypatch):
    """Gives the warnings so far. Other tests may have called the command line, which diverts the log."""
    monkeypatch.setattr(logging.getLogger("tracklane"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def publish(server, frames, camera="door", listed=True, milliseconds=None):
    """Adds an event for each frame number. It has a field that no release knows."""
    if listed:
        server.sadd(keys.CAMERA_NAMES, camera)
    pipeline = server.pipeline(transaction=False)
    for frame in frames:
        event = {"schema": 1, "camera": camera, "run": "r", "frame": frame, "time": 0, "event_id": "r-1"}
        data = json.dumps(event | {"type": "line_crossed", "from_the_future": [1]})
        pipeline.xadd(keys.events(camera), {"data": data}, f"{milliseconds}-*" if milliseconds else "*")
    pipeline.execute()


def frames(messages, count=None):
    return [message.frame for message in itertools.islice(messages, count)]


def by_camera(messages):
    found = {}
    for message in messages:
        found.setdefault(message.camera, []).append(message.frame)
    return found


def pending(server):
    return server.xpending(DOOR, "g")["pending"]


def test_where_reading_starts(client, consumer):
    publish(client, range(3))
    publish(client, [7], "removed", listed=False)
    choices = {
        "plain": {},
        "oldest": {"start": "oldest"},
        "latest": {"start": "latest"},
        "named": {"start": "oldest", "cameras": "removed"},
        "new group": {"group": "a"},
        "new group from now": {"group": "b", "start": "now"},
    }
    iterations = {name: consumer.events(timeout=0, **options) for name, options in choices.items()}
    publish(client, [3])
    everything = {"door": [0, 1, 2, 3], "removed": [7]}
    assert {name: by_camera(each) for name, each in iterations.items()} == {
        "plain": {"door": [3]},
        "oldest": everything,
        "latest": {"door": [2, 3]},
        "named": {"removed": [7]},
        "new group": everything,
        "new group from now": {"door": [3]},
    }
    publish(client, [4])
    publish(client, [0], "later")
    assert by_camera(consumer.events(group="b", start="now", timeout=0)) == {"door": [4], "later": [0]}
    assert consumer.cameras() == ["door", "later"]


def test_a_group_that_has_had_no_message_yet_is_not_new(client, consumer):
    publish(client, [])
    assert not frames(consumer.events(group="g", start="now", timeout=0))
    publish(client, [0], "later")
    assert frames(consumer.events(group="g", start="now", timeout=0)) == [0]


@with_and_without_group
def test_cameras_that_appear_later_are_read_from_their_first_message(client, consumer, group):
    everything = consumer.events(group=group, timeout=0)
    named = consumer.events(["*[?]\\", "typo"], group=group and "other", timeout=0)
    for name in ODD_NAMES:
        publish(client, range(30), name, listed=name != "{b}")
    assert by_camera(everything) == {name: list(range(30)) for name in ODD_NAMES}
    assert by_camera(named) == {"*[?]\\": list(range(30))}
    assert not client.exists(keys.events("typo"))


def test_a_message_is_acknowledged_when_the_next_is_asked_for(client, consumer):
    publish(client, range(50))
    events = consumer.events(group="g")
    assert frames(events, 4) == [0, 1, 2, 3]
    fourth = client.xrange(DOOR)[3][0]
    wait_for(lambda: client.xpending(DOOR, "g")["min"] == fourth)


def test_a_break_or_an_error_loses_nothing_and_leaves_nothing_behind(client, consumer, monkeypatch):
    monkeypatch.setattr(group_member, "DEAD_SECONDS", 3600)
    publish(client, range(50))
    for event in consumer.events(group="g"):
        if event.frame == 3:
            break

    def fail():
        events = consumer.events(group="g", consumer="mine")
        for event in events:
            1 / (event.frame - 20)

    with contextlib.suppress(ZeroDivisionError):
        fail()
    still_open = consumer.events(group="g", timeout=0)
    assert frames(still_open, 3) == [20, 21, 22]
    assert frames(consumer.events(group="g", timeout=0)) == list(range(22, 50))
    publish(client, [50])
    assert frames(still_open) == [50]
    assert pending(client) == 0 and client.xinfo_consumers(DOOR, "g") == []


@pytest.mark.parametrize("name", [None, "mine"])
def test_a_killed_consumer_goes_on_in_order_at_the_message_it_was_handling(client, consumer, redis_url, name):
    publish(client, range(300))
    program = f"""
import os, sys
from tracklane.api.client import Client
assert not {{"cv2", "av", "numba", "numpy", "torch"}} & sys.modules.keys()
for event in Client({redis_url!r}).events(group="g", consumer={name!r}):
    if event.frame == 5:
        os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert frames(consumer.events(group="g", consumer=name, timeout=0)) == list(range(5, 300))


def test_a_slow_consumer_keeps_its_batch_and_a_dead_one_does_not(client, consumer, monkeypatch):
    publish(client, range(40))
    slow = consumer.events(group="g", timeout=0)
    held = frames(slow, 1)
    other = consumer.events(group="g", consumer="other", timeout=2 * group_member.DEAD_SECONDS)
    taken = frames(other, 1)
    publish(client, range(40, 45))
    client.xreadgroup("g", "dead", {DOOR: ">"}, count=3)
    monkeypatch.setattr(group_member, "FORGET_SECONDS", 1)
    taken += frames(other)
    held += frames(slow)
    assert held == list(range(10)) and sorted(taken) == list(range(10, 45))
    assert pending(client) == 0 and client.xinfo_consumers(DOOR, "g") == []


@pytest.mark.parametrize("owner", ["mine", "dead"])
def test_trimmed_and_unreadable_entries_are_passed_over(client, consumer, owner, logged):
    publish(client, range(1500))
    client.xgroup_create(DOOR, "g", "0")
    client.xreadgroup("g", owner, {DOOR: ">"})
    client.xtrim(DOOR, 1495, approximate=False)
    client.xadd(DOOR, {"data": "{"})
    publish(client, [1500])
    assert frames(consumer.events(group="g", consumer="mine", timeout=0)) == list(range(5, 1501))
    assert pending(client) == 0 and "Skipped entry" in logged()[-1]


@with_and_without_group
def test_it_goes_on_through_a_restart_and_says_so_once(tmp_path, group, logged):
    port, durable = free_port(), ("--appendonly", "yes", "--appendfsync", "always")
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        with redis_server(tmp_path, *durable, port=port) as url:
            events = stack.enter_context(Client(url)).events(group=group)
            publish(connect(url), range(8))
            assert frames(events, 3) == [0, 1, 2]
        rest = pool.submit(frames, events, 9)
        wait_for(logged)
        time.sleep(0.6)  # Long enough for more tries.
        with redis_server(tmp_path, *durable, port=port):
            publish(redis.Redis(port=port), range(8, 12))
            assert rest.result(60) == list(range(3, 12))
    assert len(logged()) == 1 and "Cannot reach Redis" in logged()[0]


@with_and_without_group
def test_it_goes_on_when_redis_is_emptied_and_its_ids_go_back(client, consumer, group):
    events = consumer.events(group=group, timeout=60)
    publish(client, range(5), milliseconds=2000)
    assert frames(events, 5) == list(range(5))
    client.flushall()
    publish(client, range(10, 13), milliseconds=1000)
    assert frames(events, 3) == [10, 11, 12]


def test_after_a_failover_that_lost_entries_their_ids_are_read_again(client, consumer):
    events = consumer.events(timeout=60)
    publish(client, range(8), milliseconds=1000)
    assert frames(events, 8) == list(range(8))
    client.delete(DOOR)
    publish(client, [0, 1, 2, 3, 20, 21], milliseconds=1000)
    assert frames(events, 2) == [20, 21]


@with_and_without_group
def test_close_ends_an_iteration_that_waits_in_another_thread(client, consumer, group):
    publish(client, range(3))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(frames, consumer.events(group=group, start="oldest"))
        wait_for(lambda: client.info()["blocked_clients"])
        consumer.close()
        assert result.result(60) == [0, 1, 2]
    wait_for(lambda: client.info()["connected_clients"] == 1)
    with pytest.raises(ValueError, match="closed"):
        consumer.events()


CLOSED_BY_A_SIGNAL = """
import signal, sys, tracklane
consumer = tracklane.Client(sys.argv[1])
signal.signal(signal.SIGUSR1, lambda *_: consumer.close())
for event in consumer.events(group="g"):
    if event.frame == 4:
        signal.raise_signal(signal.SIGUSR1)
"""


def test_a_signal_handler_may_close_and_the_message_in_hand_is_not_repeated(client, redis_url):
    publish(client, range(20))
    subprocess.run([sys.executable, "-P", "-c", CLOSED_BY_A_SIGNAL, redis_url], check=True, timeout=60)
    with Client(redis_url) as second:
        assert frames(second.events(group="g", timeout=0)) == list(range(5, 20))


def test_mistakes_are_named_at_once_without_the_password(client, consumer, redis_url):
    for options in ({"consumer": "x"}, {"group": ""}, {"start": "0"}, {"timeout": -1}):
        with pytest.raises(ValueError):
            consumer.events(**options)
    client.execute_command("ACL SETUSER", "limited", "on", ">hunter2", "+@all", "~tracklane:cameras")
    publish(client, [0])
    for url, cause in (
        (redis_url.replace("//", "//limited:hunter3@"), "invalid username-password"),
        (f"redis://:hunter2@127.0.0.1:{free_port()}", "Connection refused"),
        ("http://:hunter2@127.0.0.1", "not a Redis URL"),
        (redis_url.replace("//", "//limited:hunter2@"), "refuses: .*permission"),
    ):
        with pytest.raises(UserError, match=cause) as raised, Client(url) as limited:
            next(limited.events(start="oldest"))
        assert "hunter" not in str(raised.value)


def test_on_a_cluster_as_a_user_with_only_the_public_keys(cluster_url):
    cluster = connect(cluster_url)
    rules = "%R~tracklane:cameras ~tracklane:{*}:tracks ~tracklane:{*}:events +@read +@stream +@connection"
    rules += " -@dangerous -xadd +cluster|slots"
    nodes = [cluster.get_redis_connection(node) for node in cluster.get_primaries()]
    for node in nodes:
        node.execute_command("ACL SETUSER", "reader", "on", ">secret", *rules.split())
    with Client(cluster_url.replace("//", "//reader:secret@")) as reader:
        plain = reader.events(timeout=0)
        for name in ODD_NAMES:
            publish(cluster, range(30), name, listed=name != "{b}")
        expected = {name: list(range(30)) for name in ODD_NAMES}
        assert by_camera(plain) == expected
        with contextlib.closing(reader.events(group="g")) as events:
            handled = list(itertools.islice(events, 41))[:-1]
        assert by_camera([*handled, *reader.events(group="g", timeout=0)]) == expected

        # A camera's slot moves to another node while the client is reading.
        events = reader.events("door", group="g", timeout=60)
        old = cluster.get_redis_connection(cluster.get_node_from_key(DOOR))
        new = next(node for node in nodes if node is not old)
        publish(cluster, range(3))
        assert frames(events, 2) == [0, 1]
        address = new.get_connection_kwargs()
        slot, new_id = cluster.keyslot(DOOR), new.execute_command("CLUSTER", "MYID")
        new.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", old.execute_command("CLUSTER", "MYID"))
        old.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
        old.migrate(address["host"], address["port"], DOOR, 0, 5000)
        for node in (new, old):
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", new_id)
        publish(new, range(3, 6), listed=False)
        assert frames(events, 4) == [2, 3, 4, 5]


def test_it_reads_a_real_run_as_the_private_redis_default_user(patch_model, clip):
    arguments = f"door={clip}", "--loop", "--line", "gate=.5,0,.5,1", "--model", patch_model.folder
    with Background("run", *arguments) as run, Client(run.redis_url) as reader:
        messages = list(itertools.islice(reader.tracks(start="oldest", timeout=120), 5))
        assert all(isinstance(each, FrameMessage) for each in messages) and frames(messages) == [*range(5)]
        assert reader.cameras() == ["door"]
        for _ in range(2):  # It is never acknowledged, so it comes again.
            with contextlib.closing(reader.events(group="billing", timeout=120)) as events:
                messages.append(next(event for event in events if event.type == "line_crossed"))
        crossing = messages[-1]
        assert isinstance(crossing, EventMessage) and crossing == messages[-2]
        assert (crossing.camera, crossing.name, crossing.label) == ("door", "gate", "red")
