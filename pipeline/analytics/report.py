"""Sums line crossings, zone entries and zone exits into counts for each interval."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.domain.messages import EventMessage

MAX_ROWS = 2_000_000
_SHAPE_KIND_OF_EVENT = {"line_crossed": "line", "zone_entered": "zone", "zone_left": "zone"}

_Series = tuple[str, str, str]
"""What one row counts within its camera and interval: a shape's kind and name, and a class label."""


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


class Tally:
    """Accumulates events into the rows of a report. It counts from `since` up to `until`, in Unix seconds."""

    def __init__(self, intervals: Intervals, since: float = -math.inf, until: float = math.inf) -> None:
        self._intervals = intervals
        self._since = since
        self._until = until
        # For each camera, the counts by the interval's start, the series, and whether they are inward.
        self._counts: dict[str, Counter[tuple[int, _Series, bool]]] = defaultdict(Counter)
        # For each camera, the times of its first and last events of any type.
        self._periods: dict[str, tuple[float, float]] = {}

    def add(self, events: Iterable[EventMessage]) -> None:
        """Counts events, which may be of any cameras and types, and in any order."""
        for event in events:
            first, last = self._periods.get(event.camera, (math.inf, -math.inf))
            self._periods[event.camera] = min(first, event.time), max(last, event.time)
            if event.type in _SHAPE_KIND_OF_EVENT and self._since <= event.time < self._until:
                inward = event.direction == "in" or event.type == "zone_entered"
                series = _SHAPE_KIND_OF_EVENT[event.type], event.name or "", event.label or ""
                self._counts[event.camera][self._intervals.start_of(event.time), series, inward] += 1

    def drop_first_interval(self, camera: str) -> datetime:
        """Leaves a camera's first interval out of the rows, and returns that interval's start.

        Use it where the camera's earlier events are gone, so that the interval's counts would be too low.
        """
        first, last = self._periods[camera]
        dropped = self._intervals.start_of(first)
        later_starts = (start for start in self._intervals.starts(first, max(first, last)) if start > dropped)
        self._periods[camera] = next(later_starts, math.inf), last
        return self._intervals.local(dropped)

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
