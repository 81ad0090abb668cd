"""What all reports share, and the plain one, which sums crossings, entries and exits for each interval."""

import functools
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import ClassVar, NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.domain.messages import EventMessage

MAX_ROWS = 2_000_000
_SHAPE_KIND_OF_EVENT = {"line_crossed": "line", "zone_entered": "zone", "zone_left": "zone"}

Cell = datetime | str | int | float | None
_Series = tuple[str, str, str]
"""What one row counts within its camera and interval: a shape's kind and name, and a class label."""


class Report(ABC):
    """Accumulates events into rows. It covers the time from `since` up to `until`, in Unix seconds.

    A row has its interval's start, a camera, the rest of the `TEXT_HEADINGS`, and the `NUMBER_HEADINGS`.
    """

    TEXT_HEADINGS: ClassVar[tuple[str, ...]]
    NUMBER_HEADINGS: ClassVar[tuple[str, ...]]

    def __init__(self, intervals: Intervals, since: float = -math.inf, until: float = math.inf) -> None:
        self._intervals = intervals
        self._cached_start_of = functools.lru_cache(intervals.start_of)
        self._since = since
        self._until = until
        # For each camera, the times of its first and last events of any type.
        self._periods: dict[str, tuple[float, float]] = {}

    def add(self, events: Iterable[EventMessage]) -> None:
        """Takes events, which may be of any cameras and types, and in any order."""
        for event in events:
            time = event.time
            first, last = self._periods.get(event.camera, (math.inf, -math.inf))
            self._periods[event.camera] = time if time < first else first, time if time > last else last
            self._add(event)

    def drop_first_interval(self, camera: str) -> datetime:
        """Leaves a camera's first interval out of the rows, and returns that interval's start.

        Use it where the camera's earlier events are gone, so that the interval's counts would be too low.
        """
        first, last = self._periods[camera]
        dropped = self._intervals.start_of(first)
        later_starts = (start for start in self._intervals.starts(first, max(first, last)) if start > dropped)
        self._periods[camera] = next(later_starts, math.inf), last
        return self._intervals.local(dropped)

    def _start_of(self, time: float) -> int:
        """Returns the start of a time's interval. Clocks change on the minute, so it is cached by that."""
        return self._cached_start_of(time - time % math.gcd(self._intervals.seconds, 60))

    @abstractmethod
    def rows(self) -> Iterator[tuple[Cell, ...]]:
        """Yields the rows by camera and time."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Returns sentences about what the rows leave out, or about why there are none."""

    @abstractmethod
    def _add(self, event: EventMessage) -> None: ...


class Row(NamedTuple):
    """The counts of one class at one line or zone, over one interval."""

    start: datetime
    camera: str
    kind: str
    """Either "line" or "zone"."""
    name: str
    """The name of the line or zone."""
    label: str
    inward: int
    """Crossings inwards, or entries."""
    outward: int
    """Crossings outwards, or exits."""


class Tally(Report):
    """The crossings of each line, and the entries and exits of each zone, by class."""

    TEXT_HEADINGS = "start", "camera", "kind", "name", "label"
    NUMBER_HEADINGS = "in", "out"

    def __init__(self, intervals: Intervals, since: float = -math.inf, until: float = math.inf) -> None:
        super().__init__(intervals, since, until)
        # For each camera, the counts by the interval's start, the series, and whether they are inward.
        self._counts: dict[str, Counter[tuple[int, _Series, bool]]] = defaultdict(Counter)

    def rows(self) -> Iterator[Row]:
        """Yields the rows by camera and time, from each camera's first event to its last, with no gaps."""
        periods = self._reported_periods()
        series_of = {camera: sorted({series for _, series, _ in self._counts[camera]}) for camera in periods}
        seconds = sum((last - first) * len(series_of[camera]) for camera, (first, last) in periods.items())
        if seconds / self._intervals.seconds > MAX_ROWS:
            raise UserError(f"That is over {MAX_ROWS:,} rows. Use a longer --every, or --since and --until.")
        for camera, (first, last) in periods.items():
            counts = self._counts[camera]
            for start in self._intervals.starts(first, last):
                local_start = self._intervals.local(start)
                for series in series_of[camera]:
                    kind, name, label = series
                    yield Row(
                        start=local_start,
                        camera=camera,
                        kind=kind,
                        name=name,
                        label=label,
                        inward=counts[start, series, True],
                        outward=counts[start, series, False],
                    )

    def notes(self) -> list[str]:
        return [] if self._reported_periods() else ["Nothing crossed a line or entered a zone."]

    def _add(self, event: EventMessage) -> None:
        if event.type in _SHAPE_KIND_OF_EVENT and self._since <= event.time < self._until:
            inward = event.direction == "in" or event.type == "zone_entered"
            series = _SHAPE_KIND_OF_EVENT[event.type], event.name or "", event.label or ""
            self._counts[event.camera][self._start_of(event.time), series, inward] += 1

    def _reported_periods(self) -> dict[str, tuple[float, float]]:
        """Returns the first and last time to report for each camera that has counts, in order of name."""
        periods = {}
        for camera in sorted(self._counts):
            first, last = self._periods[camera]
            first = max(first, self._since)
            last = min(last, self._until - 1e-3)  # An interval that starts at `until` is not reported.
            if first <= last:
                periods[camera] = first, last
        return periods
