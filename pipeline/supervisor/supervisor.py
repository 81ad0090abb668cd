"""Runs every stage on one machine, for as long as their cameras have frames."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.cluster.worker import StopSignal
from tracklane.pipeline.config.file import Config
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.heartbeats import (
    STAGES,
    DefaultModel,
    OutputsHeartbeat,
    RunHeartbeat,
    WorkerHeartbeat,
)
from tracklane.pipeline.domain.outputs import FINISH_SECONDS, OutputSettings
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.supervisor.children import Child, stop_all
from tracklane.pipeline.supervisor.config_watch import ConfigFile, ConfigWatch
from tracklane.pipeline.supervisor.private_redis import RedisServers
from tracklane.pipeline.supervisor.run_cameras import RunCameras
from tracklane.pipeline.supervisor.run_files import files_trouble
from tracklane.pipeline.supervisor.spare_workers import SpareWorkers
from tracklane.pipeline.supervisor.stage_process import Assignment
from tracklane.pipeline.supervisor.worker_plan import PlannedWorker
from tracklane.pipeline.transport import admin, evidence_progress, heartbeats
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers, now_microseconds
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS
from tracklane.pipeline.transport.statuses import with_statuses

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.1
_LIVE_STEP_SECONDS = 0.5
"""The time between steps of a run that has only live cameras."""
_LAST_FRAMES = 100
_LAST_STEP_SECONDS = 0.02
"""The time between steps near the recordings' end, so that the run exits promptly."""
_BEAT_SECONDS = 1.0
_DRAIN_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """What a run is to do, once its inputs have been checked."""

    cameras: Sequence[Camera]
    defaults: CameraOptions
    default_model: DefaultModel
    workers: Sequence[PlannedWorker]
    out: Path | None
    """The folder for result files, if any are written."""
    outputs: Callable[[Config], OutputSettings]
    """Gives the outputs worker's settings, under a configuration."""
    config: ConfigFile | None
    standalone: bool
    """Whether the run leaves alone the cameras that earlier commands added, and keeps no state."""
    finite: bool
    """Whether the run ends when its recordings have."""


