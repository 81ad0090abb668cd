"""The process of `tracklane stage`: it connects to Redis, builds one stage and runs it.

Each stage is imported only by its own workers, since each has heavy libraries that the others do not need.
"""

import functools
import importlib
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import msgspec

from tracklane.engines.errors import UserError
from tracklane.engines.gpus import gpu_name
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.cluster.worker import Stage, StopSignal, Worker
from tracklane.pipeline.config.file import Config, load_config
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.supervisor.output_plan import output_settings
from tracklane.pipeline.supervisor.outputs_watch import WatchedOutputs
from tracklane.pipeline.supervisor.settings import StageSettings
from tracklane.pipeline.supervisor.startup import monitor_addresses, open_monitor, warn_if_pictures_reach_disk
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers, Unreachable
from tracklane.pipeline.transport.statuses import with_statuses

if TYPE_CHECKING:
    from tracklane.pipeline.web.server import Monitor

_RECONNECT_SECONDS = 0.5


class Assignment(msgspec.Struct):
    """The Redis URLs, camera scope and default model that a run gives one of its workers.

    It is sent on standard input, since any user could read a password in the worker's arguments.
    """

    results_url: str
    queue_url: str | None
    scope: Scope
    default_model: str | None = None
    """The folder of the run's default model."""
    packs_log: bool = False
    """See `RedisServers.packs_log`."""
    outputs: OutputSettings | None = None
    """Given to an outputs worker alone."""


def run_stage(settings: StageSettings, say: Callable[[str], None]) -> NoReturn:
    """Runs one worker until a stop signal, and ends the process. `say` prints a line for the user."""
    import_stage(settings.role)
    assignment = _read_assignment(settings)
    if settings.device is not None:
        gpu_name(settings.device)  # Refuses a GPU that is not there.
    monitor = open_monitor(settings.host, settings.port)
    servers = _connect(assignment, patient=settings.supervised)  # A run has checked its URLs.
    # Each camera takes a few connections.
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    if settings.role == "decoder":
        stage = _open_decoder(servers, assignment.scope, settings)
    elif settings.role == "inference":
        stage = _open_inference(servers, assignment, settings, say)
    elif settings.role == "tracker":
        stage = _open_tracker(servers, assignment)
    else:
        stage = _open_outputs(servers, assignment, settings, monitor)

    worker = Worker(stage, servers)
    if monitor:
        monitor.servers = servers
        monitor.snapshot = lambda: FleetStatus(
            with_statuses(servers.results, stage.cameras()), [stage.heartbeat]
        )
        monitor.trouble = worker.trouble
        monitor.is_hung = worker.is_hung
        say(monitor_addresses(monitor))
    status = os.EX_OK
    try:
        worker.run(StopSignal())
    except UserError:
        raise
    except Exception:
        traceback.print_exc()
        status = os.EX_SOFTWARE  # Unlike a user's error, this is worth a restart.
    sys.stderr.flush()
    # A camera's thread may be waiting inside FFmpeg, which an orderly exit would unload under it.
    os._exit(status)


def import_stage(role: str) -> None:
    """Loads a stage's code into a process that will run nothing else."""
    if role == "tracker":
        # No kernel uses SciPy's BLAS, but Numba imports it if it can. That takes as long as Numba itself.
        sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    importlib.import_module(f"tracklane.pipeline.stages.{role}.stage")


def _read_assignment(settings: StageSettings) -> Assignment:
    if settings.supervised:
        return msgspec.json.decode(sys.stdin.buffer.read(), type=Assignment)
    if not settings.redis_url:
        raise UserError("A stage needs --redis URL, or the variable TRACKLANE_REDIS.")
    return Assignment(settings.redis_url, settings.queue_url, Scope())


def _connect(assignment: Assignment, patient: bool) -> Servers:
    """Connects to Redis. If `patient`, it waits for a server that cannot be reached."""
    while True:
        try:
            return Servers.connect(assignment.results_url, assignment.queue_url)
        except Unreachable:
            if not patient:
                raise
            time.sleep(_RECONNECT_SECONDS)


def _open_decoder(servers: Servers, scope: Scope, settings: StageSettings) -> Stage:
    from tracklane.pipeline.stages.decoder.stage import DecoderStage  # noqa: PLC0415
    from tracklane.pipeline.video import nvdec  # noqa: PLC0415

    if not settings.supervised:
        warn_if_pictures_reach_disk(servers)
    gpu = (settings.device or 0) if nvdec.is_wanted(settings.decoder) else None
    return DecoderStage(servers, scope, settings.model.name, gpu)


def _open_inference(
    servers: Servers, assignment: Assignment, settings: StageSettings, say: Callable[[str], None]
) -> Stage:
    from tracklane.pipeline.stages.inference.stage import InferenceStage  # noqa: PLC0415

    model = ModelSpec(assignment.default_model) if assignment.default_model else settings.model
    bundle = model.bundle()
    try:
        stage = InferenceStage.open(
            servers, assignment.scope, bundle, settings.backend, settings.device, settings.shards
        )
    except REDIS_ERRORS as error:
        print(f"Error: Redis failed: {error}", file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)  # Unlike a user's error, this is worth a restart.
    stage.heartbeat.default_model_name = model.config_name(bundle)
    if not settings.supervised:
        say(f"Model: {bundle.manifest.name} with {stage.heartbeat.backend}")
    return stage


def _open_tracker(servers: Servers, assignment: Assignment) -> Stage:
    from tracklane.pipeline.stages.tracker.stage import TrackerStage  # noqa: PLC0415

    return TrackerStage(servers, assignment.scope, assignment.packs_log)


def _open_outputs(
    servers: Servers, assignment: Assignment, settings: StageSettings, monitor: "Monitor | None"
) -> Stage:
    from tracklane.pipeline.stages.outputs.stage import OutputsStage  # noqa: PLC0415

    def load() -> OutputSettings:
        config = load_config(settings.config) if settings.config else Config()
        outputs = output_settings(config, settings.history, settings.out, settings.state_dir)
        if monitor:
            monitor.outputs = lambda: outputs
        return outputs

    open_stage = functools.partial(OutputsStage, servers, assignment.scope)
    if settings.config and not assignment.outputs:
        return WatchedOutputs(settings.config, load, open_stage)
    return open_stage(assignment.outputs or load())
