"""The reports of a traffic study: routes from line to line, speeds at lines, and waiting times in zones."""

import math
import statistics
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.report import Cell, Report
from tracklane.pipeline.domain.ground import KM_H_PER_M_S
from tracklane.pipeline.domain.messages import EventMessage

_LATER_SPEED_SECONDS = 3.0
"""A crossing that came before its track had a speed takes the first one within this time."""

_TrackKey = tuple[str, str, int | None]
"""A track's camera, run and ID."""


class _Sample(NamedTuple):
    """One thing that a study counts: a movement, a crossing or a visit."""

    camera: str
    time: float
    series: tuple[str, ...]
    """The text cells of its row, after the camera."""
    value: float | None = None


class Study(Report):
    """A report that groups samples by camera, interval and series. An empty group has no row.

    With `whole`, each camera's whole period is one interval.
    """

    def __init__(self, intervals: Intervals, since: float, until: float, whole: bool) -> None:
        super().__init__(intervals, since, until)
        self._whole = whole

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        groups = defaultdict[tuple[str, int, tuple[str, ...]], list[float | None]](list)
        for camera, time, series, value in self._samples():
            if self._covers(camera, time):
                start = int(self._first_time(camera)) if self._whole else self._start_of(time)
                groups[camera, start, series].append(value)
        for camera, start, series in sorted(groups):
            values = groups[camera, start, series]
            measured = sorted(value for value in values if value is not None)
            yield self._intervals.local(start), camera, *series, len(values), *self._statistics(measured)

    def _first_time(self, camera: str) -> float:
        return max(self._periods[camera][0], self._since)

    def _covers(self, camera: str, time: float) -> bool:
        return self._first_time(camera) <= time < self._until

    @abstractmethod
    def _samples(self) -> Iterator[_Sample]: ...

    def _statistics(self, values: list[float]) -> tuple[Cell, ...]:
        """Returns a row's cells after its count, from its samples' values in rising order."""
        return ()


@dataclass(slots=True)
class _Journey:
    """What is known of one track: its first and last crossings, and its newest label."""

    crossings: int = 0
    first_time: float = math.inf
    first_line: str = ""
    last_time: float = -math.inf
    last_line: str = ""
    label_time: float = -math.inf
    label: str = ""


class Routes(Study):
    """Movements: each track goes from the first line that it crosses to the last, under its final label."""

    TEXT_HEADINGS = "start", "camera", "from", "to", "label"
    NUMBER_HEADINGS = ("count",)

    def __init__(self, intervals: Intervals, since: float, until: float, whole: bool) -> None:
        super().__init__(intervals, since, until, whole)
        self._journeys = defaultdict[_TrackKey, _Journey](_Journey)

    def notes(self) -> list[str]:
        crossings = [
            journey.crossings
            for (camera, _, _), journey in self._journeys.items()
            if self._covers(camera, journey.first_time)
        ]
        if not crossings:
            return ["Nothing crossed a line. A route needs a line where it begins, and one where it ends."]
        if incomplete := crossings.count(1):
            return [f"Left out for crossing only once: {incomplete:,} of {len(crossings):,} objects."]
        return []

    def _add(self, event: EventMessage) -> None:
        if event.type not in ("line_crossed", "track_ended"):
            return
        journey = self._journeys[_track_key(event)]
        if event.time >= journey.label_time:
            journey.label_time, journey.label = event.time, sys.intern(event.label or "")
        if event.type == "line_crossed":
            journey.crossings += 1
            if event.time < journey.first_time:
                journey.first_time, journey.first_line = event.time, sys.intern(event.name or "")
            if event.time >= journey.last_time:
                journey.last_time, journey.last_line = event.time, sys.intern(event.name or "")

    def _samples(self) -> Iterator[_Sample]:
        for (camera, _, _), journey in self._journeys.items():
            if journey.crossings > 1:
                series = journey.first_line, journey.last_line, journey.label
                yield _Sample(camera, journey.first_time, series)


