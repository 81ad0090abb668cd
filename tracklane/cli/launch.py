"""Sets up what a run needs, in the order that finds a user's mistake soonest, and reports how it went."""

import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from tracklane.cli.display import Display
from tracklane.cli.options import Model, new_run_folder, open_monitor, warn_of_snapshots
from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.cluster.worker import StopSignal
from tracklane.pipeline.config.reconcile import check_models
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.result_files import make_folder
from tracklane.pipeline.supervisor.children import Child
from tracklane.pipeline.supervisor.config_watch import ConfigFile
from tracklane.pipeline.supervisor.private_redis import private_redis
from tracklane.pipeline.supervisor.state_folder import StateFolder
from tracklane.pipeline.supervisor.supervisor import Plan, Supervisor
from tracklane.pipeline.supervisor.worker_plan import plan_crew
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.results import exceeds_retention


@dataclass(frozen=True)
class LaunchSettings:
    first_tracker: Child
    backend: str
    devices: tuple[int, ...] | None
    decoder: str
    out: Path | None
    redis_url: str | None
    queue_url: str | None
    state_dir: Path
    port: int | None
    host: str
    redis_port: int | None = None
    share_results: bool = False
    config: ConfigFile | None = None
    save_video: bool = False
    snapshots: float | None = None
    """The most that they may take, in megabytes."""
    demo: bool = False
    seconds: float | None = None


def launch(
    cameras: Sequence[Camera], model: Model, defaults: CameraOptions, settings: LaunchSettings
) -> None:
    monitor = open_monitor(settings.host, settings.port)
    if settings.redis_url:
        warn_of_snapshots(Servers.connect(settings.redis_url, settings.queue_url))
    elif settings.queue_url:
        raise UserError("--queue-redis needs --redis as well.")
    bundle = model.bundle()
    check_models([defaults, *(camera.options.over(defaults) for camera in cameras)], bundle.manifest)
    recordings = sum(not camera.live for camera in cameras)
    finite = 0 < recordings == len(cameras)
    if settings.save_video and not recordings:
        raise UserError("--save-video is for files. For a live camera there is --snapshots.")
    saves_pictures = bool(settings.save_video or settings.snapshots)
    stands_alone = finite or settings.demo
    crew = plan_crew(
        bundle, settings.backend, settings.devices, settings.decoder, len(cameras) if stands_alone else None
    )

    stop = StopSignal()
    with ExitStack() as stack:
        results_url, queue_url, out = settings.redis_url, settings.queue_url, settings.out
        servers: list[Child] = []
        if out:
            make_folder(out)
        shown_url = results_url and redact(results_url)
        if not results_url:
            private = private_redis(
                StateFolder(settings.state_dir), not stands_alone, settings.redis_port, settings.share_results
            )
            shown_url, results_url, queue_url, servers = stack.enter_context(private)
        overflows = any(exceeds_retention(camera.with_defaults(defaults)) for camera in cameras)
        if not out and (saves_pictures or (recordings and servers) or overflows):
            out = new_run_folder()
        click.echo(f"Results: {shown_url}" + (f" and {out}" if out else ""))

        plan = Plan(
            cameras,
            defaults,
            crew,
            bundle.folder,
            model.as_given(bundle),
            out,
            settings.config,
            stands_alone,
            finite,
        )
        supervisor = Supervisor(plan, results_url, queue_url, servers, stop, settings.first_tracker)
        if monitor:
            monitor.servers, monitor.snapshot = supervisor.servers, lambda: supervisor.latest
            monitor.trouble, monitor.covered = supervisor.trouble, supervisor.read_cameras
            click.echo(f"Metrics: {monitor.url}/metrics\nWeb view: {monitor.view_url}")
        if not cameras:
            click.echo("Add a camera with: tracklane camera add NAME SOURCE")

        saver = None
        if out and saves_pictures:
            from tracklane.pipeline.outputs.saver import Saver

            saver = stack.enter_context(
                Saver(supervisor.servers, out, settings.save_video, settings.snapshots, stop)
            )

        with Display(narrate=settings.demo) as display:

            def show(snapshot: FleetStatus) -> bool:
                display.update(snapshot)
                if saver:
                    saver.update(snapshot)
                return display.seconds < (settings.seconds or math.inf)

            supervisor.run(show)
        display.summarise(supervisor.latest)
        if saver:
            saver.finish(supervisor.latest)

    if failed := [
        camera.name for camera, status in supervisor.latest.cameras if status.state is State.FAILED
    ]:
        raise UserError(f"Could not read {', '.join(failed)}.")
    if finite and not all(camera.ended or camera.live for camera, _ in supervisor.latest.cameras):
        sys.exit(128 + stop.received[0])
