"""Frames a second of `tracklane run` on many copies of one video, and how busy each stage and the GPU are.

Options that this script does not know go to `tracklane run`. With `--loop`, the copies are live cameras.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
import psutil
import pynvml

from benchmarks.peers import DATA
from tests.support.servers import wait_for
from tracklane.cli.options import find_servers
from tracklane.engines.store import locate_model
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses

REPEATS = 30
ROLES = ("decoder", "inference", "tracker")


def write_repeated(video, path):
    """Copies a video `REPEATS` times over into one file, which no run finishes while it is measured."""
    with av.open(video) as source, av.open(path, "w") as target:
        original = source.streams.video[0]
        stream = target.add_stream_from_template(original)
        for repeat in range(REPEATS):
            source.seek(0)
            for packet in source.demux(original):
                if packet.size:
                    packet.pts += repeat * original.duration
                    packet.dts += repeat * original.duration
                    packet.stream = stream
                    target.mux(packet)
    return path


def gpu_load():
    """Returns the per cent of the time in which GPU 0 computes and decodes, and its gigabytes in use."""
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        return (
            pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            pynvml.nvmlDeviceGetDecoderUtilization(gpu)[0],
            pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**30,
        )
    return 0, 0, 0


def counters(client):
    """Returns (cameras, 3): the frames that each camera has published, detected and dropped."""
    statuses = read_statuses(client, list(Registry(client).cameras().values()))
    return np.array(
        [
            (each.published.position.frame, each.detector.frames_detected, each.published.frames_dropped)
            for each in statuses
        ]
    ).reshape(-1, 3)


def measure(run, client, copies, settling_seconds, seconds):
    """Waits until every copy is being detected, and then prints the figures of the next `seconds`."""
    wait_for(lambda: np.count_nonzero(counters(client)[:, 1]) == copies, 600)
    time.sleep(settling_seconds)
    processes = [run, *run.children()]
    for process in processes:
        process.cpu_percent()
    began, before, loads = time.monotonic(), counters(client), []
    while time.monotonic() < began + seconds:
        time.sleep(0.2)
        loads.append(gpu_load())
    rates = (counters(client) - before) / (time.monotonic() - began)
    cores = defaultdict(list)
    for process in processes:
        role = next((role for role in ROLES if role in " ".join(process.cmdline()).split()), "other")
        cores[role].append(process.cpu_percent() / 100)

    frames, detections, dropped = rates.sum(axis=0)
    print(
        f"{copies} copies: {frames:.0f} frames/s (the slowest {rates[:, 0].min():.1f}), "
        f"{detections:.0f} detections/s, {dropped:.0f} dropped/s"
    )
    print("  GPU {:.0f}% busy, NVDEC {:.0f}% busy, {:.1f} GB".format(*np.mean(loads, axis=0)))
    for role, each in sorted(cores.items()):
        print(f"  {role}: {len(each)} processes, {sum(each):.1f} cores, the busiest {max(each):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--copies", type=int, default=32)
    parser.add_argument("--settling-seconds", type=float, default=5)
    parser.add_argument("--seconds", type=float, default=10)
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        video, state = write_repeated(arguments.video, Path(scratch, "long.mp4")), Path(scratch, "state")
        command = [sys.executable, "-P", "-m", "tracklane", "run", "--state-dir", state, *options]
        command += ["--model", locate_model(arguments.model)]
        command += [f"c{number}={video}" for number in range(arguments.copies)]
        with psutil.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as run:
            try:
                client = find_servers(run.stdout.readline().split()[1], None, state).results
                measure(run, client, arguments.copies, arguments.settling_seconds, arguments.seconds)
            finally:
                run.terminate()
                run.communicate()


if __name__ == "__main__":
    main()
