"""Measures DETR's COCO AP and speed on the CPU in each precision, and optionally in transformers."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import DATA
from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle
from tracklane.pipeline.diagnostics.capacity import detection_rate
from tracklane.training.build import build_bundle
from tracklane.training.datasets import Dataset
from tracklane.training.evaluate import detect_all
from tracklane.training.scores import ImageDetections, score

_ROUNDS = 3


def measure_transformers(spec, images):
    """Returns the images a second and the AP of transformers, with its own resizing and box decoding."""
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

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


def open_runners(source, calibration_footage, scratch):
    """Returns the runners to compare, by name."""
    fastest_float = OpenVinoRunner(source)
    runners = {"fp32": OpenVinoRunner(source, "fp32"), fastest_float.precision: fastest_float}
    runners["int8, preset"] = OpenVinoRunner(source, "int8")
    for number, footage in enumerate(calibration_footage):
        built = build_bundle(source, scratch / str(number), "openvino", "int8", calibrate=footage)
        runners[f"int8, {Path(footage).name}"] = OpenVinoRunner(built)
    return runners


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "coco")
    parser.add_argument("--calibrate", nargs="+", default=[], help="also build in INT8 from each source")
    parser.add_argument("--transformers", action="store_true", help="also measure that library")
    parser.add_argument("--avx2", action="store_true", help="use only the instructions of an AVX2 CPU")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", OV_CPU_MAX_ISA="AVX2")
    images = Dataset(arguments.data).read(None)
    source = get_bundle(DEFAULT_MODEL)
    if arguments.transformers:
        speed, ap = measure_transformers(source.manifest.input, images)
        print(f"transformers: AP {100 * ap:.1f}, {speed:.1f} images/s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        runners = open_runners(source, arguments.calibrate, Path(scratch))
        # They take turns, so that a change in the machine's load affects them all.
        rounds = [
            {name: detection_rate(Detector(source.manifest, runner), 1) for name, runner in runners.items()}
            for _ in range(_ROUNDS)
        ]
        for name in list(runners):
            ap = score(images, detect_all(source.manifest, runners.pop(name), images)).ap
            rate = statistics.median(each[name].per_second for each in rounds)
            cpu_seconds = statistics.median(each[name].cpu_seconds for each in rounds)
            gain = statistics.median(each[name].per_second / each["fp32"].per_second for each in rounds)
            print(
                f"{name}: AP {100 * ap:.1f}, {rate:.1f} pictures/s, {gain:.2f} x fp32,",
                f"{1000 * cpu_seconds:.0f} ms of CPU a picture",
                flush=True,
            )


if __name__ == "__main__":
    main()
