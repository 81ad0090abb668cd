"""The plain report, which gives crossings, entries, exits and coverage for each interval."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.report import NO_VIDEO, Cell, notes_on_values, period
from tracklane.pipeline.analytics.runs import Run, Source, Sums
from tracklane.pipeline.analytics.spans import Spans, Times
from tracklane.pipeline.analytics.values import NOT_KEPT, heading_of
from tracklane.pipeline.domain.journal import ShapeId

MAX_ROWS = 10_000_000
EMPTY = -1
"""The count of an interval for which nothing is known."""
FULL_COVERAGE = 10_000
MAX_GAP_MS, _MAX_GAP_INTERVALS = 31 * 86_400_000, 1500
"""A longer time without video has no rows. It is usually the work of a wrong clock."""
_MAX_GAP_NOTES = 3
_CAMERAS_PER_READ = 4
"""PostgreSQL keeps several cameras' counts in each page, and would read it again for each."""
_THREADS = 2
"""While a database answers one read, the answer to another is decoded."""


class Series(NamedTuple):
    """What one row counts within its camera and interval."""

    kind: str
    name: str
    label: str
    value: str = ""
    """See `Sums.value`."""


class CameraCounts(NamedTuple):
    """One camera's counts. The 2-D arrays have a row for each interval and a column for each series."""

    camera: str
    starts: Times
    """In Unix milliseconds, like `ends`."""
    ends: Times
    series: list[Series]
    inward: Times
    outward: Times
    coverage: Times
    """From 0 to `FULL_COVERAGE`."""
    has_row: NDArray[np.bool_]
    """False where a shape's former form was not in use."""
    watched_shares: dict[tuple[str, str], float]
    """How much of the camera's whole period each shape was watched for, by its kind and name."""


