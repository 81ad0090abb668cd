"""DETR on the CPU in FP32 and INT8: COCO AP and speed, beside transformers at the same sizes."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle
from tracklane.pipeline.diagnostics.capacity import detection_rate
from tracklane.training.build import build_bundle
from tracklane.training.datasets import Dataset
from tracklane.training.evaluate import detect_all
from tracklane.training.scores import Found, score

DATA = Path(__file__).resolve().parents[2] / "shared/data"


def transformers_row(spec, images):
    """With its own resizing and its own decoding of the boxes."""
    processor = AutoImageProcessor.from_pretrained(DEFAULT_MODEL)
    network = AutoModelForObjectDetection.from_pretrained(DEFAULT_MODEL)
    results, began = [], time.perf_counter()
    for pixels in (image.read() for image in images):
        size = spec.place(Size(*pixels.shape[:2])).size
        with torch.inference_mode():
            output = network(**processor(pixels, size=size._asdict(), return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0, [pixels.shape[:2]])
        labels = [network.config.id2label[index] for index in found["labels"].tolist()]
        results.append(Found(labels, np.asarray(found["scores"]), np.asarray(found["boxes"])))
    return len(images) / (time.perf_counter() - began), score(images, results).ap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "coco")
    parser.add_argument("--calibrate", nargs="+", default=[str(DATA / "video/PETS09-S2L1.mp4")])
    arguments = parser.parse_args()
    images, source = Dataset(arguments.data).read(None), get_bundle(DEFAULT_MODEL)
    speed, ap = transformers_row(source.manifest.input, images)
    print(f"transformers: AP {100 * ap:.1f}, {speed:.1f} images/s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        exact = None
        for number, footage in enumerate([None, *arguments.calibrate]):
            began, precision = time.perf_counter(), "int8" if footage else "fp32"
            bundle = build_bundle(
                source, Path(scratch, str(number)), "openvino", precision, calibrate=footage
            )
            seconds, detector = time.perf_counter() - began, Detector(bundle.manifest, open_runner(bundle))
            exact, ap = (
                exact or detector,
                score(images, detect_all(bundle.manifest, detector.runner, images)).ap,
            )
            rounds = [[detection_rate(each, 1).per_second for each in (detector, exact)] for _ in range(3)]
            print(
                f"{precision} {Path(footage or '').name}: AP {100 * ap:.1f}, built in {seconds:.0f} s,",
                f"{statistics.median(ours for ours, _ in rounds):.1f} pictures/s,",
                f"{statistics.median(ours / theirs for ours, theirs in rounds):.2f} x fp32",
                flush=True,
            )


if __name__ == "__main__":
    main()