class Speeds(Study):
    """The speeds at which objects crossed each line, by class and direction.

    For a camera where nothing crossed a line, it gives the speeds at which tracks were last seen.
    """

    TEXT_HEADINGS = "start", "camera", "name", "label", "direction"
    NUMBER_HEADINGS = "count", "measured", "median_m_s", "p85_m_s", "median_km_h", "p85_km_h"

    def __init__(self, intervals: Intervals, since: float, until: float, whole: bool) -> None:
        super().__init__(intervals, since, until, whole)
        self._crossings: list[_Sample] = []
        self._unmeasured = defaultdict[_TrackKey, list[int]](list)
        """The indices of each track's crossings that have no speed yet."""
        self._track_ends: list[_Sample] = []

    def notes(self) -> list[str]:
        if any(each.value is not None and self._covers(each.camera, each.time) for each in self._samples()):
            return []
        return ["No speed was measured. Only a camera that has a `ground` measures speeds."]

    def _add(self, event: EventMessage) -> None:
        if event.type == "line_crossed":
            if event.speed is None:
                self._unmeasured[_track_key(event)].append(len(self._crossings))
            self._crossings.append(_sample(event, event.speed, event.name, event.label, event.direction))
        if event.speed is not None:
            for index in self._unmeasured.pop(_track_key(event), ()):
                if abs(event.time - self._crossings[index].time) <= _LATER_SPEED_SECONDS:
                    self._crossings[index] = self._crossings[index]._replace(value=event.speed)
        if event.type == "track_ended":
            self._unmeasured.pop(_track_key(event), None)
            if event.position is not None:
                self._track_ends.append(_sample(event, event.speed, None, event.label, None))

    def _samples(self) -> Iterator[_Sample]:
        yield from self._crossings
        with_lines = {each.camera for each in self._crossings}
        yield from (each for each in self._track_ends if each.camera not in with_lines)

    def _statistics(self, values: list[float]) -> tuple[Cell, ...]:
        if not values:
            return 0, None, None, None, None
        median, p85 = statistics.median(values), _85th_percentile(values)
        return len(values), median, p85, median * KM_H_PER_M_S, p85 * KM_H_PER_M_S


class Dwell(Study):
    """How long the visits to each zone lasted, by class. A visit belongs to the time when it ended."""

    TEXT_HEADINGS = "start", "camera", "name", "label"
    NUMBER_HEADINGS = "count", "mean_s", "median_s", "p85_s", "max_s"

    def __init__(self, intervals: Intervals, since: float, until: float, whole: bool) -> None:
        super().__init__(intervals, since, until, whole)
        self._visits: list[_Sample] = []

    def notes(self) -> list[str]:
        if any(self._covers(each.camera, each.time) for each in self._visits):
            return []
        return ["Nothing left a zone."]

    def _add(self, event: EventMessage) -> None:
        if event.type == "zone_left" and event.seconds is not None:
            self._visits.append(_sample(event, event.seconds, event.name, event.label))

    def _samples(self) -> Iterator[_Sample]:
        return iter(self._visits)

    def _statistics(self, values: list[float]) -> tuple[Cell, ...]:
        return statistics.fmean(values), statistics.median(values), _85th_percentile(values), values[-1]


def _track_key(event: EventMessage) -> _TrackKey:
    # Each decoded event has its own copies of the same few names, which would take most of the memory.
    return sys.intern(event.camera), sys.intern(event.run), event.id


def _sample(event: EventMessage, value: float | None, *series: str | None) -> _Sample:
    return _Sample(
        sys.intern(event.camera), event.time, tuple(sys.intern(cell or "") for cell in series), value
    )


def _85th_percentile(values: list[float]) -> float:
    """Interpolates between the two nearest values, as a spreadsheet's PERCENTILE does."""
    return statistics.quantiles(values, n=100, method="inclusive")[84] if len(values) > 1 else values[0]
