"""The TensorRT back end, on a strict fake device and on a real GPU.

On a GPU without TensorRT, the fake TensorRT runs over the real PyCUDA.
"""

import importlib.util
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support import fake_tensorrt
from tests.support.fake_cuda import FakeCuda, Misuse
from tests.support.fake_gpu import install_tensorrt
from tracklane.engines.agreement import agreement
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.cuda import open_gpu
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.bundle import TOP_CANDIDATES, Bundle, write_manifest
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import CheckFailed, UserError
from tracklane.engines.manifest import Size
from tracklane.engines.reference import Reference
from tracklane.engines.samples import demo_video, sample_pictures
from tracklane.training.build import build_bundle

SIZE = Size(256, 256)


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch, tmp_path):
    if request.param == "fake":
        yield request.getfixturevalue("fake_gpu").pycuda
        return
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))
    driver = pytest.importorskip("pycuda.driver", reason="needs a GPU with the tensorrt extra")
    if not importlib.util.find_spec("tensorrt"):
        install_tensorrt(monkeypatch, driver)
    tensorrt.library.cache_clear()
    yield driver
    tensorrt.library.cache_clear()
    open_gpu.cache_clear()


only_fake = pytest.mark.parametrize("cuda", ["fake"], indirect=True)


def pictures(bundle, count):
    """A batch of `count` pictures, of which no two are alike."""
    batch = fit_batch(bundle.manifest.input, sample_pictures(), SIZE)
    return np.stack([np.roll(batch[number % 4], 37 * (number // 4), axis=0) for number in range(count)])


def run_once(bundle, device=None):
    with closing(open_runner(bundle, "tensorrt", device)) as runner:
        return runner.run(pictures(bundle, 2))


@pytest.mark.parametrize(("precision", "min_agreement"), [("fp32", 0.999), ("fp16", 0.97), ("int8", 0.85)])
def test_a_built_engine_gives_the_best_rows_of_the_reference(cuda, tiny_yolo, precision, min_agreement):
    footage = str(demo_video()) if precision == "int8" else None
    bundle = build_bundle(tiny_yolo, Path("out"), "tensorrt", precision, SIZE, footage)
    with closing(open_runner(bundle, "tensorrt")) as runner:
        assert runner.layer_precisions(SIZE).most_common(1)[0][0] == precision
        for count in (runner.max_batch + 1, 3):
            batch = pictures(bundle, count)
            rows = runner.run(batch)
            assert rows.shape == (count, TOP_CANDIDATES, 6)
            assert agreement(rows, Reference(bundle.graph).run(batch), 1) > min_agreement


def test_lanes_keep_their_batches_apart(cuda, tiny_yolo):
    batch = pictures(tiny_yolo, 16)
    with closing(open_runner(tiny_yolo, "tensorrt")) as runner, ThreadPoolExecutor(4) as pool:
        alone = np.concatenate([runner.run(picture[None]) for picture in batch])[..., 4]
        random = np.random.default_rng(0)
        choices = [random.permutation(16)[: random.integers(1, 17)] for _ in range(24)]
        results = list(pool.map(lambda chosen: runner.run(batch[chosen]), choices))
    for chosen, rows in zip(choices, results, strict=True):
        assert abs(rows[:, None, :, 4] - alone).sum(axis=-1).argmin(axis=1).tolist() == chosen.tolist()


@only_fake
def test_two_batches_are_in_flight_and_nothing_more_is_allocated(cuda, tiny_yolo):
    with closing(open_runner(tiny_yolo, "tensorrt")) as runner, ThreadPoolExecutor(2) as pool:
        runner.prepare(SIZE)
        made, cuda.on_wait = cuda.allocations_made, threading.Barrier(2, timeout=20).wait
        results = pool.map(runner.run, [pictures(tiny_yolo, count) for count in (1, 16, 5, 2)])
        assert [len(rows) for rows in results] == [1, 16, 5, 2] and cuda.allocations_made == made


@only_fake
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("shifted", "agreement with the reference"),
        ("mixed_rows", "depends on its batch"),
        ("stays_fp32", "layers use fp32"),
    ],
)
def test_a_wrong_engine_is_neither_written_nor_used(cuda, tiny_yolo, fault, cause):
    good = build_bundle(tiny_yolo, Path("old"), "tensorrt", size=SIZE)
    fake_tensorrt._faults.add(fault)
    for out in ("new", "old"):
        with pytest.raises(CheckFailed, match=cause):
            build_bundle(tiny_yolo, Path(out), "tensorrt", "fp16", Size(128, 128))
    assert not Path("new").exists() and Bundle.open(Path("old")) == good
    good.verify()

    write_manifest(good.folder, replace(good.manifest, build=replace(good.manifest.build, checked=False)))
    for unchecked in (tiny_yolo, Bundle.open(good.folder)):
        with closing(open_runner(unchecked, "tensorrt")) as runner:
            if fault == "stays_fp32":
                runner.prepare(SIZE)
                assert runner.precision == "fp32"
            else:
                with pytest.raises(UserError, match=cause):
                    runner.prepare(SIZE)
    assert len([*Path("cache/tensorrt").glob("*.engine")]) == (2 if fault == "stays_fp32" else 0)


@only_fake
@pytest.mark.parametrize("change", ["GPU", "version"])
def test_an_engine_for_another_machine_is_rebuilt_once(cuda, tiny_yolo, monkeypatch, caplog, change):
    bundle = build_bundle(tiny_yolo, Path("out"), "tensorrt", size=SIZE)
    before = run_once(bundle)
    assert len(fake_tensorrt._builds) == 1
    if change == "version":
        monkeypatch.setattr(fake_tensorrt, "__version__", "11.4.0.106")
        tensorrt.library.cache_clear()
    caplog.set_level(logging.INFO)
    for _ in range(2):
        np.testing.assert_array_equal(run_once(bundle, device=int(change == "GPU")), before)
    assert len(fake_tensorrt._builds) == 2
    assert "is by TensorRT 10.16.1.11 for Fake A" in caplog.text and "from the bundle's graph" in caplog.text


@only_fake
def test_the_timing_cache_is_kept_and_damaged_caches_are_replaced(cuda, tiny_yolo):
    build_bundle(tiny_yolo, Path("out"), "tensorrt", size=SIZE)
    before = run_once(tiny_yolo)
    for file in Path("cache/tensorrt").iterdir():
        file.write_bytes(b"damaged")
    np.testing.assert_array_equal(run_once(tiny_yolo), before)
    assert fake_tensorrt._builds == [b"", b"T", b""]


@only_fake
def test_the_fake_inspector_names_no_type_without_a_context(cuda, tiny_yolo):
    built, library = build_bundle(tiny_yolo, Path("out"), "tensorrt", size=SIZE), tensorrt.library()
    with open_gpu(0).current():
        runtime = library.api.Runtime(library.logger)
        engine = runtime.deserialize_cuda_engine((built.folder / tensorrt.engine_file(SIZE)).read_bytes())
        inspector = engine.create_engine_inspector()
        assert "Half" not in inspector.get_layer_information(0, None)
        inspector.execution_context = engine.create_execution_context()
        assert "Half" not in inspector.get_layer_information(0, None)
        inspector.execution_context.set_input_shape("pictures", (1, *SIZE, 3))
        assert "Half" in inspector.get_layer_information(0, None)


@only_fake
def test_a_missing_gpu_is_named(cuda, tiny_yolo):
    with pytest.raises(UserError, match=r"no GPU 2: this machine has 0 \(Fake A\), 1 \(Fake B\)"):
        open_runner(tiny_yolo, "tensorrt", 2)


def test_the_fake_device_is_strict():
    cuda = FakeCuda()
    cuda.init()
    with pytest.raises(Misuse, match="no current context"):
        cuda.mem_alloc(8)
    cuda.Device(0).retain_primary_context().push()
    memory, stream, host = cuda.mem_alloc(8), cuda.Stream(), cuda.pagelocked_empty(3, np.float32)
    for array, cause in ((np.zeros(2, np.float32), "not pinned"), (host, "too small")):
        with pytest.raises(Misuse, match=cause):
            cuda.memcpy_htod_async(memory, array, stream)
    host[:] = 1
    cuda.memcpy_dtoh_async(host[:2], memory, stream)
    assert np.isnan(host[:2]).all()
    assert cuda.leaks() == ["device", "pinned", "streams", "pushed"]
