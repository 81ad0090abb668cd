"""The torch back end on CUDA, against the same module in float32 on the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from tests.support.agreement import assert_agree
from tests.support.tiny_transformers import write_tiny_transformer
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.torch.cpu_runner import TorchCpuRunner
from tracklane.engines.backends.torch.cuda_runner import TorchCudaRunner
from tracklane.engines.checks import Checker
from tracklane.engines.detector import Detector, fit_batch
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures
from tracklane.engines.store import get_bundle

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["yolox", "detr"])
def bundle(request):
    return request.getfixturevalue(request.param)


def crowd(shared_data, size, count):
    capture = cv2.VideoCapture(str(shared_data / "video/TUD-Campus.mp4"))
    return [cv2.cvtColor(cv2.resize(capture.read()[1], size[::-1]), cv2.COLOR_BGR2RGB) for _ in range(count)]


def samples_for(bundle):
    return fit_batch(bundle.manifest.input, sample_pictures(), bundle.manifest.input.sizes[0])


def test_auto_takes_the_gpu_and_agrees_with_the_cpu(bundle, shared_data, caplog):
    runner = open_runner(bundle)
    reference = TorchCpuRunner(bundle)
    sure = (1 + bundle.manifest.thresholds.certain) / 2
    for shape in (Size(480, 640), Size(360, 640)):
        size, content = bundle.manifest.input.place(shape)
        pictures = crowd(shared_data, content, 5)
        results = (Detector(bundle.manifest, each).detect(pictures, size) for each in (runner, reference))
        for found, expected in zip(*results, strict=True):
            assert_agree(found, expected, sure, min_iou=0.9, score_margin=0.03)
    assert runner.on_gpu and runner.precision == "fp16"
    assert "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_every_input_size_passes_its_check(bundle, precision):
    with closing(TorchCudaRunner(bundle, 0, precision)) as runner:
        checker = Checker.on_samples(bundle, runner)
        for size in bundle.manifest.input.sizes:
            checker.check(runner, size)


@pytest.mark.parametrize("kind", ["rt_detr", "rt_detr_v2", "d_fine", "darknet", "yolov8"])
def test_the_other_kinds_of_model_stay_on_the_gpu(kind, shared_data, tiny_yolo_file):
    files = {"darknet": shared_data / "models/yolo-fastest-1.1.cfg", "yolov8": tiny_yolo_file[0]}
    bundle = get_bundle(str(files.get(kind) or write_tiny_transformer(Path(kind), kind)))
    with closing(open_runner(bundle, "torch")) as runner:
        runner.run(samples_for(bundle))
        assert runner.on_gpu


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


def test_models_come_and_go_while_another_serves_and_leave_no_memory_behind(bundle, tiny_yolo, caplog):
    pictures, stop = samples_for(bundle), threading.Event()

    def come_and_go():
        with closing(TorchCudaRunner(bundle, 0)) as runner:
            return [runner.run(pictures[:count]) for count in (1, 2, 4, 4)][-1]

    def serve(runner, batch):
        expected = runner.run(batch)
        while not stop.is_set():
            np.testing.assert_allclose(runner.run(batch), expected, rtol=1e-2, atol=1e-2)

    with closing(TorchCudaRunner(tiny_yolo, 0)) as steady, ThreadPoolExecutor(steady.lanes) as pool:
        lanes = [pool.submit(serve, steady, samples_for(tiny_yolo)) for _ in range(steady.lanes)]
        try:
            first, held = come_and_go(), []
            for _ in range(4):
                assert agreement(come_and_go(), first, 0) > 0.99
                held.append(torch.cuda.memory_reserved())
        finally:
            stop.set()
        for lane in lanes:
            lane.result()
    assert held[-1] <= held[0]
    assert "without a CUDA graph" not in caplog.text


def test_a_capture_that_another_library_ruins_costs_only_the_graph(yolox, monkeypatch, caplog):
    pictures, forward, ruined = samples_for(yolox), TorchCudaRunner._forward, []

    def synchronise():
        with suppress(RuntimeError):
            torch.cuda.synchronize()

    def disturbed(runner, batch):
        if torch.cuda.is_current_stream_capturing() and not ruined:
            ruined.append(threading.Thread(target=synchronise))
            ruined[0].start()
            ruined[0].join()
        return forward(runner, batch)

    monkeypatch.setattr(TorchCudaRunner, "_forward", disturbed)
    expected = TorchCpuRunner(yolox).run(pictures)
    for _ in range(2):
        with closing(TorchCudaRunner(yolox, 0)) as runner:
            for count in (4, 4, 4, 1, 1, 2):
                assert agreement(runner.run(pictures[:count]), expected[:count], 0.1) > 0.9
    assert caplog.text.count("without a CUDA graph") == 1
    torch.rand(1, device="cuda")  # A capture that has not ended would refuse this.


def test_a_gpu_without_room_hands_over_to_the_cpu_and_is_tried_again_next_time(yolox, monkeypatch, caplog):
    monkeypatch.setenv("TRACKLANE_CACHE", str(Path("cache").absolute()))
    pictures, total = samples_for(yolox), torch.cuda.mem_get_info()[1]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 8 * 2**20) / total)
    try:
        with closing(open_runner(yolox)) as runner:
            on_cpu = runner.run(pictures)
            assert not runner.on_gpu and "out of memory" in caplog.text
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    with closing(open_runner(yolox)) as runner:
        assert agreement(runner.run(pictures), on_cpu, 0.1) > 0.9 and runner.on_gpu
