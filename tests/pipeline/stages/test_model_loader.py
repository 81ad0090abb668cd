"""What an inference worker does about a model switch that is under way, or over, as it starts."""

import contextlib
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

MINUTE = 60_000


def as_default(folder):
    return ModelSpec(str(folder)).as_default(Bundle.open(folder))


@contextlib.contextmanager
def worker_of_run(client, bundle, run_model, requested=None):
    """Starts a worker with `bundle`. Yields its heartbeat, and the ID of the request for `requested`."""
    servers, run = Servers(client, client), RunHeartbeat(default_model=as_default(run_model))
    heartbeats.announce(client, run, MINUTE)
    request = requested and ModelRequest(model=str(requested), owner=run.id, as_default=as_default(requested))
    if request:
        heartbeats.announce(client, request, MINUTE)
    with serving(InferenceStage.open(servers, Scope(run.id), bundle, "openvino", None, 1), servers) as stage:
        yield stage.heartbeat, request and request.id


def test_it_catches_up_with_a_switch_that_it_missed(client, patch_model, variant):
    with worker_of_run(client, patch_model, variant("second")) as (heartbeat, _):
        wait_for(lambda: heartbeat.default_model.manifest.name == "second")


def test_it_tests_a_requested_model_in_a_child(client, patch_model, variant, monkeypatch):
    def crash(*_):
        raise UserError("crashed its process")

    monkeypatch.setattr(models, "smoke_test_in_child", crash)
    with worker_of_run(client, patch_model, patch_model.folder, variant("bad")) as (heartbeat, request):
        assert wait_for(lambda: heartbeat.refusals.get(request)) == "crashed its process"


@pytest.mark.parametrize("copy_of", ["model", "teacher"])
def test_it_refuses_a_damaged_copy_of_a_model_that_it_serves(client, patch_model, tmp_path, copy_of):
    if copy_of == "model":
        requested = damaged = shutil.copytree(patch_model.folder, tmp_path / "copy")
    else:
        requested = write_short_sighted(patch_model, "student")
        damaged = requested / TEACHER_FOLDER
    (damaged / GRAPH_FILE).write_bytes(b"junk")
    with worker_of_run(client, patch_model, patch_model.folder, requested) as (heartbeat, request):
        assert "damaged" in wait_for(lambda: heartbeat.refusals.get(request))
