"""What an inference worker does about a model switch that is under way, or over, as it starts."""

import shutil

import pytest

from tests.support.commands import serving
from tests.support.servers import wait_for
from tests.support.students import write_short_sighted
from tracklane.engines.bundle import GRAPH_FILE, TEACHER_FOLDER, Bundle
from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.heartbeats import ModelRequest, RunHeartbeat
from tracklane.pipeline.stages.inference import models
from tracklane.pipeline.stages.inference.stage import InferenceStage
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS


def as_default(folder):
    return ModelSpec(str(folder)).as_default(Bundle.open(folder))


def start_worker(client, bundle, run_model, requested=None):
    """Starts a worker of a run with `bundle`, and returns its first heartbeat and the request's refusal."""
    servers, run = Servers(client, client), RunHeartbeat(default_model=as_default(run_model))
    heartbeats.announce(client, run, 2 * LEASE_MILLISECONDS)
    request = ModelRequest(model=str(requested), owner=run.id, as_default=requested and as_default(requested))
    if requested:
        heartbeats.announce(client, request, 2 * LEASE_MILLISECONDS)
    with serving(InferenceStage.open(servers, Scope(run.id), bundle, "openvino", None, 1), servers):
        (heartbeat,) = wait_for(lambda: heartbeats.working(client, "inference"))
    return heartbeat, heartbeat.refusals.get(request.id)


def test_it_catches_up_with_a_switch_that_it_missed(client, patch_model, variant):
    heartbeat, _ = start_worker(client, patch_model, variant("second"))
    assert heartbeat.default_model.manifest.name == "second"


def test_it_tests_a_requested_model_in_a_child(client, patch_model, variant, monkeypatch):
    def crash(*_):
        raise UserError("crashed its process")

    monkeypatch.setattr(models, "smoke_test_in_child", crash)
    _, refusal = start_worker(client, patch_model, patch_model.folder, variant("bad"))
    assert refusal == "crashed its process"


@pytest.mark.parametrize("copy_of", ["model", "teacher"])
def test_it_refuses_a_damaged_copy_of_a_model_that_it_serves(client, patch_model, tmp_path, copy_of):
    if copy_of == "model":
        requested = damaged = shutil.copytree(patch_model.folder, tmp_path / "copy")
    else:
        requested = write_short_sighted(patch_model, "student")
        damaged = requested / TEACHER_FOLDER
    (damaged / GRAPH_FILE).write_bytes(b"junk")
    _, refusal = start_worker(client, patch_model, patch_model.folder, requested)
    assert "damaged" in refusal
