"""The check at first load, the way down to the next precision or back end, and the memory of both."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import openvino
import pytest
from msgspec.structs import replace

from tests.support import fake_tensorrt
from tests.support.variants import give_no_numbers, write_variant
from tracklane.engines import gpus
from tracklane.engines.backends import open_runner, verdicts
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.engines.backends.torch.cuda_runner import TorchCudaRunner
from tracklane.engines.bundle import GRAPH_FILE, Bundle, write_manifest
from tracklane.engines.checks import Checker
from tracklane.engines.errors import CheckFailed, ModelError, UserError
from tracklane.engines.manifest import Size
from tracklane.pipeline.diagnostics.doctor import findings
from tracklane.pipeline.supervisor.worker_plan import plan_workers
from tracklane.training.build import build_bundle
from tracklane.training.train.distributed import distributed_context

SIZE, OTHER_SIZE = Size(64, 96), Size(96, 64)
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might..."


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path, tiny_yolo, patch_model):
    monkeypatch.setenv("TRACKLANE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def checks(monkeypatch):
    """The description of each runner that has been checked."""
    checked, check = [], Checker.check

    def record_and_check(self, runner, size):
        checked.append(runner.description)
        return check(self, runner, size)

    monkeypatch.setattr(Checker, "check", record_and_check)
    return checked


def blank(count=1, size=SIZE):
    return np.zeros((count, *size, 3), np.uint8)


def chosen(bundle, backend="auto", device=None):
    """Starts the model, and returns what it ends up running on."""
    with closing(open_runner(bundle, backend, device)) as runner:
        assert runner.run(blank()).shape[::2] == (1, 6)
        return runner.description


def test_each_engine_is_checked_once(tiny_yolo, checks):
    for _ in range(2):
        for backend in ("openvino", "torch"):
            with closing(open_runner(tiny_yolo, backend)) as runner:
                for size in (SIZE, OTHER_SIZE, SIZE):
                    runner.run(blank(size=size))
    assert [description.split()[0] for description in checks] == ["openvino"] * 2 + ["torch"] * 2


def test_build_spares_the_first_load_its_check(tiny_yolo, checks):
    chosen(build_bundle(tiny_yolo, Path("out"), "openvino", size=SIZE))
    assert len(checks) == 1


def test_a_cached_verdict_imports_nothing_that_the_check_needs(tiny_yolo):
    chosen(tiny_yolo, "openvino")
    program = f"""
