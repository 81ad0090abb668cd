"""The bytes that `tracklane run` writes to disk for one live camera, which plays each given video in a loop.

The figure is Linux's count for all of the run's processes, so it includes the pages that each fsync writes
again. Rewrites of Redis's log are too rare to be met, so one is forced and its cost is spread over a day.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.peers import DATA, HERE
from tests.support.servers import wait_for
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.results import KEEP_FRAMES

DAY_SECONDS = 86400
SETTLING_FRAMES = 60
STREAM = keys.tracks("door")


def sample(run, client):
    """The time, the frames published, the size of the log, and the bytes written."""
    written = sum(process.io_counters().write_bytes for process in [run, *run.children()])
    return time.monotonic(), client.xlen(STREAM), client.info()["aof_current_size"], written


def rewrite_share(client):
    """The bytes that rewrites add to each byte of the log, once the camera's stream is full."""
    frames = client.xlen(STREAM)
    client.bgrewriteaof()
    wait_for(lambda: not client.info()["aof_rewrite_in_progress"])
    base = client.info()["aof_base_size"] * KEEP_FRAMES / frames
    (minimum,) = map(int, client.config_get("auto-aof-rewrite-min-size").values())
    return base / (max(minimum, 2 * base) - base)


def measure(code, video, model, seconds, state):
    command = [sys.executable, "-P", "-m", "tracklane", "run", f"door={video}", "--loop", "--model", model]
    environment = os.environ | {"PYTHONPATH": str(code)}
    with psutil.Popen([*command, "--state-dir", state], stdout=subprocess.DEVNULL, env=environment) as run:
        try:
            wait_for((address := Path(state, "address.json")).exists)
            client = connect(json.loads(address.read_text())["owner_url"])
            wait_for(lambda: client.xlen(STREAM) > SETTLING_FRAMES, 300)
            before = sample(run, client)
            time.sleep(seconds)
            after = sample(run, client)
            elapsed, frames, logged, written = (end - start for start, end in zip(before, after, strict=True))
            rewritten = logged * rewrite_share(client)
        finally:
            run.terminate()
    print(
        f"{Path(video).name}: {frames / elapsed:.1f} frames/s; for each, "
        f"{logged / frames:.0f} bytes are logged, {written / frames:.0f} written "
        f"and {rewritten / frames:.0f} rewritten; "
        f"{(written + rewritten) / elapsed * DAY_SECONDS / 1e9:.2f} GB a day"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", default=[DATA / "video/MOT16-09.mp4"])
    parser.add_argument("--model", default=DATA / "models/yolox_nano.onnx")
    parser.add_argument("--seconds", type=float, default=35)
    parser.add_argument("--code", default=HERE.parent, help="the folder of the release to measure")
    parser.add_argument("--disk", help="a folder on a real disk, if the one for temporary files is in memory")
    arguments = parser.parse_args()
    for video in arguments.videos:
        with tempfile.TemporaryDirectory(dir=arguments.disk) as state:
            measure(arguments.code, video, arguments.model, arguments.seconds, state)


if __name__ == "__main__":
    main()
