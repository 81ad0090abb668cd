"""Finds how many live RTSP cameras this machine holds, for Tracklane and for the baseline loop.

Needs `scripts/setup dev`, for the RTSP server. Options that it does not know go to `tracklane run`.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.peers import DATA, HERE, peer_command
from benchmarks.releases import tracklane_command
from tests.support.servers import publishing, rtsp_server, running, wait_for
from tracklane.cli.options import find_servers
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses
from tracklane.pipeline.video.recording import probe

MAX_DELAY_SECONDS = 0.25
SETTLING_SECONDS = 6


class Measurement(NamedTuple):
    """The figures of one attempt with some number of cameras. Rates are a second, and delays in seconds."""

    slowest_rate: float
    dropped: int
    delays: list[float]
    detections: float
    """Detections a second, for each camera."""
    cores: float
    megabytes: float

    def holds(self, rate):
        """Whether every camera kept up with the video's frame `rate`, with no drops and little delay."""
        on_time = np.percentile(self.delays, 95) <= MAX_DELAY_SECONDS
        return on_time and not self.dropped and self.slowest_rate > 0.99 * rate

    def __str__(self):
        median, high = 1000 * np.percentile(self.delays, [50, 95])
        return (
            f"slowest {self.slowest_rate:.1f} frames/s, {self.dropped} dropped, delay {median:.0f} ms "
            f"(95%: {high:.0f}), {self.detections:.1f} detections/s, "
            f"{self.cores:.3f} cores, {self.megabytes:.0f} MB"
        )


def watch(processes, seconds):
    """Watches processes once they have settled. Returns the start time, their cores and their megabytes."""
    time.sleep(SETTLING_SECONDS)
    began, cpu = time.time(), sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(seconds)
    cores = (sum(sum(process.cpu_times()[:2]) for process in processes) - cpu) / seconds
    return began, cores, sum(process.memory_info().rss for process in processes) / 2**20


def try_tracklane(checkout, urls, count, scratch, seconds, options):
    """Measures `tracklane run` on `count` cameras, which take the `urls` in turn."""
    names = [f"c{number}" for number in range(count)]
    cameras = [f"{name}={url}" for name, url in zip(names, itertools.cycle(urls))]
    command = [*tracklane_command(checkout), "run", *cameras]
    command += ["--classes", "person", "--state-dir", scratch, *options]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
        try:
            client = find_servers(run.stdout.readline().split()[1], None, scratch).results

            def statuses():
                return read_statuses(client, list(Registry(client).cameras().values()))

            wait_for(lambda: sum(status.detector.frames_detected > 0 for status in statuses()) == count, 600)
            began, cores, megabytes = watch([run, *run.children()], seconds)
            dropped = sum(status.published.frames_dropped for status in statuses())
            window = int(1000 * began), int(1000 * (began + seconds))
            streams = [
                [(StreamId.parse(entry).seconds, json.loads(fields[b"data"])) for entry, fields in entries]
                for entries in (client.xrange(keys.tracks(name), *window) for name in names)
            ]
        finally:
            run.terminate()
            run.communicate()
    delays = [published - message["time"] for stream in streams for published, message in stream]
    detections = np.mean([len({message["detected_frame"] for _, message in each}) - 1 for each in streams])
    return Measurement(
        min(map(len, streams)) / seconds, dropped, delays, detections / seconds, cores, megabytes
    )


def try_loop(url, count, scratch, seconds, model, stride, rate):
    """Measures the baseline loop, with a process for each camera.

    OpenCV does not say when frames arrive, so the quickest frame counts as having no delay.
    """
    files = [scratch / f"c{number}.jsonl" for number in range(count)]
    with contextlib.ExitStack() as stack:
        commands = [
            peer_command(
                "baseline_loop.py", "yolox", model, scratch, f"{file.stem}={url}", "--stride", stride
            )
            for file in files
        ]
        loops = [stack.enter_context(running(*command, stderr=subprocess.DEVNULL)) for command in commands]
        wait_for(lambda: all(file.exists() and file.stat().st_size for file in files))
        began, cores, megabytes = watch([psutil.Process(loop.pid) for loop in loops], seconds)
    rates, delays = [], []
    for file in files:
        published = np.array([json.loads(line)["published"] for line in file.read_text().splitlines()])
        behind, watched = published - np.arange(len(published)) / rate, published >= began
        rates.append(watched.sum() / seconds)
        delays += (behind - behind.min())[watched].tolist()
    return Measurement(min(rates), 0, delays, np.mean(rates) / stride, cores, megabytes)


def find_max_cameras(who, attempt, counts, rate):
    """Tries rising numbers of cameras, and prints the largest that is held."""
    held = 0
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            measurement = attempt(count, Path(scratch))
        print(f"{who}, {count} cameras: {measurement}", flush=True)
        if not measurement.holds(rate):
            break
        held = count
    print(f"{who} holds {held}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--start", type=int, default=1, help="the first number of cameras to try")
    parser.add_argument("--step", type=int, default=1, help="how many cameras each attempt adds")
    parser.add_argument("--stop", type=int, default=1000, help="the last number of cameras to try")
    parser.add_argument("--phases", type=int, default=1, help="play the video this often, evenly out of step")
    parser.add_argument("--checkout", type=Path, default=HERE.parent, help="of the release to measure")
    parser.add_argument(
        "--strides", type=int, nargs="*", default=[1, 2], help="of the loop, which needs YOLOX"
    )
    parser.add_argument("--seconds", type=float, default=30)
    arguments, options = parser.parse_known_args()
    os.environ["PATH"] += f"{os.pathsep}{HERE.parent / '.tools/bin'}"
    facts, model, seconds = probe(arguments.video), arguments.model, arguments.seconds
    rate, options = facts.frames / facts.seconds, ["--model", model, *options]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = stack.enter_context(rtsp_server(Path(folder)))
        urls = [f"{server}/camera{phase}" for phase in range(arguments.phases)]
        for phase, url in enumerate(urls):
            time.sleep(facts.seconds / len(urls) if phase else 0)
            stack.enter_context(publishing(arguments.video, url))
        find_max_cameras(
            "Tracklane",
            lambda count, scratch: try_tracklane(arguments.checkout, urls, count, scratch, seconds, options),
            range(arguments.start, arguments.stop + 1, arguments.step),
            rate,
        )
        for stride in arguments.strides:
            find_max_cameras(
                f"The loop at stride {stride}",
                lambda count, scratch, stride=stride: try_loop(
                    url, count, scratch, seconds, model, stride, rate
                ),
                itertools.count(1),
                rate,
            )


if __name__ == "__main__":
    main()
