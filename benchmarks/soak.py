"""Runs cameras that keep failing. Prints what each process holds, and how soon results resume."""

import argparse
import contextlib
import json
import random
import threading
import time
from collections import defaultdict

import numpy as np
import psutil

from benchmarks.measure import stage_of
from benchmarks.rig import patch_rig
from tests.support.commands import Background, wait_for_frames
from tests.support.network import FAULTS, Link
from tests.support.servers import publishing, rtsp_server, wait_for
from tracklane.cli.options import find_servers
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.registry import Registry

PERIODS = 6


def flap(client, name, link, stop, resumed):
    """Breaks and mends one camera's link until `stop`, and records how soon its results resume."""
    chance = random.Random(name)

    def arrived_since(moment):
        ((_, fields),) = client.xrevrange(keys.tracks(name), count=1)
        return json.loads(fields[b"data"])["time"] > moment

    while not stop.wait(chance.uniform(0.5, 4)):
        fault = chance.choice(FAULTS)
        link.fail(fault)
        time.sleep(0.1 if fault == "stalled" else chance.uniform(0.1, 8))  # A stalled camera takes new calls.
        link.mend()
        back = time.time()
        wait_for(lambda moment=back: arrived_since(moment))
        resumed[fault].append(time.time() - back)


def come_and_go(client, clip, stop):
    """Adds and removes a camera every few seconds until `stop`."""
    registry = Registry(client)
    while not stop.is_set():
        camera = registry.add(Camera(name="visitor", source=str(clip), live=True))
        stop.wait(3)
        registry.remove(camera)


def resource_use(run):
    """Each process's megabytes, threads and open files, by stage and PID, so a restart shows as another."""
    found = {}
    for each in (psutil.Process(run.process.pid), *run.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            found[stage_of(each), each.pid] = (
                each.memory_info().rss / 2**20,
                each.num_threads(),
                each.num_fds(),
            )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cameras", type=int, default=8)
    arguments = parser.parse_args()
    with patch_rig() as (folder, model, clip), contextlib.ExitStack() as stack:
        server = stack.enter_context(rtsp_server(folder))
        stack.enter_context(publishing(clip, f"{server}/camera"))
        links = {f"c{number}": stack.enter_context(Link(server)) for number in range(arguments.cameras)}
        # Redis fills up to what it is told to keep, which should happen early.
        settings = {"keep_frames": 500, "keep_events": 50}
        (folder / "soak.yaml").write_text(
            json.dumps(
                {
                    "defaults": settings,
                    "cameras": {name: f"{link.url}/camera" for name, link in links.items()},
                }
            )
        )
        command = "run", "--config", folder / "soak.yaml", "--model", model, "--state-dir", folder / "state"
        run = stack.enter_context(Background(*command))
        client = find_servers(run.redis_url, None, folder / "state").results
        stop, resumed = threading.Event(), defaultdict(list)
        for name in links:
            wait_for_frames(client, name, 1)
        threads = [
            threading.Thread(target=flap, args=[client, *each, stop, resumed]) for each in links.items()
        ]
        threads.append(threading.Thread(target=come_and_go, args=[client, clip, stop]))
        for thread in threads:
            thread.start()
        samples = defaultdict(list)
        deadline = time.monotonic() + 60 * arguments.minutes
        while time.monotonic() < deadline:
            for process, figures in resource_use(run).items():
                samples[process].append(figures)
            time.sleep(1)
        stop.set()
        for thread in threads:
            thread.join()

    print(f"Medians of {PERIODS} equal periods")
    for (stage, _), figures in samples.items():
        medians = np.array([np.median(part, axis=0) for part in np.array_split(figures, PERIODS)])
        for title, row in zip(("MB", "threads", "files"), medians.T, strict=True):
            print(f"{stage:10} {title:8}", *(f"{value:6.1f}" for value in row))
    for fault, seconds in resumed.items():
        print(
            f"{fault}: {len(seconds)} times, back in {np.median(seconds):.1f} s, at most {max(seconds):.1f}"
        )


if __name__ == "__main__":
    main()
