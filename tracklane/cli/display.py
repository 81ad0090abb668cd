"""What a person sees of the cameras. Names and labels are always plain text, never markup."""

import logging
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
from tracklane.pipeline.domain.status import State, Status

log = logging.getLogger(__name__)

_RATE_SECONDS = 3.0
_REDRAW_SECONDS = 0.25
_COLOURS = {State.ONLINE: "green", State.DEGRADED: "yellow", State.OFFLINE: "red", State.FAILED: "red"}


def console() -> Console:
    plain = Console(markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 1000  # A pipe or a log has no edge to wrap at.
    return plain


def table(*headings: str) -> Table:
    """Headings that start with `>` are of numbers, which go to the right."""
    columns = [
        Column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
        for heading in headings
    ]
    return Table(*columns, box=None, pad_edge=False)


def counted(labels: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in sorted(labels.items(), key=lambda item: -item[1]))


def counts_table(cameras: Sequence[tuple[Camera, Status]]) -> Table:
    shown = table("camera", "line or zone", "counts")
    for camera, status in cameras:
        for name, totals in status.lines.items():
            each = (
                f"{label}: {line.inward} in, {line.outward} out" for label, line in sorted(totals.items())
            )
            shown.add_row(camera.name, name, "; ".join(each) or "none")
        for name, visits in status.zones.items():
            each = (
                f"{label}: {zone.entered} entered, {zone.inside} inside"
                for label, zone in sorted(visits.items())
            )
            shown.add_row(camera.name, name, "; ".join(each) or "none")
    return shown


def _is_suspended(status: Status) -> bool:
    return bool(status.guard and status.guard.suspended)


def totals_table(cameras: Sequence[tuple[Camera, Status]], with_state: bool) -> Table:
    shown = table("camera", *["state"] * with_state, ">frames", ">detected", ">dropped", "tracks")
    for camera, status in cameras:
        state = f"{status.state}: {status.detail}" if status.detail else str(status.state)
        state += "; its student is suspended" * _is_suspended(status)
        counts = (status.frames, status.frames_detected, status.frames_dropped)
        shown.add_row(camera.name, *[state] * with_state, *map(str, counts), counted(status.tracks) or "none")
    return shown


class Display:
    """A live table in a terminal. Elsewhere only changes are told, and what is in view if `narrate`."""

    def __init__(self, narrate: bool) -> None:
        self._console = console()
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._narrate = narrate
        self._model_told = ""
        self._began = time.monotonic()
        self._drawn = 0.0
        self._first_result: float | None = None
        self._told: dict[int, tuple[State, str]] = {}
        self._suspended: set[int] = set()
        self._frames_at_start: dict[int, int] = {}
        self._history: deque[tuple[float, dict[int, int]]] = deque()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def seconds(self) -> float:
        """Since the first result."""
        return 0.0 if self._first_result is None else time.monotonic() - self._first_result

    def update(self, snapshot: FleetStatus) -> None:
        now = time.monotonic()
        self._tell_changes(snapshot)
        if self._first_result is None and any(status.frames_detected for _, status in snapshot.cameras):
            self._first_result = now
        if self._console.is_terminal and now - self._drawn >= _REDRAW_SECONDS:
            self._live.update(self._live_table(snapshot, now), refresh=True)
            self._drawn = now
        elif (
            not self._console.is_terminal and self._narrate and self._first_result and now - self._drawn >= 1
        ):
            for camera, status in snapshot.cameras:
                self._console.print(
                    f"{camera.name} frame {status.position.frame}: {counted(status.in_view) or 'nothing'}"
                )
            self._drawn = now

    def summarise(self, snapshot: FleetStatus) -> None:
        self._tell_changes(snapshot)
        if snapshot.cameras:
            self._console.print(totals_table(snapshot.cameras, with_state=False))
            if (counts := counts_table(snapshot.cameras)).rows:
                self._console.print(counts)
            frames = sum(
                status.frames - self._frames_at_start[camera.added] for camera, status in snapshot.cameras
            )
            seconds = time.monotonic() - self._began
            self._console.print(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.0f} frames/s")

    def _tell_changes(self, snapshot: FleetStatus) -> None:
        for worker in [each for each in snapshot.workers if each.model and each.accepting][:1]:
            if worker.model and worker.model.digest != self._model_told:
                self._console.print(f"Model: {worker.model.manifest.name} with {worker.backend}")
                self._model_told = worker.model.digest
        for camera, status in snapshot.cameras:
            self._frames_at_start.setdefault(camera.added, status.frames if camera.live else 0)
            self._tell_of_guard(camera, status)
            before, now = self._told.get(camera.added, (State.STARTING, "")), (status.state, status.detail)
            self._told[camera.added] = now
            if now == before:
                continue
            if status.detail:
                subject = f"{camera.name} is {status.state}" if camera.live else camera.name
                log.warning("%s: %s.", subject, status.detail)
            elif camera.live and status.state is State.ONLINE:
                self._console.print(f"{camera.name} is online")

    def _tell_of_guard(self, camera: Camera, status: Status) -> None:
        if _is_suspended(status) and camera.added not in self._suspended:
            log.warning("%s: its student no longer agrees with the teacher, which takes over.", camera.name)
            self._suspended.add(camera.added)
        elif not _is_suspended(status):
            self._suspended.discard(camera.added)

    def _live_table(self, snapshot: FleetStatus, now: float) -> Table:
        self._history.append((now, {camera.added: status.frames for camera, status in snapshot.cameras}))
        while now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        then, frames_then = self._history[0]
        shown = table("camera", "state", ">frames", ">frames/s", "in view")
        # Those at work come first, since a terminal may be too short for all.
        for camera, status in sorted(snapshot.cameras, key=lambda pair: pair[0].ended):
            state: RenderableType = Text(status.state, _COLOURS.get(status.state, ""))
            frames = str(status.frames)
            if not camera.live and not camera.ended:
                state = ProgressBar(camera.expected_frames, status.frames, width=20)
                frames += f"/{camera.expected_frames or '?'}"
            rate = (status.frames - frames_then.get(camera.added, status.frames)) / max(now - then, 1e-3)
            shown.add_row(camera.name, state, frames, f"{rate:.0f}", counted(status.in_view))
        return shown
