"""What a report knows of each run of a camera, and what it can ask of the place that stores the run.

Times are Unix milliseconds.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.spans import Spans, Times
from tracklane.pipeline.analytics.studies import Sample, Study
from tracklane.pipeline.analytics.values import TrackValues
from tracklane.pipeline.domain.journal import ShapeId

Points = Sequence[Sequence[float]]


class Sums(NamedTuple):
    """Counts of one class at one line or zone. Each belongs to the interval that holds its time."""

    camera: str
    shape: ShapeId
    label: str
    times: Times
    inward: Times
    outward: Times
    value: str = ""
    """That of the attribute by which the report is grouped, if it is."""


@dataclass(eq=False, kw_only=True)
class Run:
    """One unbroken sequence of a camera's frames, as far as one source has it."""

    source: "Source"
    camera: str
    name: str
    # These four are as in a `JournalEntry`.
    live: bool
    dated: bool
    origin_ms: int
    footage: str
    event_footage: str = ""
    """What `footage` would be if the run were known only from its events."""
    size: tuple[int, int] | None = None
    attributes: Collection[str] = ()
    """The names of those that its events have had. It may be empty unless the report is grouped by one."""
    layouts: dict[frozenset[ShapeId], Spans]
    """When it was watched with each set of shapes."""
    extent: Spans
    """The one span from the first thing that is stored to the last."""
    trimmed_tracks: Spans = field(default_factory=Spans)
    trimmed_events: Spans = field(default_factory=Spans)
    trimmed_counts: Spans = field(default_factory=Spans)
    share: Spans = field(default_factory=Spans.between)
    """The times that count, because no other run or source stands in for it then."""

    @cached_property
    def watched(self) -> Spans:
        return Spans.union(self.layouts.values())

    @property
    def began_ms(self) -> int:
        """When its processing began."""
        return began_ms(self.name)


class Source(Protocol):
    """A place that stores runs: a history, or events in files or Redis."""

    is_history: bool
    """Whether it knows exactly what was watched, and has itself replaced footage that was run again."""
    runs: list[Run]

    def shapes(self, camera: str) -> Mapping[ShapeId, Points | None]:
        """Returns each line and zone that a camera has had, oldest first, with its points if it has them."""

    def sums(
        self, runs: Sequence[Run], times: Spans, intervals: Intervals, by: str | None
    ) -> tuple[list[Sums], Spans]:
        """Returns the counts of some runs at these times, and the times for which it needed their events.

        With `by`, each value of that attribute has its own. Several threads may call it at once.
        """

    def values(self, run: Run, times: Spans, attribute: str) -> TrackValues:
        """Returns an attribute's value for each of a run's tracks that had an event at these times."""

    def samples(self, run: Run, times: Spans, study: type[Study]) -> Iterable[Sample]:
        """Returns a study's samples from a run: all that belong to these times, and perhaps others."""

    def paths(self, run: Run, times: Spans, limit: int) -> list[bytes]:
        """Returns the stored paths of the last tracks that ended at these times."""


def began_ms(run: str) -> int:
    """Returns the time in a run's name, or 0 for a name that some other program made up."""
    return int(run, 36) // 1000 if run.isascii() and run.isalnum() and len(run) <= 11 else 0
