"""Runs the three stages on one machine, for as long as their cameras have frames."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.cluster.worker import StopSignal
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.outputs.result_files import ResultFiles, remove_dead_groups
from tracklane.pipeline.supervisor.children import Child, stop_all
from tracklane.pipeline.supervisor.config_watch import ConfigFile, ConfigWatch
from tracklane.pipeline.supervisor.stages import Stages
from tracklane.pipeline.supervisor.worker_plan import Member
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers, now_microseconds
from tracklane.pipeline.transport.heartbeats import STAGES, Heartbeat
from tracklane.pipeline.transport.inbox import Inbox
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS
from tracklane.pipeline.transport.model_requests import ModelRequests
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.results import with_statuses

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.1
_LAST_STEP_SECONDS, _LAST_FRAMES = 0.02, 100
_DRAIN_SECONDS = 10.0


@dataclass(frozen=True)
class Plan:
    cameras: Sequence[Camera]
    defaults: CameraOptions
    crew: Sequence[Member]
    bundle: Path
    given_model: str
    out: Path | None
    config: ConfigFile | None = None
    stands_alone: bool = False
    """Leaves alone the cameras that earlier commands added, and keeps no state."""
    finite: bool = False
    """Ends when its recordings have."""


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        results_url: str,
        queue_url: str | None,
        private_servers: Sequence[Child],
        stop: StopSignal,
        first_tracker: Child,
    ) -> None:
        self.latest = FleetStatus()
        self._plan, self._private_servers, self._stop = plan, private_servers, stop
        self.servers = Servers.connect(results_url, queue_url)
        self._registry = Registry(self.servers.results, restores=True)
        self._report = Heartbeat(role="run", defaults=plan.defaults, given_model=plan.given_model)
        self._reported = -math.inf
        self._began = now_microseconds(self.servers.results)
        self._scope = Scope(self._report.id, self._began if plan.stands_alone else 0)
        self._files = plan.out and ResultFiles(self.servers.results, plan.out, self._report.id, self._began)
        self._stages = Stages(plan.crew, (results_url, queue_url), self._scope, first_tracker)
        self._requests = ModelRequests(self.servers.queues, self._report.id)
        self._watch = plan.config and not plan.finite and ConfigWatch(plan.config, self.servers, self._report)
        self._times_emptied = self._detected = 0
        self._in_outage = False

    def trouble(self) -> str | None:
        self.servers.results.ping()
        present = {worker.role for worker in self._workers()}
        missing = [stage for stage in STAGES if stage not in present]
        if missing:
            return f"not running: {', '.join(missing)}"
        return self._files.trouble if self._files else None

    def read_cameras(self) -> Sequence[tuple[Camera, Status]]:
        """With their statuses as of now, since `latest` grows old if this process is held up."""
        cameras = [camera for camera, _ in self.latest.cameras]
        return with_statuses(self.servers.results, cameras)

    def run(self, show: Callable[[FleetStatus], bool]) -> None:
        """Until the recordings end, a stop signal comes, or `show` returns False."""
        try:
            self._add_cameras()
            self._observe()  # The result files start reading before there is anything to miss.
            self._stages.start(str(self._plan.bundle))
            if self._watch:
                self._watch.start()
            while not self._stop.is_set():
                self._step()
                if self._finished():
                    return
                if not show(self.latest):
                    break
                self._stop.wait(_LAST_STEP_SECONDS if self._nearly_finished() else _STEP_SECONDS)
            self._drain()
        finally:
            self._shut_down()

    def _add_cameras(self) -> None:
        living = self._living_runs()
        # Cameras of a run that was killed. Recordings that ended stay listed.
        for camera in list(self._registry.cameras().values()):
            if camera.owner and camera.owner not in living and not camera.ended:
                self._registry.remove(camera)
        for camera in self._plan.cameras:
            remove_dead_groups(self.servers.results, camera.name, living)
            self._add(camera)

    def _add(self, camera: Camera) -> None:
        """It replaces one of its name that was added by command, if this run would have to serve that."""

        def gives_way(old: Camera) -> bool:
            if old.owner or (self._plan.stands_alone and not camera.configured):
                return False
            if old.source != camera.source:
                log.warning(
                    "%s is now %s, and no longer %s, which a command or the web view had added.",
                    old.name,
                    redact(camera.source),
                    redact(old.source),
                )
            return True

        self._registry.add(replace(camera, owner=self._report.id), may_replace=gives_way)

    def _living_runs(self) -> set[str]:
        """A run that holds one of our names may have been killed just now. Its report then lapses."""
        listed = self._registry.cameras()
        rivals = {old.owner for new in self._plan.cameras if (old := listed.get(new.name)) and not old.ended}
        deadline = time.monotonic() + LEASE_MILLISECONDS / 1000
        while True:
            late = time.monotonic() > deadline
            heartbeats.announce(self.servers.queues, self._report)
            living = {report.id for report in heartbeats.working(self.servers.queues, "run")}
            if late or not rivals & living or self._stop.wait(_STEP_SECONDS):
                return living

    def _step(self) -> None:
        for server in self._private_servers:
            server.keep_alive()
        detected = sum(status.frames_detected for _, status in self.latest.cameras)
        self._stages.keep_alive(progressed=detected > self._detected)
        self._detected = detected
        try:
            self._observe()
            if changed := self._stages.change_model(self._requests, self.latest.workers):
                self._report.given_model, self._reported = changed, -math.inf
            self._in_outage = False
        except REDIS_ERRORS as error:
            if not self._in_outage:
                log.warning("Waiting for Redis: %s", error)
            self._in_outage = True

    def _observe(self) -> None:
        reports = self.latest.workers
        if len(reports) < len(self._plan.crew) or time.monotonic() - self._reported > 1:
            heartbeats.announce(self.servers.queues, self._report)
            reports, self._reported = self._workers(), time.monotonic()
        listed = self._registry.cameras()
        if self._registry.times_emptied != self._times_emptied:
            # Recordings that had ended are not put back, but their results may not have been read yet.
            for camera in self._plan.cameras:
                if not camera.live and camera.name not in listed:
                    self._add(camera)
            self._times_emptied = self._registry.times_emptied
            listed = self._registry.cameras()
        cameras = [
            camera.with_defaults(self._report.defaults)
            for camera in listed.values()
            if self._scope.includes(camera) and not (camera.ended and camera.added < self._began)
        ]
        self.latest = FleetStatus(with_statuses(self.servers.results, cameras), reports)
        if self._files:
            self._files.copy(cameras)
            # Live cameras go on, and their files catch up once there is room.
            if self._files.trouble and self._plan.finite:
                raise UserError(f"{self._files.trouble}.")

    def _workers(self) -> list[Heartbeat]:
        everyone = (worker for stage in STAGES for worker in heartbeats.working(self.servers.queues, stage))
        return [worker for worker in everyone if worker.owner == self._report.id]

    def _finished(self) -> bool:
        done = all(camera.ended or camera.live for camera, _ in self.latest.cameras)
        return self._plan.finite and not self._in_outage and done

    def _nearly_finished(self) -> bool:
        left = sum(
            (camera.expected_frames or math.inf) - status.frames for camera, status in self.latest.cameras
        )
        return self._plan.finite and 0 <= left < _LAST_FRAMES

    def _drain(self) -> None:
        """Stops decoding, and waits until what was decoded is published. A second signal cuts that short."""
        stop_all(self._stages.children("decoder"), _DRAIN_SECONDS)
        deadline = time.monotonic() + _DRAIN_SECONDS
        with contextlib.suppress(*REDIS_ERRORS):
            while time.monotonic() < deadline and len(self._stop.received) < 2:
                self._observe()
                if all(
                    camera.ended
                    or status.position.frame >= Inbox(self.servers.queues, camera).position().frame
                    for camera, status in self.latest.cameras
                ):
                    return
                time.sleep(_STEP_SECONDS)

    def _shut_down(self) -> None:
        if self._watch:
            self._watch.stop.set()
        try:
            # The tracker ends a removed camera's tracks before it exits.
            for camera in self._registry.cameras().values():
                if camera.owner == self._report.id and not camera.ended:
                    self._registry.remove(camera)
        except REDIS_ERRORS:
            log.warning("Redis is not answering. The next run will remove this one's cameras.")
        finally:
            # Once all is published, workers have nothing to hand back to a Redis that goes with them.
            needless = self._private_servers and self._finished()
            stop_all(self._stages.children(), 0 if needless else _DRAIN_SECONDS)
        with contextlib.suppress(*REDIS_ERRORS):
            if self._files:
                self._files.close()
            heartbeats.retire(self.servers.queues, self._report)
