"""Switches a running pipeline to another model, with no gap in its results.

There is one procedure, for a run's default model and for a camera's own. First the inference workers are
asked to load and test the model, while the old one serves on. Only when all of them serve it is the setting
changed. A model that any worker refuses therefore changes nothing.
"""

import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.config.reconcile import check_running, run_defaults
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import ModelRequest, RunHeartbeat
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry

_POLL_SECONDS = 0.1


class ModelRefused(UserError):
    """A new model does not work, so the old one goes on serving."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The model stays as it was: {cause}")


class RunMissing(UserError):
    """A run's heartbeat is gone: the run has stopped, or Redis has just been emptied."""


def set_default_model(servers: Servers, model: ModelSpec, run_id: str | None = None) -> Bundle:
    """Replaces the default model of a run, by default the only one, and returns the new model's bundle."""
    run_id = run_id or _only_run(servers).id
    bundle = model.bundle()
    default = model.as_default(bundle)
    request = ModelRequest(model=default.folder, owner=run_id, as_default=default)
    with contextlib.ExitStack() as stack:
        stack.callback(heartbeats.retire, servers.queues, request)
        while run := heartbeats.find_run(servers.queues, run_id):
            if request.approved and run.default_model == default:
                return bundle
            request.approved = _poll_workers(servers, request, bundle)
    raise RunMissing("The run stopped before it had loaded the model.")


def set_camera_model(servers: Servers, names: Sequence[str], model: ModelSpec) -> Bundle:
    """Gives these cameras a model of their own, and returns its bundle."""
    bundle = model.bundle()
    name = model.config_name(bundle)
    owners = {camera.owner for camera in _check_cameras(servers, names, name)}
    request = ModelRequest(model=name, owner=owners.pop() if len(owners) == 1 else None)
    with contextlib.ExitStack() as stack:
        stack.callback(heartbeats.retire, servers.queues, request)
        # With no worker to ask, the model is loaded by the first one that starts.
        while any(map(request.is_for, heartbeats.working(servers.queues, "inference"))):
            if _poll_workers(servers, request, bundle):
                break
        _assign(servers, names, name)
    return bundle


def reset_camera_model(servers: Servers, names: Sequence[str]) -> None:
    """Puts these cameras back on the default model."""
    _assign(servers, names, None)


def _only_run(servers: Servers) -> RunHeartbeat:
    runs = heartbeats.working(servers.queues, "run")
    if len(runs) != 1:
        raise UserError(
            f"{len(runs)} runs use this Redis, and this needs exactly one. "
            "With `tracklane stage`, start inference workers with the new model, then stop the old ones."
        )
    return runs[0]


def _poll_workers(servers: Servers, request: ModelRequest, bundle: Bundle) -> bool:
    """Renews the request to load a model, pauses, and returns whether all the workers asked now serve it.

    Raises `ModelRefused` if a worker refuses the model or its teacher.
    """
    heartbeats.announce(servers.queues, request)
    time.sleep(_POLL_SECONDS)
    workers = [each for each in heartbeats.working(servers.queues, "inference") if request.is_for(each)]
    teacher = bundle.manifest.teacher
    for worker in workers:
        refusal = worker.refusals.get(request.id)
        if teacher and request.id in worker.named_models:
            refusal = worker.refusals.get(teacher.digest)
        if refusal:
            raise ModelRefused(refusal)
    return bool(workers) and all(request.id in worker.named_models for worker in workers)


def _check_cameras(servers: Servers, names: Sequence[str], model: str | None) -> list[Camera]:
    """Finds the named cameras, and refuses one that has ended or asks for a class that `model` lacks."""
    registry = Registry(servers.results)
    cameras = [registry.find(name) for name in names]
    for camera in cameras:
        if camera.ended:
            raise UserError(f"The recording {camera.name!r} has ended.")
        options = replace(camera.options, model=model).over(run_defaults(servers, camera))
        check_running(servers, [options], camera.owner)
    return cameras


def _assign(servers: Servers, names: Sequence[str], model: str | None) -> None:
    """Sets the named cameras' own model in the registry. None puts them back on the default model."""
    registry = Registry(servers.results)
    for camera in _check_cameras(servers, names, model):
        registry.set_model(camera, model)
