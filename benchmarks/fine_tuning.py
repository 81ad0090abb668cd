"""Measures `train classifier`, and `train finetune` beside the families that start from a backbone.

Each run is one command with default settings, and is scored on images that it did not train on. The default
runs take about 40 minutes. Options that this script does not know go to `tracklane train`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from natsort import natsorted

from benchmarks.detectors import tracklane
from benchmarks.peers import DATA
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.training.datasets import Dataset
from tracklane.training.datasets.class_folders import ClassFolders
from tracklane.training.evaluate import detect_all, evaluate_classifier
from tracklane.training.scores import score


def split_off_last_sixth(source, target):
    """Links the last sixth of each class, by number, into `target/test`, and the rest into `target/train`."""
    for folder in filter(Path.is_dir, source.iterdir()):
        files = natsorted(folder.iterdir(), key=str)
        for index, file in enumerate(files):
            link = target / ("test" if 6 * index >= 5 * len(files) else "train") / folder.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
    return target


def measure_classifier(bundle, data):
    scores = evaluate_classifier(bundle, ClassFolders(data).read("test")).scores
    mistakes = {f"{pair.actual} as {pair.predicted}": pair.images for pair in scores.confusions}
    return {"images": scores.images, "accuracy": round(scores.accuracy, 3), "mistakes": mistakes}


def measure_detector(bundle, data):
    """Returns the AP on the test split, and on that with the validation split, which only set thresholds."""
    test, validation = (Dataset(data).read(split) for split in ("test", "val"))
    images = test + validation
    with closing(open_runner(bundle, "auto")) as runner:
        detect_all(bundle.manifest, runner, images)  # Compiles the engines.
        began = time.perf_counter()
        results = detect_all(bundle.manifest, runner, images)
        figures = {
            "images/s": round(len(images) / (time.perf_counter() - began), 1),
            "engine": runner.description,
        }
    for name, count in (("test and val", len(images)), ("test", len(test))):
        scores = score(images[:count], results[:count])
        figures[name] = {"images": count, "ap": round(scores.ap, 3), "ap50": round(scores.ap50, 3)}
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "runs",
        nargs="*",
        default=["classifier:3", "finetune:10", "ssd:10", "fpn:10"],
        metavar="FAMILY:MINUTES",
    )
    parser.add_argument("--crops", type=Path, default=DATA / "vehicle-types", help="class folders")
    parser.add_argument("--data", type=Path, default=DATA / "parcels", help="with train, val and test splits")
    parser.add_argument("--from", dest="start", default="facebook/detr-resnet-50", help="what to fine-tune")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where the trained models are kept")
    arguments, options = parser.parse_known_args()
    for run in arguments.runs:
        family, _, minutes = run.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            data, measure = arguments.data, measure_detector
            if family == "classifier":
                data, measure = (
                    split_off_last_sixth(arguments.crops, Path(scratch, "crops")),
                    measure_classifier,
                )
            out = (arguments.keep or Path(scratch)) / run.replace(":", "-")
            start = ["--from", arguments.start] if family == "finetune" else []
            began = time.perf_counter()
            try:
                tracklane(
                    "train",
                    family,
                    "--data",
                    data,
                    "--out",
                    out,
                    "--minutes",
                    minutes or 10,
                    *start,
                    *options,
                )
            except subprocess.CalledProcessError:
                print(run, "failed", file=sys.stderr, flush=True)
                continue
            figures = {"command seconds": round(time.perf_counter() - began)}
            print(run, json.dumps(figures | measure(Bundle.open(out), data)), flush=True)


if __name__ == "__main__":
    main()
