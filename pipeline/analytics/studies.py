"""The parts of a traffic study: routes from line to line, speeds at lines, and waiting times in zones."""

import functools
import math
import statistics
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tracklane.pipeline.domain.ground import KM_H_PER_M_S
from tracklane.pipeline.domain.journal import UNKNOWN_REVISION, ShapeId
from tracklane.pipeline.domain.messages import EventMessage

_LATER_SPEED_SECONDS = 3.0
"""A crossing that came before its track had a speed takes the first one within this time."""

# Each decoded event has its own copies of the same few names, which would take most of the memory.
_shape = functools.cache(ShapeId)


class Sample(NamedTuple):
    """One thing that a study counts: a movement, a crossing or a visit."""

    time: float
    track: int | None
    shapes: tuple[ShapeId, ...]
    """The lines or zone whose names follow the camera's in its row."""
    cells: tuple[str, ...] | None
    """The rest of its row's text. None for a sample that has no row."""
    value: float | None = None


class Study(ABC):
    """Turns the events of one run into samples. Its static methods say what samples mean."""

    TYPES: ClassVar[tuple[str, ...]]
    """The types of event that it needs."""
    TEXT_HEADINGS: ClassVar[tuple[str, ...]]
    NUMBER_HEADINGS: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def add(self, event: EventMessage, revision: int = UNKNOWN_REVISION) -> None:
        """Takes the next event of one of its `TYPES`, and the revision of the shape that it names."""

    @abstractmethod
    def samples(self) -> Iterable[Sample]: ...

    @staticmethod
    def chosen(samples: list[Sample]) -> list[Sample]:
        """Returns those of a camera's samples that are to be reported."""
        return samples

    @staticmethod
    def statistics(values: list[float]) -> tuple[float | None, ...]:
        """Returns a row's cells for the `NUMBER_HEADINGS`, from its samples' values in rising order."""
        return ()

    @staticmethod
    @abstractmethod
    def notes(samples: Sequence[Sample]) -> list[str]:
        """Returns sentences about the samples that have no row, or about why there are none."""


@dataclass(slots=True)
class _Journey:
    """What is known of one track: its first and last crossings, and its newest label."""

    crossings: int = 0
    first_time: float = math.inf
    first_line: ShapeId | None = None
    last_time: float = -math.inf
    last_line: ShapeId | None = None
    label_time: float = -math.inf
    label: str = ""


class Routes(Study):
    """Movements: each track goes from the first line that it crosses to the last, under its final label."""

    TYPES = "line_crossed", "track_ended"
    TEXT_HEADINGS = "from", "to", "label"

    def __init__(self) -> None:
        self._journeys = defaultdict[int | None, _Journey](_Journey)

    def add(self, event: EventMessage, revision: int = UNKNOWN_REVISION) -> None:
        journey = self._journeys[event.id]
        if event.time >= journey.label_time:
            journey.label_time, journey.label = event.time, sys.intern(event.label or "")
        if event.type == "line_crossed":
            line = _shape("line", event.name or "", revision)
            journey.crossings += 1
            if event.time < journey.first_time:
                journey.first_time, journey.first_line = event.time, line
            if event.time >= journey.last_time:
                journey.last_time, journey.last_line = event.time, line

    def samples(self) -> Iterable[Sample]:
        for track, each in self._journeys.items():
            if each.first_line and each.last_line:
                cells = _cells(each.label) if each.crossings > 1 else None
                yield Sample(each.first_time, track, (each.first_line, each.last_line), cells)

    @staticmethod
    def notes(samples: Sequence[Sample]) -> list[str]:
        if not samples:
            return ["Nothing crossed a line. A route needs a line where it begins, and one where it ends."]
        if incomplete := sum(each.cells is None for each in samples):
            return [f"Left out for crossing only once: {incomplete:,} of {len(samples):,} objects."]
        return []


class Speeds(Study):
    """The speeds at which objects crossed each line, by class and direction.

    For a camera where nothing crossed a line, it gives the speeds at which tracks were last seen.
    """

    TYPES = "line_crossed", "zone_entered", "zone_left", "dwell_exceeded", "track_ended"
    TEXT_HEADINGS = "name", "label", "direction"
    NUMBER_HEADINGS = "measured", "median_m_s", "p85_m_s", "median_km_h", "p85_km_h"

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._unmeasured = defaultdict[int | None, list[int]](list)
        """The indices of each track's crossings that have no speed yet."""

    def add(self, event: EventMessage, revision: int = UNKNOWN_REVISION) -> None:
        if event.type == "line_crossed":
            if event.speed is None:
                self._unmeasured[event.id].append(len(self._samples))
            line = _shape("line", event.name or "", revision)
            self._samples.append(
                Sample(event.time, event.id, (line,), _cells(event.label, event.direction), event.speed)
            )
        if event.speed is not None:
            for index in self._unmeasured.pop(event.id, ()):
                if abs(event.time - self._samples[index].time) <= _LATER_SPEED_SECONDS:
                    self._samples[index] = self._samples[index]._replace(value=event.speed)
        if event.type == "track_ended":
            self._unmeasured.pop(event.id, None)
            if event.position is not None:
                self._samples.append(
                    Sample(event.time, event.id, (), _cells(None, event.label, None), event.speed)
                )

    def samples(self) -> Iterable[Sample]:
        return self._samples

    @staticmethod
    def chosen(samples: list[Sample]) -> list[Sample]:
        return [each for each in samples if each.shapes] or samples

    @staticmethod
    def statistics(values: list[float]) -> tuple[float | None, ...]:
        if not values:
            return 0, None, None, None, None
        median, p85 = statistics.median(values), _85th_percentile(values)
        return len(values), median, p85, median * KM_H_PER_M_S, p85 * KM_H_PER_M_S

    @staticmethod
    def notes(samples: Sequence[Sample]) -> list[str]:
        if any(each.value is not None for each in samples):
            return []
        return ["No speed was measured. Only a camera that has a `ground` measures speeds."]


class Dwell(Study):
    """How long the visits to each zone lasted, by class. A visit belongs to the time when it ended."""

    TYPES = ("zone_left",)
    TEXT_HEADINGS = "name", "label"
    NUMBER_HEADINGS = "mean_s", "median_s", "p85_s", "max_s"

    def __init__(self) -> None:
        self._visits: list[Sample] = []

    def add(self, event: EventMessage, revision: int = UNKNOWN_REVISION) -> None:
        if event.seconds is not None:
            zone = _shape("zone", event.name or "", revision)
            self._visits.append(Sample(event.time, event.id, (zone,), _cells(event.label), event.seconds))

    def samples(self) -> Iterable[Sample]:
        return self._visits

    @staticmethod
    def statistics(values: list[float]) -> tuple[float | None, ...]:
        return statistics.fmean(values), statistics.median(values), _85th_percentile(values), values[-1]

    @staticmethod
    def notes(samples: Sequence[Sample]) -> list[str]:
        return [] if samples else ["Nothing left a zone."]


STUDIES: dict[str, type[Study]] = {"routes": Routes, "speeds": Speeds, "dwell": Dwell}


@functools.cache
def _cells(*texts: str | None) -> tuple[str, ...]:
    return tuple(text or "" for text in texts)


def _85th_percentile(values: list[float]) -> float:
    """Interpolates between the two nearest values, as a spreadsheet's PERCENTILE does."""
    return statistics.quantiles(values, n=100, method="inclusive")[84] if len(values) > 1 else values[0]
