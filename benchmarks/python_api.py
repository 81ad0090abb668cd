"""Times `tracklane.track` beside `tracklane run` on single files, each as a whole process."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tracklane
from benchmarks.measure import measure
from benchmarks.peers import DATA

_PROGRAM = """
import sys, tracklane
for result in tracklane.track(sys.argv[1], sys.argv[2], classes=["person"]):
    {}
"""
_USES = {"track": "pass", "track + image": "result.image", "track + plot": "result.plot()"}


def seconds_in_this_process(video, model):
    """What a call takes in a program that has made one before."""
    began = time.perf_counter()
    for _ in tracklane.track(video, model, classes=["person"]):
        pass
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=Path, default=sorted(DATA.glob("video/*.mp4")))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for video in arguments.videos:
        with tempfile.TemporaryDirectory() as folder:
            run = [sys.executable, "-P", "-m", "tracklane", "run", video, "--model", arguments.model]
            commands = {"run": [*run, "--classes", "person", "--out", folder, "--state-dir", folder]}
            for name, use in _USES.items():
                commands[name] = [sys.executable, "-P", "-c", _PROGRAM.format(use), video, arguments.model]
            measure(commands["run"])  # Compiles the engine, and brings the video into the page cache.
            rounds = [
                {name: measure(each) for name, each in commands.items()} for _ in range(arguments.rounds)
            ]
        for name in commands:
            seconds = statistics.median(costs[name].seconds for costs in rounds)
            ratio = statistics.median(costs["run"].seconds / costs[name].seconds for costs in rounds)
            memory = max(costs[name].peak_megabytes for costs in rounds)
            print(f"{video.stem:20} {name:14} {seconds:6.2f} s  {ratio:4.2f} x run  {memory:5.0f} MB")
        _, *later_calls = (
            seconds_in_this_process(video, arguments.model) for _ in range(arguments.rounds + 1)
        )
        print(f"{video.stem:20} {'a later call':14} {statistics.median(later_calls):6.2f} s")


if __name__ == "__main__":
    main()
