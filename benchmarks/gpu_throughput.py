"""Pictures a second on a GPU by batch size: Tracklane's runner beside plain transformers inference.

Both start from uint8 pictures of the same size on the host, and end with boxes on the host.
"""

import argparse

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.detector import fit_batch
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures
from tracklane.engines.store import get_bundle
from tracklane.pipeline.diagnostics.capacity import measure_rate


def transformers_detector(name, dtype):
    """Returns a function that detects with plain transformers.

    It preprocesses on the GPU, which is the faster of the two ways that transformers offers.
    """
    processor = AutoImageProcessor.from_pretrained(name)
    network = AutoModelForObjectDetection.from_pretrained(name, dtype=dtype).cuda()

    @torch.inference_mode()
    def run(pictures):
        images = torch.tensor(pictures).cuda().permute(0, 3, 1, 2)
        inputs = processor(images, do_resize=False, return_tensors="pt", device="cuda").to("cuda", dtype)
        results = processor.post_process_object_detection(
            network(**inputs), 0, [pictures.shape[1:3]] * len(images)
        )
        return [
            torch.column_stack([each["boxes"], each["scores"], each["labels"]]).float().cpu().numpy()
            for each in results
        ]

    return run


def rate(run, pictures, threads, seconds):
    return measure_rate(lambda: len(run(pictures)), threads, seconds).per_second


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--seconds", type=float, default=1.5)
    arguments = parser.parse_args()
    bundle = get_bundle(arguments.model)
    runner = open_runner(bundle, arguments.backend, 0)
    size = bundle.manifest.input.place(Size(1080, 1920)).size
    samples = fit_batch(bundle.manifest.input, sample_pictures(), size)
    peers = [transformers_detector(arguments.model, dtype) for dtype in (torch.float32, torch.float16)]
    alike = agreement(runner.run(samples), peers[0](samples), bundle.manifest.thresholds.weak)
    print(f"{bundle.manifest.name} at {size}, {runner.description}, agreement with transformers {alike:.3f}")
    print("batch  transformers fp32  transformers fp16  tracklane  x the faster")
    for batch in (size for size in (1, 2, 4, 8, 16, 32) if size <= runner.max_batch):
        pictures = np.resize(samples, (batch, *samples.shape[1:]))
        theirs = [rate(peer, pictures, 1, arguments.seconds) for peer in peers]
        ours = rate(runner.run, pictures, runner.lanes, arguments.seconds)
        print(
            f"{batch:5} {theirs[0]:18.0f} {theirs[1]:18.0f} {ours:10.0f} {ours / max(theirs):13.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
