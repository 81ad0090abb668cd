"""Times the commands and the Python API on small and large inputs, each beside a peer where there is one.

Every figure is of a whole process with its children: wall time, CPU time, and the largest one's memory. The
peers are the programs in `interface_peers.py`, and FFmpeg.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.client import publish
from benchmarks.peers import DATA, HERE
from tests.support.servers import ffmpeg, redis_server
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs.video_file import X264_OPTIONS
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.registry import Registry

PYTHON = [sys.executable, "-P"]
TRACKLANE = [*PYTHON, "-m", "tracklane"]
PEER = [*PYTHON, HERE / "interface_peers.py"]
_TRACK = "import sys, tracklane\nfor result in tracklane.track(*sys.argv[1:], classes=['person']): {}"
_CLIENT = """
import itertools, sys, tracklane
for _ in itertools.islice(tracklane.Client(sys.argv[1]).tracks(start="oldest"), int(sys.argv[2])): pass
"""
# A child's peak memory starts at its parent's, so a small process of its own starts each command.
_TIMER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def cost_of(command):
    done = subprocess.run([*PYTHON, "-S", "-c", _TIMER, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


class Suite:
    """Each public method times one interface."""

    def __init__(self, arguments, folder):
        self._videos, self._model = arguments.data / "video", arguments.model
        self._busy = arguments.video or self._videos / "MOT16-09.mp4"
        self._rounds, self._folder = arguments.rounds, folder
        self._run = [*TRACKLANE, "run", "--model", self._model, "--classes", "person"]
        self._run += ["--out", folder / "out", "--state-dir", folder / "state"]

    def start(self):
        self._show("--help", [*TRACKLANE, "--help"], "Python alone", [*PYTHON, "-c", "pass"])
        ffmpeg("-i", self._busy, "-frames:v", 3, "-c", "copy", short := self._folder / "short.mp4")
        cost_of([*self._run, short])  # Compiles the engine and the kernels.
        self._show("run, 3 frames", [*self._run, short])
        self._show("track(), 3 frames", [*PYTHON, "-c", _TRACK.format("pass"), short, self._model])

    def save_video(self):
        encode = ["ffmpeg", "-y", "-i", self._busy, "-an", "-c:v", "libx264", "-pix_fmt", "yuv420p"]
        encode += [word for name, value in X264_OPTIONS.items() for word in (f"-{name}", value)]
        run = self._show("run", [*self._run, self._busy])
        peer = self._show("FFmpeg, the same encoding", [*encode, self._folder / "peer.mp4"])
        saved = self._show("run --save-video", [*self._run, self._busy, "--save-video"])
        for index, unit in enumerate(["wall", "CPU"]):
            print(
                f"  In {unit} time that is {saved[index] / run[index]:.2f} times the run and "
                f"{saved[index] / peer[index]:.2f} times FFmpeg. "
                f"What it adds to the run is {(saved[index] - run[index]) / peer[index]:.2f} times FFmpeg."
            )

    def track(self):
        for use in ("pass", "result.image", "result.plot()"):
            self._show(f"track(): {use}", [*PYTHON, "-c", _TRACK.format(use), self._busy, self._model])

    def detect(self):
        (pictures := self._folder / "pictures").mkdir()
        ffmpeg("-i", self._busy, "-frames:v", 200, "-q:v", 3, pictures / "%d.jpg")
        detect = [*TRACKLANE, "detect", "--model", self._model, "--out", self._folder / "drawn"]
        for count in (1, 200):
            files = sorted(pictures.iterdir())[:count]
            peer = [*PEER, "detect", self._model, self._folder / "peer.jpg", *files]
            self._show(f"detect, {count} pictures", [*detect, *files], "an OpenCV loop", peer)
        self._show("detect, 5 s into a video", [*detect, self._busy, "--at", 5])

    def evaluate(self):
        for name in ("TUD-Campus", "MOT16-09"):
            video, labels = self._videos / f"{name}.mp4", self._videos / f"{name}.gt.txt"
            command = [*TRACKLANE, "eval", self._model, "--video", video, "--tracks", labels]
            self._show(f"eval, {name}", [*command, "--classes", "person"], "run alone", [*self._run, video])

    def report(self):
        for count in (1000, 1_000_000):
            write_events(path := self._folder / "door.events.jsonl", count)
            command = [*TRACKLANE, "report", path]
            self._show(f"report, {count:,} events", [*command, "--csv"], "pandas", [*PEER, "report", path])
        self._show("  as a table", command)
        self._show("  --routes", [*command, "--routes"])

    def redis(self):
        with redis_server(self._folder) as url:
            server = connect(url)
            server.sadd(keys.CAMERA_NAMES, "door")
            with server.pipeline(transaction=False) as pipeline:
                for frame in range(100_000):
                    publish(pipeline, "door", frame)
                pipeline.execute()
            for count in (1, 100_000):
                command, peer = [*PYTHON, "-c", _CLIENT, url, count], [*PEER, "client", url, count]
                self._show(f"Client, {count:,} messages", command, "a redis-py loop", peer)
            registry = Registry(server)
            for count in (1, 2000):
                for number in range(len(registry.cameras()), count):
                    registry.add(Camera(name=f"camera-{number}", source="/dev/video0", live=True))
                self._show(f"status, {count:,} cameras", [*TRACKLANE, "status", "--redis", url])

    def _show(self, name, command, peer_name="", peer=None):
        """Prints and returns the cost of a command's fastest round."""
        cost = min(cost_of(command) for _ in range(self._rounds))
        print(f"{name:32}{cost.seconds:6.2f} s {cost.cpu_seconds:6.2f} s of CPU {cost.megabytes:6.0f} MB")
        if peer:
            self._show(f"  beside {peer_name}", peer)
        return cost


def write_events(path, count):
    """Writes the events of one object every 8 s, which begins, crosses two lines and ends."""
    choose = random.Random(0).choice
    with path.open("w") as file:
        for number in range(count):
            event = {"schema": 1, "camera": "door", "run": "r", "frame": 50 * number}
            event |= {"time": 1.8e9 + 2 * number, "event_id": f"r-{number}"}
            event["type"] = ("track_started", "line_crossed", "line_crossed", "track_ended")[number % 4]
            event |= {"id": number // 4, "label": choose(["car", "person"]), "box": [1.5, 2.5, 30.5, 40.5]}
            if event["type"] == "line_crossed":
                event |= {"name": choose(["north", "south"]), "direction": choose(["in", "out"])}
            file.write(json.dumps(event, separators=(",", ":")) + "\n")


def main():
    parts = [name for name in vars(Suite) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--video", type=Path, help="By default MOT16-09.")
    parser.add_argument("--model", default=DATA / "models/yolox_nano.onnx", help="An ONNX file of YOLOX.")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        suite = Suite(arguments, Path(folder))
        for part in arguments.only:
            getattr(suite, part)()


if __name__ == "__main__":
    main()
