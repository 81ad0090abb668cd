"""Counts people across the same lines in each labelled video: from the labels, and from the video itself."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.peers import DATA
from tests.support.counting import LINES, VIDEOS, count_labelled, plain_crossings, read_labels


def count_video(video, model, scratch):
    lines = [f"--line={name}={x},{y},{far_x},{far_y}" for name, ((x, y), (far_x, far_y)) in LINES.items()]
    command = [sys.executable, "-P", "-m", "tracklane", "run", video, *lines, "--classes", "person"]
    command += ["--out", scratch, "--state-dir", scratch, *["--model", model] * bool(model)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    events = map(json.loads, Path(scratch, f"{video.stem}.events.jsonl").read_text().splitlines())
    return Counter((each["name"], each["direction"]) for each in events if each["type"] == "line_crossed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", help="[default: the default one]")
    arguments = parser.parse_args()
    print(f"{'':16} every crossing  without hovering  from video  errors by line and direction")
    sums = [0, 0, 0, 0]
    for name in VIDEOS:
        video = arguments.data / f"video/{name}.mp4"
        labels = read_labels(video)
        with tempfile.TemporaryDirectory() as scratch:
            truth, found = count_labelled(labels), count_video(video, arguments.model, scratch)
        every = sum(len(crossings) for crossings in plain_crossings(labels).values())
        figures = every, truth.total(), found.total(), (truth - found).total() + (found - truth).total()
        sums = [total + figure for total, figure in zip(sums, figures, strict=True)]
        print(f"{name:16}", *(f"{figure:14}" for figure in figures), flush=True)
    print(f"{'all':16}", *(f"{figure:14}" for figure in sums))
    print(f"From video: {sums[2] / sums[1] - 1:+.1%} in all. Errors are {sums[3] / sums[1]:.1%} of the count")


if __name__ == "__main__":
    main()
