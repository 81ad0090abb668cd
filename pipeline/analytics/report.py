"""Sums events into counts for each interval."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.domain.messages import EventMessage

MAX_ROWS = 2_000_000
_COUNTED = {"line_crossed": "line", "zone_entered": "zone", "zone_left": "zone"}


class Row(NamedTuple):
    start: datetime
    camera: str
    kind: str
    name: str
    label: str
    inward: int
    outward: int


class Tally:
    def __init__(self, intervals: Intervals, since: float = -math.inf, until: float = math.inf) -> None:
        self._intervals, self._since, self._until = intervals, since, until
        self._counts: dict[str, Counter[tuple[int, str, str, str, bool]]] = defaultdict(Counter)
        self._spans: dict[str, tuple[float, float]] = {}

    def add(self, events: Iterable[EventMessage]) -> None:
        for event in events:
            first, last = self._spans.get(event.camera, (math.inf, -math.inf))
            self._spans[event.camera] = min(first, event.time), max(last, event.time)
            if event.type in _COUNTED and self._since <= event.time < self._until:
                inward = event.direction == "in" or event.type == "zone_entered"
                subject = _COUNTED[event.type], event.name or "", event.label or ""
                self._counts[event.camera][self._intervals.start_of(event.time), *subject, inward] += 1

    def drop_first_interval(self, camera: str) -> datetime:
        """For a camera whose earlier events are gone, so that interval would be short. Returns its start."""
        first, last = self._spans[camera]
        start = self._intervals.start_of(first)
        following = self._intervals.starts(first, max(first, last))
        self._spans[camera] = next((each for each in following if each > start), math.inf), last
        return self._intervals.local(start)

    def rows(self) -> Iterator[Row]:
        """By camera and time. Between a camera's first event and its last, an empty interval is a row too."""
        spans = {
            camera: (
                max(self._spans[camera][0], self._since),
                min(self._spans[camera][1], self._until - 1e-3),
            )
            for camera in sorted(self._counts)
        }
        subjects = {camera: sorted({key[1:4] for key in self._counts[camera]}) for camera in spans}
        spans = {camera: span for camera, span in spans.items() if span[0] <= span[1]}
        seconds = sum((last - first) * len(subjects[camera]) for camera, (first, last) in spans.items())
        if seconds / self._intervals.seconds > MAX_ROWS:
            raise UserError(f"That is over {MAX_ROWS:,} rows. Use a longer --every, or --since and --until.")
        for camera, span in spans.items():
            counts = self._counts[camera]
            for start in self._intervals.starts(*span):
                for subject in subjects[camera]:
                    inward, outward = (counts[start, *subject, way] for way in (True, False))
                    yield Row(self._intervals.local(start), camera, *subject, inward, outward)
