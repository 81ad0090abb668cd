"""Detections, CPU time and HOTA of `--detect-every auto`, with and without a line, beside three a second."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import DATA
from tests.support.commands import read_lines
from tests.support.hota import hota, read_labels, tracks_in

VIDEOS = ("MOT16-09", "MOT16-11-start")
SETTINGS = {
    "every 10th frame": ["--detect-every", "10"],
    "auto": [],
    "auto, with a line": ["--line", "middle=0.5,0,0.5,1"],
}


def child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(video, options):
    """Returns a run's detected frames, CPU seconds and HOTA."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-P", "-m", "tracklane", "run", video, "--classes", "person", *options]
        before = child_cpu_seconds()
        subprocess.run([*command, "--out", scratch, "--state-dir", scratch], check=True, capture_output=True)
        seconds = child_cpu_seconds() - before
        messages = read_lines(Path(scratch, f"{video.stem}.jsonl"))
    score = hota((read_labels(video.with_suffix(".gt.txt")), tracks_in(messages)))
    return len({each["detected_frame"] for each in messages}), seconds, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", help="[default: the default one]")
    arguments = parser.parse_args()
    model = ["--model", arguments.model] if arguments.model else []
    print(f"{'':35} detected  CPU seconds  HOTA")
    for name in VIDEOS:
        for setting, options in SETTINGS.items():
            detected, seconds, score = measure(arguments.data / f"video/{name}.mp4", [*model, *options])
            print(f"{name:16} {setting:18} {detected:8} {seconds:12.1f} {score:5.1f}", flush=True)


if __name__ == "__main__":
    main()
