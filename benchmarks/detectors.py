"""Trains each family through the command line, and measures its accuracy and its speed.

The family `torchvision` is the baseline: its FasterRCNN on the same backbone, trained by `peer_detector.py`.
Options that this script does not know go to `tracklane train`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.peers import DATA
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Detector
from tracklane.training.datasets import Dataset
from tracklane.training.detectors import FAMILIES
from tracklane.training.evaluate import detect_all
from tracklane.training.scores import score


def tracklane(*arguments):
    subprocess.run(
        [sys.executable, "-P", "-m", "tracklane", *map(str, arguments)], check=True, stdout=sys.stderr
    )


def measure(folder, backend, images):
    """Returns a bundle's accuracy and speed. The time includes reading, scaling and selective search."""
    bundle = Bundle.open(folder)
    with closing(open_runner(bundle, backend)) as runner:
        Detector(bundle.manifest, runner).detect_image(images[0].read())
        began = time.perf_counter()
        results = detect_all(bundle.manifest, runner, images)
        per_second = len(images) / (time.perf_counter() - began)
    scores = score(images, results)
    return {"ap": scores.ap, "ap50": scores.ap50, "voc07": scores.voc07, "pictures/s": round(per_second, 1)}


def measure_baseline(data, images, minutes):
    """Trains torchvision's detector on the training split, and returns its accuracy on `images`."""
    from peer_detector import train_and_detect

    scores = score(images, train_and_detect(Dataset(data).read("train"), images, float(minutes)))
    return {"ap": scores.ap, "ap50": scores.ap50}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "runs",
        nargs="*",
        default=[each for each in FAMILIES if each != "student"],
        metavar="FAMILY[:MINUTES]",
    )
    parser.add_argument("--data", type=Path, default=DATA / "bccd")
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where the trained models are kept")
    arguments, options = parser.parse_known_args()
    images = Dataset(arguments.data).read(arguments.split)
    with tempfile.TemporaryDirectory() as scratch:
        for run in arguments.runs:
            family, _, minutes = run.partition(":")
            if family == "torchvision":
                print(run, json.dumps(measure_baseline(arguments.data, images, minutes or 5)), flush=True)
                continue
            out = (arguments.keep or Path(scratch)) / run.replace(":", "-")
            began = time.perf_counter()
            tracklane(
                "train", family, "--data", arguments.data, "--out", out, "--minutes", minutes or 10, *options
            )
            figures = {"command seconds": round(time.perf_counter() - began)}
            for backend in ("torch", "openvino") if Bundle.open(out).has_graph else ("torch",):
                figures[backend] = measure(out, backend, images)
            print(run, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
