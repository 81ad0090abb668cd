"""Events from files or Redis as the source of a report, for where there is no history."""

import itertools
import operator
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.runs import Points, Run, Sums, began_ms
from tracklane.pipeline.analytics.spans import EARLIEST, LATEST, Spans
from tracklane.pipeline.analytics.studies import Sample, Study
from tracklane.pipeline.analytics.values import TrackValues
from tracklane.pipeline.domain.cameras import STATE_FORMAT
from tracklane.pipeline.domain.journal import UNKNOWN_REVISION, JournalEntry, ShapeId
from tracklane.pipeline.domain.messages import EventMessage
from tracklane.pipeline.outputs.history.importing import WatchedTimes, describe_run
from tracklane.pipeline.outputs.history.rows import SHAPE_KINDS, milliseconds

FIRST_EVENTS = 200
"""How many of a run's events are enough to tell what footage it is of."""
_EVENTS_PER_STEP = 2000
_camera_and_run = operator.attrgetter("camera", "run")
_time_of = operator.attrgetter("time")
_COUNTED_TYPES = frozenset({"line_crossed", "zone_entered", "zone_left"})
_Counted = tuple[str, str | None, str | None, str | None]
"""An event's type, name, label and direction."""


class _RunEvents:
    """What a report needs from one run's events. It keeps the times of crossings, but not the events."""

    def __init__(self, studies: Collection[type[Study]], by: str | None) -> None:
        self.first_events: list[EventMessage] = []
        self.last_number = -1
        self.start, self.end = LATEST, EARLIEST
        self.watched: dict[int, int] = {}
        """The end of each span, by its start."""
        self.times = defaultdict[_Counted, "array[float]"](lambda: array("d"))
        """The times of the counted events."""
        # These three are filled only for a report that is grouped by an attribute.
        self.tracks = defaultdict[_Counted, list[int | None]](list)
        self.attributes: set[str] = set()
        self.values = TrackValues(by or "")
        self._is_grouped = by is not None
        self.studies = {study: study() for study in studies}
        self._inferred = WatchedTimes()

    def add(self, events: list[EventMessage]) -> None:
        self.first_events += events[: FIRST_EVENTS - len(self.first_events)]
        self.last_number = max(self.last_number, _number_of(events[-1]))
        self.start = min(self.start, milliseconds(min(map(_time_of, events))))
        self.end = max(self.end, milliseconds(max(map(_time_of, events))) + 1)
        for span in self._inferred.add(events):
            start, end = map(milliseconds, span)
            self.watched[start] = max(end, self.watched.get(start, end))
        times = self.times
        for event in events:
            if event.type in _COUNTED_TYPES:
                times[event.type, event.name, event.label, event.direction].append(event.time)
        for study in self.studies.values():
            for event in events:
                if event.type in study.TYPES:
                    study.add(event)
        for event in events if self._is_grouped else ():
            if event.type in _COUNTED_TYPES:
                self.tracks[event.type, event.name, event.label, event.direction].append(event.id)
            if event.attributes:
                self.attributes.update(event.attributes)
                self.values.add(event.id, event.attributes)

    def counted(self) -> Iterator[tuple[_Counted, str, Sequence[float]]]:
        """Yields the times of each kind of counted event, for each value if the report is grouped."""
        for key, times in self.times.items():
            if not self._is_grouped:
                yield key, "", times
                continue
            by_value = defaultdict[str, list[float]](list)
            for track, time in zip(self.tracks[key], times, strict=True):
                by_value[self.values[track]].append(time)
            yield from ((key, value, some) for value, some in by_value.items())


class EventSource:
    """The runs in some streams of events. It is an `analytics.runs.Source` once `finish` has been called."""

    is_history = False

    def __init__(self, studies: Collection[type[Study]], by: str | None = None) -> None:
        """It keeps only what the `studies` need, and the values of the attribute `by`."""
        self.runs: list[Run] = []
        self._read = defaultdict[tuple[str, str], _RunEvents](lambda: _RunEvents(studies, by))
        self._shapes = defaultdict[str, dict[ShapeId, Points | None]](dict)

    def add(self, events: Iterable[EventMessage]) -> None:
        """Takes a stream in its published order. It may begin with events that an earlier stream had."""
        known = {key: read.last_number for key, read in self._read.items() if read.last_number >= 0}
        for key, group in itertools.groupby(events, _camera_and_run):
            while chunk := list(itertools.islice(group, _EVENTS_PER_STEP)):
                if key in known and _number_of(chunk[0]) <= known[key]:
                    chunk = [event for event in chunk if _number_of(event) > known[key]]
                if chunk:
                    self._read[key].add(chunk)

    def finish(self) -> "EventSource":
        """Works out the runs, and returns `self`."""
        for (camera, _), read in self._read.items():
            self._shapes[camera] |= {_shape_of(kind, name): None for kind, name, _, _ in read.times}
        for (camera, name), read in self._read.items():
            about = describe(read.first_events)
            run = Run(
                source=self,
                camera=camera,
                name=name,
                live=about.live,
                dated=about.dated,
                origin_ms=milliseconds(read.first_events[0].time),
                footage=about.footage,
                attributes=read.attributes,
                layouts={frozenset(self._shapes[camera]): Spans(read.watched.items())},
                extent=Spans.between(read.start, read.end),
            )
            self.runs.append(run)
        return self

    def shapes(self, camera: str) -> Mapping[ShapeId, Points | None]:
        return self._shapes[camera]

    def sums(
        self, runs: Sequence[Run], times: Spans, intervals: Intervals, by: str | None
    ) -> tuple[list[Sums], Spans]:
        found = []
        for run in runs:
            for (kind, name, label, direction), value, seconds in self._read[run.camera, run.name].counted():
                every = np.rint(1000 * np.array(seconds)).astype(np.int64)
                if len(wanted := every[times.contains(every)]):
                    inward = np.full_like(wanted, direction == "in" or kind == "zone_entered")
                    shape = _shape_of(kind, name)
                    found.append(Sums(run.camera, shape, label or "", wanted, inward, 1 - inward, value))
        return found, times

    def values(self, run: Run, times: Spans, attribute: str) -> TrackValues:
        return self._read[run.camera, run.name].values

    def samples(self, run: Run, times: Spans, study: type[Study]) -> Iterable[Sample]:
        return self._read[run.camera, run.name].studies[study].samples()

    def paths(self, run: Run, times: Spans, limit: int) -> list[bytes]:
        return []


def describe(first_events: Sequence[EventMessage]) -> JournalEntry:
    """Returns what a run's first events show about it. Nothing can replace a run that has a made-up name."""
    if not began_ms(first_events[0].run):
        return JournalEntry(format=STATE_FORMAT, run=first_events[0].run, live=True, dated=False)
    return describe_run(first_events)


def _number_of(event: EventMessage) -> int:
    """Returns the number in an event's ID, or -1 if some other program made the ID up."""
    number = event.event_id.rpartition("-")[2]
    return int(number) if number.isdecimal() else -1


def _shape_of(event_type: str, name: str | None) -> ShapeId:
    return ShapeId(SHAPE_KINDS[event_type], name or "", UNKNOWN_REVISION)