class Tally:
    """The crossings of each line, and the entries and exits of each zone, by class. It is a `Report`."""

    text_headings: tuple[str, ...] = "start", "camera", "kind", "name", "label"
    number_headings: tuple[str, ...] = "in", "out", "coverage"

    def __init__(
        self, records: Sequence[CameraRecord], times: Spans, intervals: Intervals, by: str | None = None
    ) -> None:
        """With `by`, each value of that attribute has its own rows."""
        if by is not None:
            self.text_headings += (heading_of(by, self.text_headings + self.number_headings),)
        self.intervals, self.by = intervals, by
        self.cameras: list[CameraCounts] = []
        self.notes: list[str] = []
        self._times = times
        self._max_gap = min(MAX_GAP_MS, _MAX_GAP_INTERVALS * 1000 * intervals.seconds)
        self._is_trimmed = False
        batches = (records[at : at + _CAMERAS_PER_READ] for at in range(0, len(records), _CAMERAS_PER_READ))
        with ThreadPoolExecutor(_THREADS) as pool:
            try:
                for found in itertools.chain.from_iterable(pool.map(self._sums, batches)):
                    self._add(*found)
            finally:
                pool.shutdown(cancel_futures=True)
        has_video = any(record.watched & times for record in records)
        if not self.cameras and not self._is_trimmed:
            self.notes.append("Nothing crossed a line or entered a zone." if has_video else NO_VIDEO)

    def __len__(self) -> int:
        return sum(int(each.has_row.sum()) for each in self.cameras)

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        for each in self.cameras:
            for at in zip(*np.nonzero(each.has_row), strict=True):
                counts = (
                    None if side[at] == EMPTY else int(side[at]) for side in (each.inward, each.outward)
                )
                start = self.intervals.local(each.starts[at[0]] / 1000)
                yield (
                    start,
                    each.camera,
                    *self.cells(each.series[at[1]]),
                    *counts,
                    each.coverage[at] / FULL_COVERAGE,
                )

    def cells(self, series: Series) -> tuple[str, ...]:
        """Returns the text that follows the camera in a series' rows."""
        return series[:-1] if self.by is None else series

    def _add(self, record: CameraRecord, sums: list[Sums], trimmed: Spans) -> None:
        if trimmed:
            self._is_trimmed = True
            self.notes.append(
                f"{record.camera}: what was counted {period(trimmed, self.intervals)} is no longer all kept"
                + self._advice(record)
            )
        shapes = {each.shape for each in sums}
        shapes |= {shape for shape, watched in record.watched_with.items() if watched & self._times}
        shapes = shapes or set(record.current_shapes)
        series = {_series_of(record, each) for each in sums}
        counted = {each[:2] for each in series}
        series |= {
            Series(*each, "") for each in {(each.kind, record.names[each]) for each in shapes} - counted
        }
        if series and (stretches := self._stretches(record, sums)):
            if len(self) + stretches.length / 1000 / self.intervals.seconds * len(series) > MAX_ROWS:
                raise UserError(
                    f"That is over {MAX_ROWS:,} rows. Use a longer --every, or --since and --until."
                )
            self.cameras.append(self._counts(record, stretches, sorted(series), sums, trimmed))
            self.notes += record.notes(shapes, self.intervals)
            self.notes += self._gap_notes(record, stretches)
            self.notes += self._notes_on_values(record, series)

    def _sums(self, records: Sequence[CameraRecord]) -> list[tuple[CameraRecord, list[Sums], Spans]]:
        """Returns each camera with its counts, and the times for which they have been trimmed."""
        alike = defaultdict[tuple[Source, Spans], list[Run]](list)
        for record in records:
            for run in record.runs:
                alike[run.source, run.share].append(run)
        sums, trimmed = defaultdict[str, list[Sums]](list), defaultdict[str, list[Spans]](list)
        for (source, share), runs in alike.items():
            if times := share & self._times:
                found, from_events = source.sums(runs, times, self.intervals, self.by)
                for each in found:
                    sums[each.camera].append(each)
                for run in runs:
                    if run.trimmed_events or run.trimmed_counts:
                        trimmed[run.camera].append(
                            (run.trimmed_events & from_events | run.trimmed_counts) & times
                        )
        return [(each, sums[each.camera], Spans.union(trimmed[each.camera])) for each in records]

    def _without_values(self, record: CameraRecord) -> Spans:
        """Returns the times whose counts have outlived the events that had their attribute."""
        runs = (run for run in record.runs if self.by in run.attributes)
        return (
            Spans.union((run.trimmed_events - run.trimmed_counts) & run.share for run in runs) & self._times
        )

    def _notes_on_values(self, record: CameraRecord, series: Iterable[Series]) -> Iterator[str]:
        if self.by is None:
            return
        yield from notes_on_values(record, self._times, self.intervals, self.by)
        if any(each.value == NOT_KEPT for each in series):
            yield (
                f"{record.camera}: the events {period(self._without_values(record), self.intervals)} are no "
                f"longer kept, so what was counted then has {NOT_KEPT} as its {self.by!r}."
            )

    def _advice(self, record: CameraRecord) -> str:
        if any(run.trimmed_counts & self._times for run in record.runs):
            return ", so those intervals are empty or left out."
        return ", so those intervals are empty. Counts by the whole quarter hour are kept for longer."

    def _stretches(self, record: CameraRecord, sums: Sequence[Sums]) -> Spans:
        """Returns the times that have rows: the camera's period, and any counts outside it."""
        watched = record.period(self._times, self._max_gap)
        spans = list(watched)
        for each in sums:
            spans += ((time, time + 1) for time in each.times[~watched.contains(each.times)].tolist())
        return Spans(spans, self._max_gap) & self._times

    def _gap_notes(self, record: CameraRecord, stretches: Spans) -> Iterator[str]:
        gaps = list(Spans.between(stretches.start, stretches.end) - stretches)
        if len(gaps) > _MAX_GAP_NOTES:
            yield f"{record.camera}: {len(gaps)} long gaps without video have no rows."
            return
        for gap in gaps:
            yield f"{record.camera}: there is no video {period(Spans([gap]), self.intervals)}, and no rows."

    def _counts(
        self, record: CameraRecord, stretches: Spans, series: list[Series], sums: list[Sums], trimmed: Spans
    ) -> CameraCounts:
        starts, ends = self._edges(stretches)
        inward, outward, coverage = np.zeros((3, len(starts), len(series)), np.int64)
        column_of = {each: column for column, each in enumerate(series)}
        for each in sums:
            column = column_of[_series_of(record, each)]
            rows = np.searchsorted(starts, each.times, side="right") - 1
            for totals, counts in (inward, each.inward), (outward, each.outward):
                totals[:, column] += np.bincount(rows, counts, len(starts)).astype(np.int64)

        forms = defaultdict[tuple[str, str], list[ShapeId]](list)
        for shape, name in record.names.items():
            forms[shape.kind, name].append(shape)
        # `stretches` would not do, since a sum is dated at the start of its hour, maybe before any video.
        shares, period_ms = {}, max(1, (record.period(self._times, self._max_gap) & self._times).length)
        is_known, has_row = np.ones((2, len(starts), len(series)), bool)
        for (kind, name), group in itertools.groupby(series, key=lambda each: each[:2]):
            columns = [column_of[each] for each in group]
            watched = Spans.union(record.watched_with[shape] for shape in forms[kind, name]) & self._times
            shares[kind, name] = watched.length / period_ms
            share = watched.overlap(starts, ends) / (ends - starts)
            coverage[:, columns] = np.maximum(np.rint(FULL_COVERAGE * share), share > 0)[:, None]
            was_in_use = (share > 0) | (inward[:, columns] + outward[:, columns]).any(axis=1)
            is_known[:, columns] = was_in_use[:, None]
            if name != forms[kind, name][0].name:
                has_row[:, columns] = was_in_use[:, None]
        is_known[trimmed.overlap(starts, ends) > 0] = False
        if any(is_outlived := [each.value == NOT_KEPT for each in series]):
            # A zero would claim that none had the value, when some may have.
            is_lost = self._without_values(record).overlap(starts, ends) > 0
            is_known[np.outer(is_lost, np.logical_not(is_outlived)) & (inward + outward == 0)] = False
            has_row[np.outer(~is_lost, is_outlived) & (inward + outward == 0)] = False
        inward[~is_known] = outward[~is_known] = EMPTY
        return CameraCounts(record.camera, starts, ends, series, inward, outward, coverage, has_row, shares)

    def _edges(self, stretches: Spans) -> tuple[Times, Times]:
        """Returns the start and end of each interval that reaches into these times."""
        starts, ends = [], []
        for start, end in stretches:
            within = list(self.intervals.starts(start / 1000, (end - 1) / 1000))
            starts += within
            ends += [*within[1:], self.intervals.end_of(within[-1])]
        return 1000 * np.array(starts), 1000 * np.array(ends)


def _series_of(record: CameraRecord, sums: Sums) -> Series:
    return Series(sums.shape.kind, record.names[sums.shape], sums.label, sums.value)
