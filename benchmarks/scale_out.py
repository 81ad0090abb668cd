"""Many small RTSP cameras on a three-node Redis Cluster with two workers a stage. One of each is killed."""

import argparse
import contextlib
import time

import numpy as np
import psutil

from benchmarks.rig import patch_rig
from tests.support.commands import read_stream, with_label
from tests.support.fleet import Fleet
from tests.support.servers import ffmpeg, publishing, redis_cluster, rtsp_server, wait_for
from tracklane.pipeline.domain.stream_ids import StreamId


def published_times(client, name):
    """When each of a camera's messages was published, in Unix seconds."""
    return [StreamId.parse(entry).seconds for entry, _ in client.xrange(f"tracklane:{{{name}}}:tracks")]


def describe(fleet, label):
    """Watches the fleet for ten seconds, and prints its rates."""
    before = fleet.statuses()
    psutil.cpu_percent()
    seconds = 10
    time.sleep(seconds)
    busy, after = psutil.cpu_percent(), fleet.statuses()
    rates = [(after[name].published.frames - before[name].published.frames) / seconds for name in before]
    passes = [
        (after[name].detector.frames_detected - before[name].detector.frames_detected) / seconds
        for name in before
    ]
    shares = {role: list(map(len, fleet.shares(role))) for role in ("decoder", "tracker")}
    online = sum(status.health.state == "online" for status in after.values())
    print(
        f"{label}: {online} online, {sum(rates):.0f} frames/s (slowest camera {min(rates):.1f}), "
        f"{np.mean(passes):.1f} detections/s a camera (least {min(passes):.1f}), "
        f"{shares}, machine {busy:.0f}% busy",
        flush=True,
    )


def is_even(fleet, cameras):
    """Whether both decoders and both trackers hold nearly half of the cameras."""
    shares = [share for role in ("decoder", "tracker") for share in fleet.shares(role)]
    time.sleep(0.5)
    return len(shares) == 4 and min(map(len, shares)) >= 0.45 * cameras


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=200)
    parser.add_argument("--fps", type=int, default=2)
    parser.add_argument("--detect-every", type=int, default=4)
    arguments = parser.parse_args()
    with patch_rig() as (folder, model, clip), contextlib.ExitStack() as stack:
        small = folder / "small.mp4"
        ffmpeg(
            "-i",
            clip,
            "-s",
            "256x144",
            "-r",
            arguments.fps,
            "-g",
            2 * arguments.fps,
            "-bf",
            0,
            "-refs",
            1,
            small,
        )
        source = f"{stack.enter_context(rtsp_server(folder))}/camera"
        stack.enter_context(publishing(small, source))
        fleet = stack.enter_context(Fleet(model, stack.enter_context(redis_cluster(folder)), shards=3))
        names = [f"c{number}" for number in range(arguments.cameras)]
        for name in names:
            fleet.add(name, source, detect_every=arguments.detect_every)
        fleet.wait_for_detections(5, 120)
        describe(fleet, "Before")

        for role in fleet.workers:
            fleet.workers[role].pop(0).process.kill()
        killed = time.time()
        time.sleep(15)
        describe(fleet, "After")
        back = []
        for name in names:  # A camera is back once it publishes frames that arrived after its gap.
            pairs = list(
                zip(read_stream(fleet.client, name), published_times(fleet.client, name), strict=False)
            )
            back.append(
                next(published for message, published in pairs if message["time"] > killed + 1) - killed
            )
        print(f"Back after: median {np.median(back):.1f} s, all {max(back):.1f} s", flush=True)

        joined = time.time()
        for role in fleet.workers:
            fleet.start(role)
        wait_for(lambda: is_even(fleet, len(names)), 60)
        print(f"A new set of workers has its share after {time.time() - joined:.1f} s")
        describe(fleet, "Rejoined")
        streams = [read_stream(fleet.client, name) for name in names]
        steps = np.concatenate(
            [np.diff([each["pts"] for each in stream if each["time"] > joined]) for stream in streams]
        )
        lost, repeated = (steps > 1.5 / arguments.fps).sum(), (steps < 0.5 / arguments.fps).sum()
        print(f"While cameras moved: {lost} gaps and {repeated} repeats in {len(steps)} frames")
        ordered = sum([each["frame"] for each in stream] == list(range(len(stream))) for stream in streams)
        kept = sum(
            len({item["id"] for each in stream for item in with_label(each, "blue")}) == 1
            for stream in streams
        )
        print(f"Numbered without a break: {ordered}. Standing object kept its ID: {kept}")


if __name__ == "__main__":
    main()
