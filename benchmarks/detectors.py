"""Trains each family through the command line, and measures its accuracy and its engine.

`torchvision` stands for the peer: its FasterRCNN on the same backbone, trained as `peer_detector.py` says.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from peers import DATA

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
    """Pictures a second include reading and scaling them, and selective search."""
    bundle = Bundle.open(folder)
    with closing(open_runner(bundle, backend)) as runner:
        Detector(bundle.manifest, runner).detect_image(images[0].read())
        began = time.perf_counter()
        results = detect_all(bundle.manifest, runner, images)
        rate = len(images) / (time.perf_counter() - began)
    scores = score(images, results)
    return {"ap": scores.ap, "ap50": scores.ap50, "voc07": scores.voc07, "pictures/s": round(rate, 1)}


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
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the trained models")
    arguments, options = parser.parse_known_args()
    images = Dataset(arguments.data).read(arguments.split)
    with tempfile.TemporaryDirectory() as scratch:
        for run in arguments.runs:
            family, _, minutes = run.partition(":")
            out, began = (arguments.keep or Path(scratch)) / run.replace(":", "-"), time.perf_counter()
            if family == "torchvision":
                from peer_detector import train_and_detect

                scores = score(
                    images,
                    train_and_detect(Dataset(arguments.data).read("train"), images, float(minutes or 5)),
                )
                print(run, json.dumps({"ap": scores.ap, "ap50": scores.ap50}), flush=True)
                continue
            tracklane(
                "train", family, "--data", arguments.data, "--out", out, "--minutes", minutes or 10, *options
            )
            figures = {"command seconds": round(time.perf_counter() - began)}
            for backend in ("torch", "openvino") if Bundle.open(out).has_graph else ("torch",):
                figures[backend] = measure(out, backend, images)
            print(run, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
