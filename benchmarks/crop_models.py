"""Imported classifiers beside their own libraries: how alike the answers are, and the CPU time of a crop.

The peer is the model as its library runs it, with its own preprocessing, on one thread in fp32.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from benchmarks.peers import DATA
from tracklane.engines.agreement import agreement_measure
from tracklane.engines.backends import open_runner
from tracklane.engines.crop_model import CropModel
from tracklane.engines.detector import Pixels, read_picture
from tracklane.engines.store import get_bundle

MODELS = ("timm/mobilenetv3_large_100.ra_in1k", "timm/resnet18.a1_in1k", "microsoft/resnet-50")
Classify = Callable[[Pixels], np.ndarray]


def open_peer(name: str) -> Classify:
    """Returns a function from a crop to probabilities, as the model's own library gives them."""
    if name.startswith("timm/"):
        network = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return lambda crop: network(transform(Image.fromarray(crop))[None])[0].softmax(0).numpy()
    model = AutoModelForImageClassification.from_pretrained(name).eval()
    process = AutoImageProcessor.from_pretrained(name)
    return lambda crop: (
        model(**process(Image.fromarray(crop), return_tensors="pt")).logits[0].softmax(0).numpy()
    )


def timed(classify: Classify, crops: Sequence[Pixels]) -> tuple[np.ndarray, float]:
    """Returns the probabilities of crops that come one at a time, and the milliseconds of CPU for each."""
    classify(crops[0])
    began = time.process_time()
    rows = np.stack([classify(crop) for crop in crops])
    return rows, 1000 * (time.process_time() - began) / len(crops)


@torch.inference_mode()
def compare(name: str, bundle_name: str, crops: Sequence[Pixels]) -> str:
    """Returns one row of the table."""
    expected, peer_ms = timed(open_peer(name), crops)
    bundle = get_bundle(bundle_name, task="classifier")
    with closing(open_runner(bundle)) as runner:
        model = CropModel(bundle.manifest, runner)
        found, ms = timed(lambda crop: model.run([crop])[0], crops)
        same = np.mean(found.argmax(1) == expected.argmax(1))
        alike = agreement_measure("classifier", 0)(found, expected)
        return f"| {name} | {runner.precision} | {same:.0%} | {alike:.3f} | {ms:.1f} | {peer_ms:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="NAME, or NAME=BUNDLE for a build of it")
    parser.add_argument("--crops", type=Path, default=DATA / "vehicle-types")
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    files = sorted(arguments.crops.rglob("*.jpg"))
    crops = [read_picture(files[n * len(files) // arguments.count]) for n in range(arguments.count)]
    print("| Model | Precision | Same label | Agreement | ms a crop | In its library |")
    print("|---|---|--:|--:|--:|--:|")
    for model in arguments.models:
        name, _, built = model.partition("=")
        print(compare(name, built or name, crops), flush=True)


if __name__ == "__main__":
    main()
