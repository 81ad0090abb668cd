"""Measures DETR's COCO AP and speed on the CPU in FP32 and INT8, beside transformers at the same sizes."""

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
from tracklane.training.scores import ImageDetections, score

DATA = Path(__file__).resolve().parents[2] / "shared/data"


def measure_transformers(spec, images):
    """Returns the images a second and the AP of transformers, with its own resizing and box decoding."""
    processor = AutoImageProcessor.from_pretrained(DEFAULT_MODEL)
    network = AutoModelForObjectDetection.from_pretrained(DEFAULT_MODEL)
    results = []
    began = time.perf_counter()
    for image in images:
        pixels = image.read()
        size = spec.place(Size(*pixels.shape[:2])).size
        with torch.inference_mode():
            output = network(**processor(pixels, size=size._asdict(), return_tensors="pt"))
        (found,) = processor.post_process_object_detection(output, 0, [pixels.shape[:2]])
        labels = [network.config.id2label[index] for index in found["labels"].tolist()]
        results.append(ImageDetections(labels, np.asarray(found["scores"]), np.asarray(found["boxes"])))
    return len(images) / (time.perf_counter() - began), score(images, results).ap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "coco")
    parser.add_argument("--calibrate", nargs="+", default=[str(DATA / "video/PETS09-S2L1.mp4")])
    arguments = parser.parse_args()
    images = Dataset(arguments.data).read(None)
    source = get_bundle(DEFAULT_MODEL)
    speed, ap = measure_transformers(source.manifest.input, images)
    print(f"transformers: AP {100 * ap:.1f}, {speed:.1f} images/s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        fp32_detector = None
        for number, footage in enumerate([None, *arguments.calibrate]):
            precision = "int8" if footage else "fp32"
            began = time.perf_counter()
            bundle = build_bundle(
                source, Path(scratch, str(number)), "openvino", precision, calibrate=footage
            )
            seconds = time.perf_counter() - began
            detector = Detector(bundle.manifest, open_runner(bundle))
            if fp32_detector is None:
                fp32_detector = detector
            ap = score(images, detect_all(bundle.manifest, detector.runner, images)).ap
            # The two take turns, so that a change in the machine's load affects both.
            rounds = [
                [detection_rate(each, 1).per_second for each in (detector, fp32_detector)] for _ in range(3)
            ]
            print(
                f"{precision} {Path(footage or '').name}: AP {100 * ap:.1f}, built in {seconds:.0f} s,",
                f"{statistics.median(rate for rate, _ in rounds):.1f} pictures/s,",
                f"{statistics.median(rate / fp32_rate for rate, fp32_rate in rounds):.2f} x fp32",
                flush=True,
            )


if __name__ == "__main__":
    main()
