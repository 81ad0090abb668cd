"""Reads a history's counts for a report, each from the coarsest table that can give it exactly.

An hour's sums serve unless the edge of an interval, or of the wanted times, falls within the hour. Its
quarter hours are then read instead, and by the same rule their events.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Executable, Text, case, cast, func, select

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.runs import Sums
from tracklane.pipeline.analytics.spans import Spans, Times
from tracklane.pipeline.domain.journal import ShapeId
from tracklane.pipeline.outputs.history.rows import COUNTED_TYPES
from tracklane.pipeline.outputs.history.schema import COUNT_SECONDS, counts, events

QUARTER_MS, _HOUR_MS = (1000 * seconds for seconds in COUNT_SECONDS)
_QUARTERS_PER_QUERY = 10_000
_EVENT_MS_PER_QUERY = 7 * 24 * _HOUR_MS
_LABEL_SEPARATOR = "\x1f"
INWARD = case(((events.c.direction == "in") | (events.c.type == "zone_entered"), 1), else_=0)
"""1 for an event that counts inwards, and otherwise 0."""


class SumReader:
    """Reads the counts of some runs at some times. `shapes` has each shape's camera and ID by its row."""

    def __init__(
        self,
        fetch_one: Callable[[Executable], Sequence[Any]],
        shapes: Mapping[int, tuple[str, ShapeId]],
        runs: Sequence[int],
        times: Spans,
        intervals: Intervals,
    ) -> None:
        self._fetch_one, self._shapes, self._runs = fetch_one, shapes, runs
        self._times, self._intervals = times, intervals
        self.sums: list[Sums] = []
        in_range = counts.c.start_ms.between(times.start - _HOUR_MS + 1, times.end - 1)
        hours = self._keep_whole(self._counts(_HOUR_MS, in_range), _HOUR_MS)
        quarters = (hours[:, None] + np.arange(0, _HOUR_MS, QUARTER_MS)).ravel().tolist()
        split = []
        for first in range(0, len(quarters), _QUARTERS_PER_QUERY):
            chosen = counts.c.start_ms.in_(quarters[first : first + _QUARTERS_PER_QUERY])
            split += self._keep_whole(self._counts(QUARTER_MS, chosen), QUARTER_MS).tolist()
        self.from_events = Spans((start, start + QUARTER_MS) for start in split) & times
        """The times whose counts had to come from their events."""
        for start, end in batches(self.from_events):
            rows = self._events(start, end)
            self._keep(rows, self.from_events.contains(rows.times))

    def _counts(self, length_ms: int, chosen: ColumnElement[bool]) -> "_Rows":
        where = (counts.c.seconds == length_ms // 1000) & counts.c.run.in_(self._runs) & chosen
        numbers = counts.c.start_ms, counts.c.shape, counts.c.inward, counts.c.outward
        return self._read(where, counts.c.label, numbers)

    def _events(self, start: int, end: int) -> "_Rows":
        where = (
            events.c.run.in_(self._runs)
            & events.c.time_ms.between(start, end - 1)
            & events.c.type.in_(COUNTED_TYPES)
        )
        numbers = events.c.time_ms, events.c.shape, INWARD, 1 - INWARD
        return self._read(where, func.coalesce(events.c.label, ""), numbers)

    def _read(
        self, where: ColumnElement[bool], label: ColumnElement[str], numbers: Sequence[ColumnElement[Any]]
    ) -> "_Rows":
        """Fetches each column as one text, which is four times as fast as fetching rows or grouping them."""
        joined = [func.aggregate_strings(cast(each, Text), ",") for each in numbers]
        query = select(func.aggregate_strings(label, _LABEL_SEPARATOR), *joined).where(where)
        label_text, *texts = self._fetch_one(query)
        times, shapes, inward, outward = (np.fromstring(each or "", np.int64, sep=",") for each in texts)
        labels = (label_text or "").split(_LABEL_SEPARATOR)
        codes = {label: code for code, label in enumerate(set(labels))}
        coded = np.fromiter(map(codes.__getitem__, labels), np.int64, len(times))
        return _Rows(times, shapes * len(codes) + coded, inward, outward, list(codes))

    def _keep_whole(self, rows: "_Rows", length_ms: int) -> Times:
        """Keeps the sums that are wanted whole. Returns the starts of those that must be split."""
        starts, index = np.unique(rows.times, return_inverse=True)
        wanted = self._times.overlap(starts, starts + length_ms)
        lasts = (starts + length_ms - 1) // 1000
        is_within = 1000 * np.array(list(map(self._intervals.start_of, lasts.tolist()))) <= starts
        is_whole = is_within & (wanted == length_ms)
        self._keep(rows, is_whole[index])
        return np.asarray(starts[~is_whole & (wanted > 0)])

    def _keep(self, rows: "_Rows", is_kept: Any) -> None:
        kept = np.flatnonzero(is_kept)
        kept = kept[np.argsort(rows.series[kept], kind="stable")]
        for same in np.split(kept, np.flatnonzero(np.diff(rows.series[kept])) + 1) if len(kept) else ():
            shape, label = divmod(int(rows.series[same[0]]), len(rows.labels))
            columns = rows.times[same], rows.inward[same], rows.outward[same]
            self.sums.append(Sums(*self._shapes[shape], rows.labels[label], *columns))


class _Rows(NamedTuple):
    """The columns of some counts."""

    times: Times
    series: Times
    """The shape's row, times the number of `labels`, plus the label's index."""
    inward: Times
    outward: Times
    labels: list[str]


def batches(times: Spans) -> Iterator[tuple[int, int]]:
    """Yields spans that cover these times in few queries, of which none is too large to hold."""
    for start, end in Spans(times, max_gap=6 * _HOUR_MS):
        for first in range(start, end, _EVENT_MS_PER_QUERY):
            yield first, min(first + _EVENT_MS_PER_QUERY, end)
