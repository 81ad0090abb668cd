"""`tracklane model`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError

if TYPE_CHECKING:
    from tracklane.engines.bundle import Bundle
    from tracklane.pipeline.domain.cameras import Camera
    from tracklane.pipeline.transport.connection import Servers

_POLL_SECONDS = 0.1


@click.group()
def model() -> None:
    """Replace a model while the pipeline runs."""


@model.command("set")
@click.argument("model")
@click.option(
    "--camera", "cameras", multiple=True, metavar="NAME", help="For this camera alone. May be repeated."
)
@options.hints
@options.pipeline
def set_model(model: options.Model, cameras: tuple[str, ...], **where: Any) -> None:
    """Switch to MODEL, with no gap in the results. One that does not work is refused.

    Without --camera it replaces the common model, which serves the cameras that have none of their own.
    """
    from tracklane.pipeline.transport.registry import Registry

    servers = options.find_servers(**where)
    if cameras:
        bundle = model.bundle()
        name = model.as_given(bundle)
        before = _give(servers, cameras, name)
        if refusal := _await_workers(servers, name, bundle):
            for camera in before:
                Registry(servers.results).set_model(camera, camera.options.model)
    else:
        bundle, refusal = _replace_common(servers, model)
    if refusal:
        raise UserError(f"The model stays as it was: {refusal}")
    click.echo(f"Switched {', '.join(cameras) + ' ' * bool(cameras)}to {bundle.manifest.name}.")


@model.command()
@click.argument("cameras", nargs=-1, required=True, metavar="NAME...")
@options.pipeline
def reset(cameras: tuple[str, ...], **where: Any) -> None:
    """Put cameras back on the common model."""
    _give(options.find_servers(**where), cameras, None)
    click.echo(f"Switched {', '.join(cameras)} to the common model.")


def _give(servers: "Servers", names: tuple[str, ...], model: str | None) -> list["Camera"]:
    """Returns the cameras as they were."""
    from msgspec.structs import replace

    from tracklane.pipeline.config.reconcile import check_running, run_defaults
    from tracklane.pipeline.transport.registry import Registry

    registry = Registry(servers.results)
    cameras = list(map(registry.find, names))
    for camera in cameras:
        if camera.ended:
            raise UserError(f"The recording {camera.name!r} has ended.")
        wanted = replace(camera.options, model=model).over(run_defaults(servers, camera))
        check_running(servers, [wanted], camera.owner)
    for camera in cameras:
        registry.set_model(camera, model)
    return cameras


def _await_workers(servers: "Servers", name: str, bundle: "Bundle") -> str:
    """Returns why they refuse it, if they do."""
    from tracklane.pipeline.transport import heartbeats
    from tracklane.pipeline.transport.registry import Registry

    registry = Registry(servers.results)
    # A folder may be served as it was before it was trained again. An import differs between machines.
    exact, teacher = Path(name).resolve() == bundle.folder, bundle.manifest.teacher
    while reports := heartbeats.working(servers.queues, "inference"):
        for report in reports:
            if teacher and teacher.digest in report.unusable:
                return report.unusable[teacher.digest]
            if name in report.further and (report.further[name].digest == bundle.digest or not exact):
                return ""
        if refusals := [each.unusable[name] for each in reports if name in each.unusable]:
            return refusals[0]
        if not any(each.options.model == name and not each.ended for each in registry.cameras().values()):
            return "its cameras were changed, or ended, before it was loaded."
        time.sleep(_POLL_SECONDS)
    return ""


def _replace_common(servers: "Servers", model: options.Model) -> tuple["Bundle", str]:
    from tracklane.pipeline.transport import heartbeats
    from tracklane.pipeline.transport.model_requests import ModelRequest, ModelRequests

    runs = heartbeats.working(servers.queues, "run")
    if len(runs) != 1:
        raise UserError(
            f"{len(runs)} runs use this Redis, and this needs exactly one. "
            "With `tracklane stage`, start inference workers with the new model, then stop the old ones."
        )
    bundle = model.bundle()
    request = ModelRequest(str(bundle.folder), model.as_given(bundle))
    requests = ModelRequests(servers.queues, runs[0].id)
    requests.ask(request)
    while (refusal := requests.refusal(request)) is None:
        if runs[0].id not in {run.id for run in heartbeats.working(servers.queues, "run")}:
            raise UserError("The run stopped before it had loaded the model.")
        time.sleep(_POLL_SECONDS)
    return bundle, refusal
