"""Measures the `motion` model beside a network: CPU time a frame, and quality on the labelled PETS09-S2L1."""

import argparse
import statistics
import time
from collections import Counter
from pathlib import Path

import cv2
import msgspec

import tracklane
from benchmarks.peers import DATA
from tests.support import counting
from tests.support.hota import hota, read_labels, tracks_in

VIDEOS = ("car-detection", "junction", "one-by-one-person-detection", "PETS09-S2L1")


def milliseconds_a_frame(video, model):
    """Returns the CPU time of the whole pipeline, from the first result on, so that loading is left out."""
    results = tracklane.track(video, model)
    next(results)
    began = time.process_time()
    frames = sum(1 for _ in results)
    return 1000 * (time.process_time() - began) / frames


def quality(video, model, classes):
    results = list(tracklane.track(video, model, classes=classes, lines=counting.LINES))
    tracks = tracks_in(msgspec.to_builtins([result.message for result in results]))
    events = [event for result in results for event in result.events]
    found = Counter((each.name, each.direction) for each in events if each.type == "line_crossed")
    truth = counting.count_labelled(counting.read_labels(video))
    errors = (truth - found).total() + (found - truth).total()
    score = hota((read_labels(video.with_suffix(".gt.txt")), tracks))
    return f"HOTA {score:.1f}, {len(set(tracks[:, 1]))} IDs, {errors} errors in {truth.total()} crossings"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", default="yolox-nano", help="the network to compare with")
    arguments = parser.parse_args()
    cv2.setNumThreads(0)  # As in a decoder worker.
    folder = arguments.data / "video"
    for model, classes in ("motion", None), (arguments.model, ["person"]):
        print(f"{Path(model).name}: {quality(folder / 'PETS09-S2L1.mp4', model, classes)}", flush=True)
    for name in VIDEOS:
        models = "motion", arguments.model
        runs = [[milliseconds_a_frame(folder / f"{name}.mp4", model) for model in models] for _ in range(3)]
        motion, network = map(statistics.median, zip(*runs, strict=True))
        print(f"{name:28} {motion:.1f} ms of CPU a frame, against {network:.1f}", flush=True)


if __name__ == "__main__":
    main()
