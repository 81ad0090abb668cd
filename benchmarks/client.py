"""What `tracklane.Client` costs beside a plain redis-py loop: throughput, delay and idle load.

It starts a Redis of its own. Run it as `python -m benchmarks.client`, with `--cluster` for three nodes.
"""

import argparse
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.servers import redis_cluster, redis_server
from tracklane.api.client import Client
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect, is_cluster

OBJECTS = [{"id": n, "label": "person", "score": 0.93, "box": [604.2, 311.0, 688.5, 570.9]} for n in range(5)]
FRAME = {"schema": 1, "run": "r", "pts": 0.0, "width": 1920, "height": 1080, "model": "m", "objects": OBJECTS}
PUBLISH_RATE = 50
"""Messages a second, while the delay is measured."""
_group_numbers = itertools.count()


def new_group():
    return f"group-{next(_group_numbers)}"


def publish(server, camera, frame):
    message = FRAME | {"camera": camera, "frame": frame, "detected_frame": frame, "time": time.time()}
    server.xadd(keys.tracks(camera), {"data": json.dumps(message)})


def publish_slowly(url, cameras, count):
    server = connect(url)
    time.sleep(1)
    for frame in range(count):
        publish(server, cameras[frame % len(cameras)], frame)
        time.sleep(1 / PUBLISH_RATE)


def plain_loop(url, cameras, acknowledges_each):
    """The XREADGROUP loop that a user would write. It acknowledges each message, or else each batch."""
    server, group = connect(url), new_group()
    streams = {keys.tracks(camera): ">" for camera in cameras}
    for key in streams:
        server.xgroup_create(key, group, "0")
    while True:
        for key, entries in server.xreadgroup(group, "me", streams, count=100, block=1000):
            for entry_id, fields in entries:
                yield json.loads(fields[b"data"])
                if acknowledges_each:
                    server.xack(key, group, entry_id)
            if not acknowledges_each:
                server.xack(key, group, *(entry_id for entry_id, _ in entries))


def throughput(messages, count):
    began, cpu_began = time.perf_counter(), time.process_time()
    assert sum(1 for _ in itertools.islice(messages, count)) == count
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    return f"{count / seconds:9,.0f} messages/s, {1e6 * cpu_seconds / count:.1f} µs of CPU each"


def delay(url, cameras, messages):
    count = 4 * PUBLISH_RATE
    publisher = multiprocessing.get_context("spawn").Process(
        target=publish_slowly, args=[url, cameras, count]
    )
    publisher.start()
    delays = [1000 * (time.time() - message.time) for message in itertools.islice(messages, count)]
    publisher.join()
    messages.close()
    return f"median {statistics.median(delays):.1f} ms, 95% {statistics.quantiles(delays, n=20)[-1]:.1f} ms"


def idle_load(server, messages):
    """What Redis does for an iteration that gets nothing until its timeout."""
    nodes = map(server.get_redis_connection, server.get_primaries()) if is_cluster(server) else [server]
    nodes = list(nodes)

    def totals():
        infos = [node.info() for node in nodes]
        commands = sum(info["total_commands_processed"] for info in infos)
        return commands, sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in infos)

    (commands_before, cpu_before), began = totals(), time.perf_counter()
    assert not list(messages)
    (commands, cpu), seconds = totals(), time.perf_counter() - began
    rate, share = (commands - commands_before) / seconds, (cpu - cpu_before) / seconds
    return f"{rate:.0f} commands/s, {share:.1%} of a core"


def measure(url, camera_count, message_count, idle_seconds):
    server = connect(url)
    server.flushall()
    cameras = [f"camera-{number}" for number in range(camera_count)]
    server.sadd(keys.CAMERA_NAMES, *cameras)
    pipeline = server.pipeline(transaction=False)
    for frame in range(message_count):
        publish(pipeline, cameras[frame % camera_count], frame)
    pipeline.execute()

    print(f"Cameras: {camera_count}")
    if not is_cluster(server):  # There, one command cannot read several cameras.
        for label, each in (("plain loop, XACK each", True), ("plain loop, XACK batches", False)):
            print(f"  {label:26}{throughput(plain_loop(url, cameras, each), message_count)}")
    with Client(url) as client:
        for label, group in (("Client, no group", lambda: None), ("Client, group", new_group)):
            print(f"  {label:26}{throughput(client.tracks(group=group(), start='oldest'), message_count)}")
            print(f"    delay: {delay(url, cameras, client.tracks(group=group(), start='now'))}")
            idle = client.tracks(group=group(), start="now", timeout=idle_seconds)
            print(f"    idle: {idle_load(server, idle)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--messages", type=int, default=40_000)
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument("--cluster", action="store_true")
    arguments = parser.parse_args()
    start = redis_cluster if arguments.cluster else redis_server
    with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as url:
        for camera_count in arguments.cameras:
            measure(url, camera_count, arguments.messages, arguments.idle_seconds)


if __name__ == "__main__":
    main()
