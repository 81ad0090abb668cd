"""Measures what attributes and search cost: crops for each track, and a run's time beside a plain one."""

import argparse
import statistics
import tempfile
from pathlib import Path

import yaml
from msgspec.structs import replace

from benchmarks.measure import measure
from benchmarks.peers import DATA, HERE
from benchmarks.releases import tracklane_command
from tracklane.engines.store import get_bundle
from tracklane.pipeline.config.intake import make_camera
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.in_process.crops import best_crops


def count_crops(arguments):
    camera = make_camera("camera", arguments.video, CameraOptions(classes=tuple(arguments.classes)), False)
    crops, tracks = [], set()
    for frame, cut in best_crops(replace(camera, run="r"), get_bundle(arguments.model), "auto", None):
        crops += [each.id for each in cut]
        tracks |= {each.id for each in frame.message.objects if each.id}
    most, without = max(map(crops.count, tracks)), len(tracks - set(crops))
    print(f"{len(tracks)} tracks: {len(crops) / len(tracks):.2f} crops each, {most} at most, {without} none")


def time_runs(arguments, folder):
    contestants = {
        "plain": {},
        "a classifier": {"attributes": {"type": arguments.classifier}},
        "search": {"search": True},
    }
    cameras = {f"copy{number}": arguments.video for number in range(arguments.copies)}
    seconds = {who: [] for who in contestants}
    for number in range(arguments.rounds + 1):  # The first fills the caches.
        # They take turns to go first, since a machine's speed drifts.
        for who, settings in list(contestants.items())[:: (-1) ** number]:
            defaults = {"classes": arguments.classes, **settings}
            (config := folder / "config.yaml").write_text(
                yaml.safe_dump({"defaults": defaults, "cameras": cameras})
            )
            options = "--config", config, "--model", arguments.model, "--out", folder / f"{number} {who}"
            cost = measure(
                [*tracklane_command(HERE.parent), "run", *options, "--state-dir", folder / "state"]
            )
            seconds[who].append(cost.seconds)
            cpu = ", ".join(f"{stage} {each:.1f}" for stage, each in cost.cpu_seconds.items())
            print(f"{who}: {cost.seconds:.2f} s, CPU: {cpu}", flush=True)
    for who, times in seconds.items():
        shares = [plain / each for plain, each in zip(seconds["plain"][1:], times[1:], strict=True)]
        print(
            f"{who}: {statistics.median(times[1:]):.2f} s, {statistics.median(shares):.3f} of the throughput"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", default=str(DATA / "video/MOT16-09.mp4"))
    parser.add_argument("--model", default=str(DATA / "models/yolox_nano.onnx"))
    parser.add_argument("--classifier", default="timm/mobilenetv3_large_100.ra_in1k")
    parser.add_argument("--classes", nargs="+", default=["person"])
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="0 only counts the crops")
    arguments = parser.parse_args()
    count_crops(arguments)
    if arguments.rounds:
        with tempfile.TemporaryDirectory() as folder:
            time_runs(arguments, Path(folder))


if __name__ == "__main__":
    main()
