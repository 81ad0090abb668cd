"""The torch back end's streams and CUDA graphs, on a strict fake device. `test_gpu.py` has a real one."""

import threading
from contextlib import ExitStack, closing

import numpy as np
import pytest

from tracklane.engines.agreement import agreement
from tracklane.engines.backends.torch.cuda_runner import TorchCudaRunner
from tracklane.engines.detector import fit_batch
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.samples import sample_pictures


@pytest.fixture(scope="module")
def pictures(tiny_yolo):
    return fit_batch(tiny_yolo.manifest.input, sample_pictures(), Size(64, 96))


def open_on_gpu(bundle):
    return TorchCudaRunner(bundle, 0, "fp32")


def test_replayed_graphs_give_each_batch_its_own_results(fake_gpu, tiny_yolo, pictures):
    expected = Reference(tiny_yolo.graph).run(pictures)
    with closing(open_on_gpu(tiny_yolo)) as runner:
        for chosen in ([0, 1, 2], [3, 2, 1, 0], [2, 3, 0], [1]):
            assert agreement(runner.run(pictures[chosen]), expected[chosen], 0) > 0.99
    assert fake_gpu.torch.replays == 4


@pytest.mark.parametrize("action", ["open", "close"])
def test_another_model_comes_or_goes_without_ruining_a_capture(fake_gpu, tiny_yolo, pictures, action):
    runner, other = open_on_gpu(tiny_yolo), open_on_gpu(tiny_yolo)
    thread = threading.Thread(target=other.close if action == "close" else lambda: open_on_gpu(tiny_yolo))

    def let_it_try():
        thread.start()
        thread.join(0.5)

    fake_gpu.torch.during_capture = let_it_try
    runner.run(pictures[:1])
    thread.join()
    assert fake_gpu.torch.faults == [] and fake_gpu.torch.replays == 1


def test_a_capture_that_another_library_ruins_costs_only_the_graph(fake_gpu, tiny_yolo, pictures, caplog):
    fake_gpu.torch.during_capture = fake_gpu.torch.synchronize
    with closing(open_on_gpu(tiny_yolo)) as runner:
        rows = np.concatenate([runner.run(picture[None]) for picture in pictures])
    assert agreement(rows, Reference(tiny_yolo.graph).run(pictures), 0) > 0.99
    assert fake_gpu.torch.replays == 0 and "without a CUDA graph" in caplog.text


def test_no_two_lanes_share_a_stream_and_closed_ones_are_reused(fake_gpu, tiny_yolo, pictures):
    for _ in range(2):
        with ExitStack() as stack:
            for _ in range(17):
                runner = stack.enter_context(closing(open_on_gpu(tiny_yolo)))
                for _ in range(runner.lanes):
                    runner.run(pictures[:1, :32, :32])
        assert len(fake_gpu.torch.streams_used) == 34