import sys
from tracklane.engines.manifest import Size
from tracklane.engines.backends import open_runner
from tracklane.engines.store import get_bundle
open_runner(get_bundle({str(tiny_yolo.folder)!r}), "openvino").prepare({SIZE!r})
print(sorted(sys.modules.keys() & {{"av", "cv2", "onnx", "onnxruntime", "pynvml", "torch", "openvino"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['openvino']\n"


def add_a_large_offset_and_take_it_away(graph):
    """Next to nothing in fp32. Reduced precision has too few digits to keep what lay under the offset."""
    first = next(node for node in graph.node if node.op_type == "Conv")
    weights = next(tensor for tensor in graph.initializer if tensor.name == first.input[1])
    channels, source = weights.dims[0], first.output[0]
    identity = np.eye(channels, dtype=np.float32).reshape(channels, channels, 1, 1)
    arrays = {"identity": identity, "up": np.full(channels, 4096), "down": np.full(channels, -4096)}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()
    )
    first.output[0], position = "plain", list(graph.node).index(first) + 1
    graph.node.insert(position, onnx.helper.make_node("Conv", ["raised", "identity", "down"], [source]))
    graph.node.insert(position, onnx.helper.make_node("Conv", ["plain", "identity", "up"], ["raised"]))


@pytest.fixture
def needs_fp32(tiny_yolo):
    return Bundle.open(write_variant(tiny_yolo, "delicate", add_a_large_offset_and_take_it_away))


def test_a_model_that_the_cpus_own_precision_spoils_runs_in_fp32(needs_fp32, checks, caplog):
    """Only a CPU with bf16 or fp16 has anything to fall back from."""
    native = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    for _ in range(2):
        assert chosen(needs_fp32, "openvino") == "openvino on the CPU (fp32)"
    assert len(checks) == (1 if native == "f32" else 2)
    assert caplog.text.count("falls back to openvino on the CPU in fp32") == (0 if native == "f32" else 2)
    assert chosen(build_bundle(needs_fp32, Path("out"), size=SIZE, backend="openvino")).endswith("(fp32)")


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_fp16_that_spoils_a_model_gives_way_to_fp32(fake_gpu, needs_fp32, tiny_yolo, backend):
    assert chosen(tiny_yolo, backend).endswith("on Fake A (fp16)")
    fake_tensorrt._faults.add("shifted_in_fp16")  # Its engines do not round as a GPU's would.
    assert chosen(needs_fp32, backend).endswith("on Fake A (fp32)")


def test_a_model_without_a_graph_is_checked_against_torch_on_the_cpu(fake_gpu, needs_fp32, monkeypatch):
    monkeypatch.setattr(Bundle, "has_graph", False)
    assert chosen(needs_fp32) == "torch on Fake A (fp32)"


@pytest.mark.parametrize("fault", ["shifted", "unbuildable", "unloadable"])
def test_auto_leaves_a_failing_tensorrt_for_torch_and_remembers(
    fake_gpu, tiny_yolo, caplog, monkeypatch, fault
):
    fake_tensorrt._faults.add(fault)
    if fault == "unloadable":
        monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    assert chosen(tiny_yolo) == "torch on Fake A (fp16)"
    assert "falls back to torch on GPU 0" in caplog.text
    assert {record.levelname for record in caplog.records if "falls back" in record.message} == {"WARNING"}

    builds = len(fake_tensorrt._builds)
    assert chosen(tiny_yolo) == "torch on Fake A (fp16)"
    assert len(fake_tensorrt._builds) == builds and "failed before, and is skipped" in caplog.text
    skipped = [finding.state for finding in findings() if finding.subject == "skipped"]
    assert len(skipped) == 2 and all(state.startswith("tensorrt on Fake A") for state in skipped)

    with pytest.raises(UserError, match=r"Cannot run tiny: tensorrt on GPU 0.* failed: "):
        chosen(tiny_yolo, "tensorrt")
    fake_tensorrt._faults.clear()
    monkeypatch.setitem(sys.modules, "pycuda.driver", fake_gpu.pycuda)
    for backend in ("tensorrt", "auto"):
        assert chosen(tiny_yolo, backend).startswith("TensorRT")


@pytest.mark.parametrize("old", ["card", "driver"])
def test_an_old_gpu_leaves_the_work_to_the_cpu(fake_gpu, tiny_yolo, caplog, old):
    fake_tensorrt._faults.add("unbuildable")
    if old == "card":
        fake_gpu.torch.kernel_error = OLD_CARD
    else:
        fake_gpu.torch.available = False
    assert chosen(tiny_yolo, device=0).startswith("openvino") and gpus.REQUIREMENTS in caplog.text
    assert build_bundle(tiny_yolo, Path("out"), size=SIZE).manifest.build.backend == "openvino"
    assert [path.name for path in Path("out/engines").glob("tensorrt*")] == []
    with distributed_context(None) as context:
        assert context.device.type == "cpu"

    with pytest.raises(UserError, match="cannot use Fake A"):
        chosen(tiny_yolo, "torch", device=0)
    with pytest.raises(UserError, match="cannot use Fake A"), distributed_context(0):
        pass


def test_a_gpu_that_failed_gets_no_inference_worker(fake_gpu, tiny_yolo):
    def detecting():
        plan = plan_workers(tiny_yolo, "auto", None, "software", 1)
        return [options[-1] for role, options in plan if role == "inference"]

    fake_tensorrt._faults.add("unbuildable")
    fake_gpu.torch.kernel_error = OLD_CARD
    assert detecting() == ["0", "1"]
    chosen(tiny_yolo, device=0)
    assert detecting() == ["1"]
    chosen(tiny_yolo, device=1)
    assert detecting() == ["0"]


@pytest.mark.parametrize("change", ["driver", "card", "library", "model", "day"])
def test_a_failure_is_forgotten_when_its_cause_may_be_gone(fake_gpu, tiny_yolo, monkeypatch, change):
    library = Path("tensorrt.py").absolute()
    library.touch()
    monkeypatch.setattr(fake_tensorrt.__spec__, "origin", str(library))
    bundle = tiny_yolo
    fake_tensorrt._faults.add("unbuildable")
    fake_gpu.torch.available = False
    chosen(bundle)
    fake_tensorrt._faults.clear()
    assert chosen(bundle).startswith("openvino")

    if change == "driver":
        monkeypatch.setattr(gpus, "driver_version", lambda: "590.1")
    elif change == "card":
        monkeypatch.setattr(gpus, "gpu_names", lambda: ("Fake C",))
    elif change == "library":
        os.utime(library, (0, 0))
    elif change == "model":
        bundle = Bundle.open(write_variant(tiny_yolo, "retrained"))
    else:
        tomorrow = time.time() + verdicts.RETRY_SECONDS
        monkeypatch.setattr(verdicts, "time", SimpleNamespace(time=lambda: tomorrow))
    if change != "model":
        assert "tensorrt" not in {verdict.backend for verdict in verdicts.remembered_failures()}
    assert chosen(bundle).startswith("TensorRT")


def test_a_lack_of_memory_is_neither_remembered_nor_built_into_a_bundle(fake_gpu, tiny_yolo):
    fake_tensorrt._faults.add("out_of_memory")
    assert chosen(tiny_yolo).startswith("torch") and len(fake_tensorrt._builds) == 1
    with pytest.raises(UserError, match="OutOfMemory"):
        build_bundle(tiny_yolo, Path("out"), size=SIZE)
    fake_tensorrt._faults.clear()
    assert verdicts.remembered_failures() == [] and chosen(tiny_yolo).startswith("TensorRT")


def test_a_fault_on_the_gpu_is_not_held_against_the_next_back_end(fake_gpu, tiny_yolo):
    fake_tensorrt._faults.add("illegal_access")
    fake_gpu.torch.kernel_error = "CUDA error: an illegal memory access was encountered"
    assert chosen(tiny_yolo).startswith("openvino")
    fake_gpu.torch.kernel_error = ""  # As in a new process.
    assert chosen(tiny_yolo) == "torch on Fake A (fp16)"


def test_sizes_that_run_stay_where_they_are_when_another_fails(fake_gpu, tiny_yolo, monkeypatch):
    monkeypatch.setattr(TorchCudaRunner, "max_batch", 2)
    with closing(open_runner(tiny_yolo)) as runner:
        runner.prepare(SIZE)
        fake_tensorrt._faults.add("unbuildable")
        assert len(runner.run(blank(5, OTHER_SIZE))) == 5 and runner.description.startswith("torch")
        replays = fake_gpu.torch.replays
        assert len(runner.run(blank(5))) == 5 and fake_gpu.torch.replays == replays


def test_a_build_holds_up_neither_other_sizes_nor_closing(fake_gpu, tiny_yolo, monkeypatch):
    building, finish = threading.Event(), threading.Event()

    def hold():
        building.set()
        assert finish.wait(60)

    chosen(tiny_yolo)
    monkeypatch.setattr(fake_tensorrt, "_during_build", hold)
    runner = open_runner(tiny_yolo)
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(runner.prepare, OTHER_SIZE)
        assert building.wait(60) and len(runner.run(blank())) == 1
        runner.close()
        finish.set()
        build.result()
    assert len(fake_tensorrt._builds) == 2 and verdicts.remembered_failures() == []


def test_a_back_end_that_crashes_the_process_is_skipped_by_the_next(patch_model, caplog):
    program = f"""
import os, resource
from tracklane.engines.manifest import Size
from tracklane.engines.backends import open_runner
from tracklane.engines.backends.openvino.runner import OpenVinoRunner
from tracklane.engines.store import get_bundle
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
OpenVinoRunner.prepare = lambda *_: os.abort()
open_runner(get_bundle({str(patch_model.folder)!r}), "openvino").prepare({SIZE!r})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode < 0
    assert chosen(patch_model, "openvino").endswith("(fp32)") and "It crashed the process" in caplog.text


def test_a_broken_model_is_not_blamed_on_a_back_end(variant):
    with pytest.raises(ModelError, match="not numbers"):
        chosen(Bundle.open(variant("empty", give_no_numbers)))
    (variant("damaged") / GRAPH_FILE).write_bytes(b"junk")
    with pytest.raises(ModelError, match="damaged"):
        chosen(Bundle.open(Path("damaged")))
    assert verdicts.remembered_failures() == []


def test_workers_that_start_together_check_once(patch_model, checks):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(chosen, [patch_model] * 3, ["openvino"] * 3))) == 1
    assert len(checks) == 1


@pytest.mark.parametrize("backend", ["tensorrt", "openvino"])
def test_a_cache_that_cannot_be_written_only_costs_a_check_at_each_start(
    fake_gpu, tiny_yolo, checks, backend
):
    Path("cache").touch()  # Permissions would not stop root.
    first = chosen(tiny_yolo, backend)
    count = len(checks)
    assert first.lower().startswith(backend) and chosen(tiny_yolo, backend) == first
    assert len(checks) == 2 * count > 0


@pytest.mark.parametrize("later", [False, True])
def test_a_damaged_or_later_verdict_means_another_check(patch_model, checks, later):
    chosen(patch_model, "openvino")
    (file,) = Path("cache/verdicts").glob("*.json")
    stored = json.loads(file.read_text())
    assert stored["format"] == 1 and stored["passed"] == [list(SIZE)]
    file.write_text(json.dumps(stored | {"format": 2}) if later else "{")
    chosen(patch_model, "openvino")
    assert len(checks) == 2


def test_a_bundle_whose_built_engine_is_wrong_runs_its_graph(tiny_yolo):
    """As one would that an earlier release built and checked on another machine."""
    built = build_bundle(tiny_yolo, Path("out"), "openvino", size=SIZE)
    weights = built.folder / "engines/openvino.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    write_manifest(built.folder, replace(built.manifest, name="moved"))
    with closing(open_runner(Bundle.open(built.folder))) as runner:
        np.testing.assert_array_equal(runner.run(blank()), OpenVinoRunner(tiny_yolo, "fp32").run(blank()))


@pytest.mark.parametrize("proposes", [False, True])
def test_a_two_stage_detector_may_differ_more_in_fp32(tiny_yolo, proposes):
    class SlightlyOff(OpenVinoRunner):
        def run(self, pictures):
            rows = super().run(pictures)
            rows[..., 4] += 0.05
            return rows

    bundle = Bundle.open(write_variant(tiny_yolo, "model", proposes=proposes))
    runner = SlightlyOff(bundle, "fp32")
    with nullcontext() if proposes else pytest.raises(CheckFailed, match="agreement with the reference"):
        assert 0.9 < Checker.on_samples(bundle, runner).check(runner, SIZE) < 0.98
