"""The tables and progress lines that commands print. Names and labels are plain text, never markup."""

import logging
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import (
    STAGES,
    CameraHolderHeartbeat,
    DecoderHeartbeat,
    OutputsHeartbeat,
    WorkerHeartbeat,
)
from tracklane.pipeline.domain.status import State, Status
from tracklane.pipeline.transport.heartbeats import InferenceHeartbeat

log = logging.getLogger(__name__)

_RATE_SECONDS = 3.0
"""The time over which the live table averages frame rates."""
_REDRAW_SECONDS = 0.25
_NARRATE_SECONDS = 1.0
_COLOURS = {State.ONLINE: "green", State.DEGRADED: "yellow", State.OFFLINE: "red", State.FAILED: "red"}


def console() -> Console:
    """A console that prints text as it is, and wraps it only in a terminal."""
    plain = Console(markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 1000  # A pipe or a log has no edge to wrap at.
    return plain


def table(*headings: str) -> Table:
    """An empty table without borders. A heading that starts with `>` aligns its column to the right."""
    columns = [
        Column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
        for heading in headings
    ]
    return Table(*columns, box=None, pad_edge=False)


def counted(labels: Mapping[str, int]) -> str:
    """Counts by label as text, the largest first: "3 car, 1 person"."""
    return ", ".join(f"{count} {label}" for label, count in sorted(labels.items(), key=lambda item: -item[1]))


def counts_table(cameras: Sequence[tuple[Camera, Status]]) -> Table:
    """The totals of each camera's lines and zones."""
    shown = table("camera", "line or zone", "counts")
    for camera, status in cameras:
        for name, totals in status.counts.lines.items():
            each = (
                f"{label}: {line.inward} in, {line.outward} out" for label, line in sorted(totals.items())
            )
            shown.add_row(camera.name, name, "; ".join(each) or "none")
        is_blind = status.health.state.is_blind
        for name, visits in status.counts.zones.items():
            each = (
                f"{label}: {zone.entered} entered, "
                + ("occupancy unknown" if is_blind else f"{zone.inside} inside")
                for label, zone in sorted(visits.items())
            )
            shown.add_row(camera.name, name, "; ".join(each) or "none")
    return shown


def _is_suspended(status: Status) -> bool:
    """Whether the camera's student model has failed its audits, so that the teacher detects in its place."""
    return bool(status.guard and status.guard.suspended)


def totals_table(cameras: Sequence[tuple[Camera, Status]], with_state: bool) -> Table:
    """Each camera's counts of frames and tracks, and optionally its state."""
    leading = ["camera", "state"] if with_state else ["camera"]
    shown = table(*leading, ">frames", ">detected", ">dropped", "tracks")
    for camera, status in cameras:
        state = (
            f"{status.health.state}: {status.health.detail}"
            if status.health.detail
            else str(status.health.state)
        )
        if _is_suspended(status):
            state += "; its student is suspended"
        leading = [camera.name, state] if with_state else [camera.name]
        counts = (status.published.frames, status.detector.frames_detected, status.published.frames_dropped)
        shown.add_row(*leading, *map(str, counts), counted(status.published.tracks) or "none")
    return shown


def workers_table(workers: Sequence[WorkerHeartbeat]) -> Table:
    """Each stage's workers, and what they are doing."""
    shown = table("stage", "worker", ">pid", ">memory", "work")
    for stage in STAGES:
        of_stage = [worker for worker in workers if worker.role == stage]
        for worker in of_stage:
            memory = f"{worker.memory_bytes / 2**20:.0f} MB"
            shown.add_row(stage, worker.id, str(worker.pid), memory, _work_of(worker))
        if not of_stage:
            shown.add_row(stage, "none is running")
    return shown


def _work_of(worker: WorkerHeartbeat) -> str:
    if isinstance(worker, InferenceHeartbeat):
        return f"{', '.join(model.manifest.name for model in worker.models)} with {worker.backend}"
    if isinstance(worker, OutputsHeartbeat):
        working = ", ".join(name for name, trouble in worker.troubles.items() if not trouble)
        failing = (f"{name} is failing: {trouble}" for name, trouble in worker.troubles.items() if trouble)
        return "\n".join(filter(None, (working, *failing))) or "none"
    if isinstance(worker, DecoderHeartbeat):
        return f"cameras: {worker.cameras}, in {worker.backend}"
    return f"cameras: {worker.cameras}" if isinstance(worker, CameraHolderHeartbeat) else ""


class Display:
    """Shows a run's progress: a live table in a terminal, and elsewhere a line for each change."""

    def __init__(self, narrate: bool, max_seconds: float = math.inf) -> None:
        """With `narrate`, it also prints the objects in view when the output is not a terminal.

        It asks the run to stop `max_seconds` after the first result.
        """
        self._max_seconds = max_seconds
        self._console = console()
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._narrate = narrate
        self._shown_model = ""
        self._began = time.monotonic()
        self._drawn = 0.0
        self._first_result: float | None = None
        # These are by each camera's `added`, since a name may pass to another camera.
        self._shown_states: dict[int, tuple[State, str]] = {}
        self._suspended: set[int] = set()
        self._frames_at_start: dict[int, int] = {}
        self._history: deque[tuple[float, dict[int, int]]] = deque()

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, fleet: FleetStatus) -> bool:
        """Shows the current state. Returns False once `max_seconds` are up."""
        now = time.monotonic()
        self._print_changes(fleet)
        if self._first_result is None and any(status.detector.frames_detected for _, status in fleet.cameras):
            self._first_result = now
        if self._console.is_terminal:
            if now - self._drawn >= _REDRAW_SECONDS:
                self._live.update(self._live_table(fleet, now), refresh=True)
                self._drawn = now
        elif self._narrate and self._first_result and now - self._drawn >= _NARRATE_SECONDS:
            for camera, status in fleet.cameras:
                in_view = counted(status.published.in_view) or "nothing"
                self._console.print(f"{camera.name} frame {status.published.position.frame}: {in_view}")
            self._drawn = now
        return self._first_result is None or now - self._first_result < self._max_seconds

    def summarise(self, fleet: FleetStatus) -> None:
        """Prints the final totals and the overall frame rate."""
        self._print_changes(fleet)
        if fleet.cameras:
            self._console.print(totals_table(fleet.cameras, with_state=False))
            if (counts := counts_table(fleet.cameras)).rows:
                self._console.print(counts)
            frames = sum(
                status.published.frames - self._frames_at_start[camera.added]
                for camera, status in fleet.cameras
            )
            seconds = time.monotonic() - self._began
            self._console.print(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.0f} frames/s")

    def _print_changes(self, fleet: FleetStatus) -> None:
        """Prints a line for a new default model, and for each camera whose state has changed."""
        serving = (each for each in fleet.workers if isinstance(each, InferenceHeartbeat) and each.accepting)
        worker = next(serving, None)
        if worker and worker.default_model.digest != self._shown_model:
            self._console.print(f"Model: {worker.default_model.manifest.name} with {worker.backend}")
            self._shown_model = worker.default_model.digest
        for camera, status in fleet.cameras:
            self._frames_at_start.setdefault(camera.added, status.published.frames if camera.live else 0)
            self._warn_if_suspended(camera, status)
            before = self._shown_states.get(camera.added, (State.STARTING, ""))
            now = status.health.state, status.health.detail
            self._shown_states[camera.added] = now
            if now == before:
                continue
            if status.health.detail:
                subject = f"{camera.name} is {status.health.state}" if camera.live else camera.name
                log.warning("%s: %s.", subject, status.health.detail)
            elif camera.live and status.health.state is State.ONLINE:
                self._console.print(f"{camera.name} is online")

    def _warn_if_suspended(self, camera: Camera, status: Status) -> None:
        if _is_suspended(status) and camera.added not in self._suspended:
            log.warning("%s: its student no longer agrees with the teacher, which takes over.", camera.name)
            self._suspended.add(camera.added)
        elif not _is_suspended(status):
            self._suspended.discard(camera.added)

    def _live_table(self, fleet: FleetStatus, now: float) -> Table:
        self._history.append(
            (now, {camera.added: status.published.frames for camera, status in fleet.cameras})
        )
        while now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        then, frames_then = self._history[0]
        shown = table("camera", "state", ">frames", ">frames/s", "in view")
        # Those at work come first, since a terminal may be too short for all.
        for camera, status in sorted(fleet.cameras, key=lambda pair: pair[0].ended):
            state: RenderableType = Text(status.health.state, _COLOURS.get(status.health.state, ""))
            frames = str(status.published.frames)
            if not camera.live and not camera.ended:
                state = ProgressBar(camera.expected_frames, status.published.frames, width=20)
                frames += f"/{camera.expected_frames or '?'}"
            rate = (status.published.frames - frames_then.get(camera.added, status.published.frames)) / max(
                now - then, 1e-3
            )
            shown.add_row(camera.name, state, frames, f"{rate:.0f}", counted(status.published.in_view))
        return shown
