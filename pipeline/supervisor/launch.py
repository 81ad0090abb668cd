"""Assembles `tracklane run`: its cameras, model, Redis, web server, outputs and supervisor."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol, Self

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.cluster.worker import StopSignal
from tracklane.pipeline.config.file import Config
from tracklane.pipeline.config.reconcile import check_models
from tracklane.pipeline.domain.evidence import SnapshotFolder
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.result_files import make_folder
from tracklane.pipeline.supervisor.output_plan import output_settings
from tracklane.pipeline.supervisor.private_redis import RedisServers, private_redis
from tracklane.pipeline.supervisor.run_files import CompleteFiles
from tracklane.pipeline.supervisor.run_folder import new_run_folder
from tracklane.pipeline.supervisor.run_inputs import read_inputs, with_demo_classes
from tracklane.pipeline.supervisor.settings import RunSettings
from tracklane.pipeline.supervisor.spare_workers import SpareWorkers
from tracklane.pipeline.supervisor.startup import monitor_addresses, open_monitor, warn_if_pictures_reach_disk
from tracklane.pipeline.supervisor.state_folder import StateFolder
from tracklane.pipeline.supervisor.supervisor import RunPlan, Supervisor
from tracklane.pipeline.supervisor.worker_plan import plan_workers
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.results import exceeds_retention

log = logging.getLogger(__name__)


class Progress(Protocol):
    """Shows a run to the user. It is entered as a context for as long as the workers run."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...

    def update(self, fleet: FleetStatus) -> bool:
        """Shows the current state. Returns False to stop the run."""

    def summarise(self, fleet: FleetStatus) -> None:
        """Shows the totals, once the run is over."""


def launch(
    settings: RunSettings, spares: SpareWorkers, progress: Progress, say: Callable[[str], None]
) -> int | None:
    """Runs the whole pipeline on this machine. The steps are ordered to find a user's mistake soonest.

    `spares` are workers that are already loading, and `say` prints a line for the user.
    Returns the number of the signal that cut a run of recordings short, if one did.
    """
    cameras, model, defaults, config = read_inputs(settings)
    monitor = open_monitor(settings.host, settings.port)
    if settings.redis_url:
        warn_if_pictures_reach_disk(Servers.connect(settings.redis_url, settings.queue_url))
    elif settings.queue_url:
        raise UserError("--queue-redis needs --redis as well.")
    bundle = model.bundle()
    if settings.demo:
        defaults = with_demo_classes(defaults, bundle.manifest)
    check_models([defaults, *(camera.with_defaults(defaults) for camera in cameras)], bundle.manifest)
    has_recordings = any(not camera.live for camera in cameras)
    if settings.save_video and not has_recordings:
        raise UserError("--save-video is for files. For a live camera there is --snapshots.")
    if settings.save_mot and not has_recordings:
        raise UserError("--save-mot is for files. A live camera's tracks are in the JSON lines of --out.")
    finite = has_recordings and not any(camera.live for camera in cameras)
    standalone = finite or settings.demo
    camera_count = len(cameras) if standalone else None
    live = sum(camera.live for camera in cameras)
    workers = plan_workers(bundle, settings.backend, settings.devices, settings.decoder, camera_count, live)

    stop = StopSignal()
    with ExitStack() as stack:
        out = settings.out
        if out:
            make_folder(out)
        redis = _open_redis(stack, settings, durable=not standalone)
        needs_saver = bool(settings.save_video or settings.save_mot)
        overflows = any(exceeds_retention(camera.with_defaults(defaults)) for camera in cameras)
        # Results go to files whenever Redis alone would not keep them.
        if not out and (needs_saver or overflows or (has_recordings and redis.processes)):
            out = new_run_folder()
        say(f"Results: {redis.public_url}" + (f" and {out}" if out else ""))
        snapshots = None
        if settings.snapshots:
            path = (out or new_run_folder()) / "snapshots"
            snapshots = SnapshotFolder(str(path.absolute()), settings.snapshots)
            say(f"Snapshots: {path}")

        # A live camera's history must not begin anew in another folder under `runs/` at each start.
        folder = (out if standalone else settings.out) or settings.state_dir
        if settings.demo and not out:  # Its counts are not the user's.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracklane-")))
        state = StateFolder(settings.state_dir)

        def outputs(config: Config) -> OutputSettings:
            chosen = _output_settings(settings.history, out, folder, snapshots, config)
            if not standalone:  # `tracklane report` must still find the site's history after a recording.
                state.note_run(chosen, redis.public_url)
            return chosen

        plan = RunPlan(
            outputs=outputs,
            cameras=cameras,
            defaults=defaults,
            default_model=model.as_default(bundle),
            workers=workers,
            out=out,
            config=config,
            standalone=standalone,
            finite=finite,
        )
        supervisor = Supervisor(plan, redis, stop, spares)
        if monitor:
            monitor.servers = supervisor.servers
            monitor.snapshot = lambda: supervisor.latest
            monitor.outputs = lambda: supervisor.outputs
            monitor.trouble = supervisor.trouble
            monitor.is_stopping = stop.is_set
            monitor.covered = supervisor.read_cameras
            say(monitor_addresses(monitor))
        if not cameras:
            say("Add a camera with: tracklane camera add NAME SOURCE")

        saver = None
        if out and needs_saver:
            # It loads OpenCV, which this process needs for nothing else.
            from tracklane.pipeline.outputs.saver import Saver  # noqa: PLC0415

            saver = Saver(supervisor.servers, out, settings.save_video, settings.save_mot, stop)
            stack.enter_context(saver)

        files = CompleteFiles(out)

        def on_status(fleet: FleetStatus) -> bool:
            written = files.without_unwritten(fleet)
            if saver:
                saver.update(written)
            return progress.update(fleet)

        with progress:
            supervisor.run(on_status)
        progress.summarise(supervisor.latest)
        if saver:
            saver.finish(files.without_unwritten(supervisor.latest))

    if supervisor.unfinished and finite:
        raise UserError(supervisor.unfinished)
    if supervisor.unfinished:
        log.warning("The outputs will catch up at the next start: %s", supervisor.unfinished)
    elif unwritten := files.unwritten(supervisor.latest):
        raise UserError(f"The files in {out} lack the last results of {', '.join(unwritten)}.")
    final = supervisor.latest.cameras
    if failed := [camera.name for camera, status in final if status.health.state is State.FAILED]:
        raise UserError(f"Could not read {', '.join(failed)}.")
    if finite and not all(camera.ended or camera.live for camera, _ in final):
        return stop.received[0]
    return None


def _output_settings(
    history: str | None, out: Path | None, folder: Path, snapshots: SnapshotFolder | None, config: Config
) -> OutputSettings:
    """The outputs' settings, with the files in `out` and all else in `folder`."""
    settings = output_settings(config, history, out, folder)
    return replace(settings, folder=str(folder.expanduser().absolute()), snapshots=snapshots)


def _open_redis(stack: ExitStack, settings: RunSettings, durable: bool) -> RedisServers:
    """The user's Redis, or else private servers that stop when `stack` closes."""
    if url := settings.redis_url:
        return RedisServers(redact(url), url, settings.queue_url, processes=[])
    state = StateFolder(settings.state_dir)
    return stack.enter_context(private_redis(state, durable, settings.redis_port, settings.share_results))
