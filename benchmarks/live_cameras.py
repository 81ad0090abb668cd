"""Plays copies of a video as live cameras, and says how the pipeline keeps up. Other options go to `run`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import redis


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("video")
    parser.add_argument("cameras", type=int)
    parser.add_argument("--settle", type=float, default=15, help="seconds after the first detections")
    parser.add_argument("--seconds", type=float, default=15)
    arguments, more = parser.parse_known_args()
    keys = {f"c{n}={arguments.video}": f"tracklane:{{c{n}}}:tracks" for n in range(arguments.cameras)}
    with tempfile.TemporaryDirectory() as state:
        command = [
            sys.executable,
            "-P",
            "-m",
            "tracklane",
            "run",
            *keys,
            "--loop",
            "--state-dir",
            state,
            *more,
        ]
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            try:
                client = redis.Redis.from_url(run.stdout.readline().split()[1], protocol=2)
                report(client, list(keys.values()), run, arguments.settle, arguments.seconds)
            finally:
                run.terminate()
                run.communicate()


def report(client, keys, run, settle, seconds):
    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in [run, *run.children()])

    while not any(json.loads(fields[b"data"])["objects"] for _, fields in client.xrevrange(keys[0], count=1)):
        time.sleep(0.2)
    time.sleep(settle)
    began, cpu = time.time(), cpu_seconds()
    time.sleep(seconds)
    cores = (cpu_seconds() - cpu) / seconds
    window = int(1000 * began), int(1000 * (began + seconds))
    rates, detections, delays = [], [], []
    for key in keys:
        entries = [
            (int(entry.split(b"-")[0]) / 1000, json.loads(fields[b"data"]))
            for entry, fields in client.xrange(key, *window)
        ]
        rates.append(len(entries) / seconds)
        detections.append(len({message["detected_frame"] for _, message in entries}) / seconds)
        delays += [published - message["time"] for published, message in entries]
    print(
        f"{len(keys)} cameras: {np.mean(rates):.1f} frames/s each (least {min(rates):.1f}),",
        f"{np.mean(detections):.1f} detections/s each, delay median {1000 * np.median(delays):.0f} ms,",
        f"95th percentile {1000 * np.percentile(delays, 95):.0f} ms, {cores:.1f} cores",
    )


if __name__ == "__main__":
    main()
