"""`tracklane stage`."""

import os
import resource
import sys
import time
import traceback
from typing import TYPE_CHECKING

import click

from tracklane.cli import options
from tracklane.engines.errors import UserError

if TYPE_CHECKING:
    from tracklane.pipeline.cluster.ownership import Scope
    from tracklane.pipeline.stages.inference.stage import InferenceStage
    from tracklane.pipeline.transport.connection import Servers


def _connect(redis_url: str, queue_url: str | None, patient: bool) -> "Servers":
    from tracklane.pipeline.transport.connection import Servers, Unreachable

    while True:
        try:
            return Servers.connect(redis_url, queue_url)
        except Unreachable:
            if not patient:
                raise
            time.sleep(0.5)


def _inference(
    servers: "Servers", scope: "Scope", model: options.Model, backend: str, device: int | None, shards: int
) -> "InferenceStage":
    from tracklane.engines.backends import open_runner
    from tracklane.engines.detector import Detector
    from tracklane.pipeline.cluster.ownership import Roster
    from tracklane.pipeline.stages.inference.smoke_test import replaces_another, try_out
    from tracklane.pipeline.stages.inference.stage import InferenceStage

    bundle = model.bundle()
    runner = open_runner(bundle, backend, device)
    roster = Roster(servers, scope)
    if replaces_another(servers, scope, bundle):
        roster.read_defaults()
        for camera in roster.cameras().values():
            if not camera.options.model:
                bundle.manifest.resolve_classes(camera.options.classes or ())
        try_out(Detector(bundle.manifest, runner), bundle.manifest.input.sizes)
        if bundle.manifest.teacher:
            bundle.teacher().verify()
    work = InferenceStage(servers.queues, bundle, runner, scope.owner, shards)
    work.serve_further(roster, lambda further: open_runner(further, backend, device))
    work.report.given_model = model.as_given(bundle)
    if not scope.owner:
        click.echo(f"Model: {bundle.manifest.name} with {work.report.backend}")
    return work


@click.command()
@click.argument("role", type=click.Choice(["decoder", "inference", "tracker"]))
@options.redis
@options.model
@options.device
@options.decoder
@click.option(
    "--shards",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="Inference: spread the picture queues over N cluster slots. Give all its workers the same N.",
)
@options.monitor
@click.option(
    "--briefed", is_flag=True, hidden=True, help="`tracklane run` gives the URLs and scope on standard input."
)
def stage(
    role: str,
    redis_url: str | None,
    queue_url: str | None,
    model: options.Model,
    backend: str,
    device: int | None,
    decoder: str,
    shards: int,
    port: int | None,
    host: str,
    briefed: bool,
) -> None:
    """Run one worker of one stage.

    Any number of each can share a Redis, on any machines. Inference loads --model, and any that a camera
    names. A decoder sends the other cameras' pictures to the workers with its --model, or else to the
    longest-running one's. A tracker needs none.
    """
    import msgspec

    from tracklane.engines.gpus import gpu_name
    from tracklane.pipeline.cluster.fleet import FleetStatus
    from tracklane.pipeline.cluster.ownership import Scope
    from tracklane.pipeline.cluster.worker import Stage, StopSignal, Worker
    from tracklane.pipeline.transport.connection import REDIS_ERRORS
    from tracklane.pipeline.transport.results import with_statuses

    scope = Scope()
    if briefed:
        if role == "tracker":  # It is started before its briefing is ready, to get this done.
            import tracklane.pipeline.stages.tracker.stage  # noqa: F401
        briefing = sys.stdin.buffer.read()
        redis_url, queue_url, scope = msgspec.json.decode(briefing, type=tuple[str, str | None, Scope])
    if not redis_url:
        raise UserError("A stage needs --redis URL, or the variable TRACKLANE_REDIS.")
    if device is not None:
        gpu_name(device)
    monitor = options.open_monitor(host, port)
    servers = _connect(redis_url, queue_url, patient=briefed)  # The run has seen that the URLs are right.
    # Each camera takes a few connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    work: Stage
    if role == "decoder":
        from tracklane.pipeline.stages.decoder.stage import DecoderStage
        from tracklane.pipeline.video import nvdec

        if not briefed:
            options.warn_of_snapshots(servers)
        work = DecoderStage(servers, scope, model.name, (device or 0) if nvdec.is_wanted(decoder) else None)
    elif role == "tracker":
        from tracklane.pipeline.stages.tracker.stage import TrackerStage

        work = TrackerStage(servers, scope)
    else:
        try:
            work = _inference(servers, scope, model, backend, device, shards)
        except REDIS_ERRORS as error:
            click.echo(f"Error: Redis failed: {error}", err=True)
            sys.exit(os.EX_TEMPFAIL)

    worker = Worker(work, servers)
    if monitor:

        def snapshot() -> FleetStatus:
            cameras = work.cameras()
            return FleetStatus(with_statuses(servers.results, cameras), [work.report])

        monitor.servers = servers
        monitor.snapshot, monitor.trouble, monitor.is_hung = snapshot, worker.trouble, worker.is_hung
        click.echo(f"Metrics: {monitor.url}/metrics\nWeb view: {monitor.view_url}")
    status = os.EX_OK
    try:
        worker.run(StopSignal())
    except UserError:
        raise
    except Exception:
        traceback.print_exc()
        status = os.EX_SOFTWARE  # Unlike a user's error, worth a restart.
    sys.stderr.flush()
    # A camera's thread may be waiting inside FFmpeg, which an orderly exit would unload under it.
    os._exit(status)
