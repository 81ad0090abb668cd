"""The torch back end on CUDA, against the same module in float32 on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from tests.support.agreement import assert_agree
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner
from tracklane.engines.detector import Detector
from tracklane.engines.manifest import Size

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["yolox", "detr"])
def bundle(request):
    return request.getfixturevalue(request.param)


def crowd(shared_data, size, count):
    capture = cv2.VideoCapture(str(shared_data / "video/TUD-Campus.mp4"))
    return [cv2.cvtColor(cv2.resize(capture.read()[1], size[::-1]), cv2.COLOR_BGR2RGB) for _ in range(count)]


def test_auto_takes_the_gpu_and_agrees_with_the_cpu(bundle, shared_data):
    runner = open_runner(bundle)
    assert "fp16" in runner.description
    reference = TorchCpuRunner(bundle)
    sure = (1 + bundle.manifest.thresholds.certain) / 2
    for shape in (Size(480, 640), Size(360, 640)):
        size, content = bundle.manifest.input.place(shape)
        pictures = crowd(shared_data, content, 5)
        results = (Detector(bundle.manifest, each).detect(pictures, size) for each in (runner, reference))
        for found, expected in zip(*results, strict=True):
            assert_agree(found, expected, sure, min_iou=0.9, score_margin=0.03)


def test_lanes_record_and_replay_at_once_without_mixing_rows(bundle, shared_data):
    runner = open_runner(bundle, "torch")
    size = bundle.manifest.input.place(Size(480, 640)).size
    pictures = np.stack(crowd(shared_data, size, 64))[::2]
    alone = np.concatenate([runner.run(picture[None]) for picture in pictures])[..., 4]

    def lane(seed):
        random = np.random.default_rng(seed)
        for _ in range(40):
            chosen = random.permutation(len(pictures))[: random.integers(1, runner.max_batch + 1)]
            scores = runner.run(pictures[chosen])[..., 4]
            nearest = abs(scores[:, None] - alone).sum(axis=-1).argmin(axis=1)
            assert nearest.tolist() == chosen.tolist()

    with ThreadPoolExecutor(runner.lanes) as pool:
        list(pool.map(lane, range(runner.lanes)))
