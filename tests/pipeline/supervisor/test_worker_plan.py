"""Which workers a run starts on a machine with several GPUs."""

import joblib
import pytest

from tracklane.engines import gpus
from tracklane.pipeline.supervisor.worker_plan import plan_workers
from tracklane.pipeline.video import nvdec


@pytest.fixture(autouse=True)
def _three_gpus(monkeypatch):
    monkeypatch.setattr(gpus, "gpu_names", lambda: ("A", "B", "C"))
    monkeypatch.setattr(nvdec, "is_present", lambda: True)


def gpus_of(plan, role):
    return [options[-1] if "--device" in options else None for its_role, options in plan if its_role == role]


@pytest.mark.parametrize(("devices", "used"), [(None, ["0", "1", "2"]), ((2, 0), ["2", "0"])])
def test_each_gpu_gets_one_inference_worker_and_decodes(patch_model, devices, used):
    plan = plan_workers(patch_model, "auto", devices, "auto", None)
    assert gpus_of(plan, "inference") == used and set(gpus_of(plan, "decoder")) == set(used)


def test_the_cpu_can_be_asked_for(patch_model):
    plan = plan_workers(patch_model, "openvino", None, "software", 1)
    assert [gpus_of(plan, role) for role in ("inference", "decoder", "tracker")] == [[None]] * 3


@pytest.mark.parametrize(
    ("cores", "live_cameras", "decoders"), [(2, 32, 1), (2, 33, 2), (2, 200, 2), (16, 0, 4), (16, 200, 7)]
)
def test_decoders_follow_the_cores_and_the_live_cameras(
    patch_model, monkeypatch, cores, live_cameras, decoders
):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    plan = plan_workers(patch_model, "openvino", None, "software", None, live_cameras)
    assert len(gpus_of(plan, "decoder")) == decoders