class Supervisor:
    """Registers a run's cameras, keeps its processes alive, and stops them in order."""

    def __init__(self, plan: RunPlan, redis: RedisServers, stop: StopSignal, spares: SpareWorkers) -> None:
        self.latest = FleetStatus()
        """The run's cameras and workers at the last step."""
        self.unfinished: str | None = None
        """Why the outputs could not hand on the run's last results, if they could not."""
        self.servers = Servers.connect(redis.results_url, redis.queue_url)
        self._plan = plan
        self._redis = redis
        self._stop = stop
        self._spares = spares
        self._children: list[Child] = []
        self._heartbeat = RunHeartbeat(defaults=plan.defaults, default_model=plan.default_model)
        self._last_beat = -math.inf
        self._cameras = RunCameras(
            self.servers.results, plan.cameras, self._heartbeat.id, plan.standalone, has_files=bool(plan.out)
        )
        self._watch: ConfigWatch | None = None
        if plan.config and not plan.finite:
            self._watch = ConfigWatch(plan.config, self.servers, self._heartbeat)
        self.outputs = plan.outputs(plan.config.first if plan.config else Config())
        self._alerts_since = self._cameras.began
        self._frames_detected = 0
        self._frames_left = math.inf
        self._in_outage = False

    def trouble(self) -> str | None:
        """Why the run cannot track or write its files, or None if it can. Raises an error if Redis is away.

        Other outputs do not count, lest an orchestrator stop the tracking because of a dead destination.
        """
        admin.ping(self.servers.results)
        workers = self._workers()
        present = {worker.role for worker in workers}
        needed = (stage for stage in STAGES if stage != "outputs" or self._plan.out)
        if missing := [stage for stage in needed if stage not in present]:
            return f"not running: {', '.join(missing)}"
        trouble = files_trouble(workers)
        return trouble and trouble.removesuffix(".")

    def read_cameras(self) -> Sequence[tuple[Camera, Status]]:
        """The run's cameras with fresh statuses, since `latest` grows old if this process is held up."""
        cameras = [camera for camera, _ in self.latest.cameras]
        return with_statuses(self.servers.results, cameras)

    def run(self, on_status: Callable[[FleetStatus], bool]) -> None:
        """Runs until the recordings end, a stop signal comes, or `on_status` returns False."""
        try:
            self._cameras.register(self._living_runs())
            self._observe()
            self._start_workers()
            if self._watch:
                self._watch.start()
            while not self._stop.is_set():
                self._step()
                if self._finished() and self._has_all_evidence() and not self._has_alerts_to_send():
                    return
                if not on_status(self.latest):
                    break
                self._stop.wait(self._step_seconds())
            self._drain()
        finally:
            self._shut_down()

    def _living_runs(self) -> set[str]:
        """The IDs of the runs that are alive.

        A run that has a camera with the name of one of ours may have been killed just now, so this waits for
        that run's heartbeat to expire.
        """
        rivals = self._cameras.rivals()
        deadline = time.monotonic() + LEASE_MILLISECONDS / 1000
        while True:
            late = time.monotonic() > deadline
            heartbeats.announce(self.servers.queues, self._heartbeat)
            living = {run.id for run in heartbeats.working(self.servers.queues, "run")}
            if late or not rivals & living or self._stop.wait(_STEP_SECONDS):
                return living

    def _start_workers(self) -> None:
        for role, options in self._plan.workers:
            child = self._spares.start(role, options)
            self._children.append(child)
            child.send(self._assignment(role))

    def _assignment(self, role: str) -> str:
        """The `Assignment` for this run's workers of one stage, as JSON for their standard input."""
        model = self._heartbeat.default_model
        workers = sum(1 for each in self._plan.workers if each.role == role)
        outputs = replace(self.outputs, since=self._cameras.began, alerts_since=self._alerts_since)
        assignment = Assignment(
            results_url=self._redis.results_url,
            queue_url=self._redis.queue_url,
            scope=replace(self._cameras.scope, workers=workers),
            default_model=model.folder if model else None,
            packs_log=self._redis.packs_log,
            outputs=outputs if role == "outputs" else None,
        )
        return msgspec.json.encode(assignment).decode()

    def _step(self) -> None:
        for server in self._redis.processes:
            server.keep_alive()
        if self._watch and (outputs := self._plan.outputs(self._watch.applied)) != self.outputs:
            self.outputs = outputs
            with contextlib.suppress(*REDIS_ERRORS):
                self._alerts_since = now_microseconds(self.servers.results)
            for child in self._named("outputs"):
                child.restart(self._assignment("outputs"))
        detected = sum(status.detector.frames_detected for _, status in self.latest.cameras)
        for child in self._children:
            if detected > self._frames_detected:
                child.failures = 0
            child.keep_alive()
        self._frames_detected = detected
        try:
            self._observe()
            self._in_outage = False
        except REDIS_ERRORS as error:
            if not self._in_outage:
                log.warning("Waiting for Redis: %s", error)
            self._in_outage = True
        # Live cameras go on, and their files catch up once there is room.
        if self._plan.finite and (trouble := files_trouble(self.latest.workers)):
            raise UserError(trouble)

    def _adopt_approved_model(self) -> None:
        """Makes a model that `model set` has tested the default one. Workers learn it from the heartbeat."""
        for request in heartbeats.working(self.servers.queues, "model-request"):
            if request.owner == self._heartbeat.id and request.as_default and request.approved:
                self._heartbeat.default_model = request.as_default
                for child in self._children:
                    child.stdin_text = self._assignment(child.name)  # For when it is restarted.
                return  # Requests are adopted one at a time, so that each sees its model announced.

    def _observe(self) -> None:
        """Announces the run's heartbeat when it is due, and updates `latest`."""
        workers = self.latest.workers
        if len(workers) < len(self._plan.workers) or time.monotonic() - self._last_beat > _BEAT_SECONDS:
            self._adopt_approved_model()
            heartbeats.announce(self.servers.queues, self._heartbeat)
            workers = self._workers()
            self._last_beat = time.monotonic()
        cameras = [camera.with_defaults(self._heartbeat.defaults) for camera in self._cameras.served()]
        self.latest = FleetStatus(with_statuses(self.servers.results, cameras), workers)

    def _named(self, role: str) -> list[Child]:
        return [child for child in self._children if child.name == role]

    def _workers(self) -> list[WorkerHeartbeat]:
        everyone = heartbeats.all_workers(self.servers.queues)
        return [worker for worker in everyone if worker.owner == self._heartbeat.id]

    def _finished(self) -> bool:
        done = all(camera.ended or camera.live for camera, _ in self.latest.cameras)
        return self._plan.finite and not self._in_outage and done

    def _has_alerts_to_send(self) -> bool:
        """Whether a destination is still taking alerts, which may be for longer than a worker has to stop."""
        outputs = [worker for worker in self.latest.workers if isinstance(worker, OutputsHeartbeat)]
        return any(counts.is_busy for worker in outputs for counts in worker.alerts.values())

    def _has_all_evidence(self) -> bool:
        """Whether the recordings' snapshots and clips are made, which may take longer than tracking them."""
        cameras = [camera for camera, _ in self.latest.cameras if not camera.live]
        with contextlib.suppress(*REDIS_ERRORS):
            return evidence_progress.is_complete(self.servers.results, cameras)
        return False

    def _step_seconds(self) -> float:
        if self._nearly_finished():
            return _LAST_STEP_SECONDS
        is_starting = len(self.latest.workers) < len(self._plan.workers)
        if is_starting or any(not (camera.live or camera.ended) for camera, _ in self.latest.cameras):
            return _STEP_SECONDS
        return _LIVE_STEP_SECONDS

    def _nearly_finished(self) -> bool:
        """Whether few frames are left, or fewer than were published since the last call."""
        left = sum(
            (camera.expected_frames or math.inf) - status.published.frames
            for camera, status in self.latest.cameras
        )
        published, self._frames_left = self._frames_left - left, left
        return self._plan.finite and (0 <= left < _LAST_FRAMES or 0 <= left < published < math.inf)

    def _drain(self) -> None:
        """Stops decoding, and waits until what was decoded is published. A second signal cuts that short."""
        stop_all(self._named("decoder"), _DRAIN_SECONDS)
        deadline = time.monotonic() + _DRAIN_SECONDS
        with contextlib.suppress(*REDIS_ERRORS):
            while time.monotonic() < deadline and len(self._stop.received) < 2:
                self._observe()
                if all(
                    camera.ended
                    or status.published.position.frame >= Inbox(self.servers.queues, camera).position().frame
                    for camera, status in self.latest.cameras
                ):
                    return
                time.sleep(_STEP_SECONDS)

    def _shut_down(self) -> None:
        """Removes the run's cameras and stops its workers, the outputs last."""
        if self._watch:
            self._watch.stop.set()
        try:
            self._cameras.remove_own()  # The tracker ends a removed camera's tracks before it exits.
        except REDIS_ERRORS:
            log.warning("Redis is not answering. The next run will remove this one's cameras.")
        finally:
            # Once all is published, workers have nothing to hand back to a Redis that goes with them.
            skip_drain = bool(self._redis.processes) and self._finished()
            feeding = [child for child in self._children if child.name != "outputs"]
            stop_all(feeding, 0 if skip_drain else _DRAIN_SECONDS)
            self._finish_outputs()
        with contextlib.suppress(*REDIS_ERRORS):
            self._cameras.release_results()
            heartbeats.retire(self.servers.queues, self._heartbeat)

    def _finish_outputs(self) -> None:
        """Stops the outputs worker once it has handed on the last results. Notes it if it could not."""
        children = self._named("outputs")
        deadline = time.monotonic() + FINISH_SECONDS
        with contextlib.suppress(UserError, *REDIS_ERRORS):
            while children and time.monotonic() < deadline and len(self._stop.received) < 2:
                children[0].keep_alive()
                # Until it has announced itself, a signal would end it at once.
                if any(worker.pid == children[0].pid for worker in self._workers()):
                    break
                time.sleep(_LAST_STEP_SECONDS)
        stop_all(
            children, FINISH_SECONDS + _DRAIN_SECONDS if len(self._stop.received) < 2 else _DRAIN_SECONDS
        )
        self.unfinished = next((child.exit_reason() for child in children if child.has_failed), None)
