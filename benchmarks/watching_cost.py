"""What twenty lines and zones on each camera cost in throughput, and what one viewer of all cameras does.

The viewer asks what the page's grid asks, as often. Its browser is taken to be on another machine.
"""

import argparse
import contextlib
import http.client
import statistics
import subprocess
import sys
import tempfile
import threading
import time

from benchmarks.peers import DATA
from tests.support.servers import free_port

SHAPES = [f"--line=line{n}={n / 10 + 0.05:.2f},0,{n / 10 + 0.05:.2f},1" for n in range(10)] + [
    f"--zone=zone{n}={n / 10},0.4,{(n + 1) / 10},0.4,{(n + 1) / 10},1,{n / 10},1" for n in range(10)
]


def poll(port, path, seconds, done, served):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while not done.is_set():
        began = time.monotonic()
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            served.append(b'"jpeg"' in response.read())
        except (OSError, http.client.HTTPException):
            connection.close()
        done.wait(began + seconds - time.monotonic())


def timed(command, cameras, watched):
    """Its seconds, and the pictures that the viewer got."""
    port, done, served = free_port(), threading.Event(), []
    paths = {f"/api/picture?camera={name}": 0.2 for name in cameras}
    paths |= {"/api/cameras": 1, "/api/totals": 1, "/api/history/events?count=40": 1, "/api/site": 5}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        for path, seconds in paths.items() if watched else ():
            threading.Thread(target=poll, args=[port, path, seconds, done, served]).start()
        began = time.perf_counter()
        options = "--out", scratch, "--state-dir", scratch, "--port", str(port)
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began, sum(served)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--copies", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    cameras = [f"c{number}" for number in range(arguments.copies)]
    command = [
        sys.executable,
        "-P",
        "-m",
        "tracklane",
        "run",
        "--model",
        arguments.model,
        "--classes",
        "person",
    ]
    command += [f"{name}={arguments.video}" for name in cameras]
    cases = {"plain": (command, False), "20 shapes": (command + SHAPES, False), "a viewer": (command, True)}
    rounds = [
        {name: timed(its_command, cameras, watched) for name, (its_command, watched) in cases.items()}
        for _ in range(arguments.repeats)
    ]
    for name in cases:
        costs = [1 - each["plain"][0] / each[name][0] for each in rounds]
        seconds, pictures = (statistics.median(each[name][part] for each in rounds) for part in (0, 1))
        print(
            f"{name}: {seconds:.1f} s, costs {statistics.median(costs):.1%} "
            f"({min(costs):.1%} to {max(costs):.1%}), {pictures / seconds:.0f} pictures/s"
        )


if __name__ == "__main__":
    main()
