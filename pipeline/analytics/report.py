"""What all reports share, and the report of a traffic study."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Protocol

import numpy as np

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.analytics.studies import Sample, Study
from tracklane.pipeline.analytics.values import TrackValues, heading_of

Cell = datetime | str | int | float | None
NO_VIDEO = "No video was tracked in that time."


class Report(Protocol):
    """A table whose rows each have their interval's start, a camera, further text, and then numbers."""

    text_headings: tuple[str, ...]
    number_headings: tuple[str, ...]
    notes: list[str]
    """Sentences about what the rows leave out, or about why there are none."""

    def __len__(self) -> int: ...

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        """Yields the rows by camera and time."""


def period(times: Spans, intervals: Intervals) -> str:
    """Returns the words for the time from the start of some spans to their end."""
    return f"from {intervals.shown(times.start / 1000)} to {intervals.shown(times.end / 1000)}"


def notes_on_values(record: CameraRecord, times: Spans, intervals: Intervals, by: str) -> Iterator[str]:
    """Yields a note if some of a camera's events have outlived the tracks that had their final values."""
    runs = (run for run in record.runs if by in run.attributes)
    if gone := Spans.union((run.trimmed_tracks - run.trimmed_events) & run.share for run in runs) & times:
        yield (
            f"{record.camera}: the tracks {period(gone, intervals)} are no longer kept, so objects then have "
            f"the {by!r} that they had at their last event."
        )


class StudyReport:
    """A study's samples, grouped by camera, interval and series. An empty group has no row."""

    def __init__(
        self,
        study: type[Study],
        records: Iterable[tuple[CameraRecord, Spans]],
        intervals: Intervals,
        whole: bool,
        by: str | None = None,
    ) -> None:
        """Each record comes with the times to report. With `whole`, those are one interval.

        With `by`, each value of that attribute has its own rows.
        """
        self.text_headings: tuple[str, ...] = "start", "camera", *study.TEXT_HEADINGS
        self.number_headings = "count", *study.NUMBER_HEADINGS
        if by is not None:
            self.text_headings += (heading_of(by, self.text_headings + self.number_headings),)
        self.notes: list[str] = []
        self._study, self._intervals, self._whole, self._by = study, intervals, whole, by
        self._rows: list[tuple[Cell, ...]] = []
        self._is_trimmed = has_video = False
        samples = []
        for record, times in records:
            samples += self._add(record, times)
            has_video = has_video or bool(record.watched & times)
        if samples or (has_video and not self._is_trimmed):
            self.notes += study.notes(samples)
        elif not self._is_trimmed:
            self.notes.append(NO_VIDEO)

    def __len__(self) -> int:
        return len(self._rows)

    def rows(self) -> Iterator[tuple[Cell, ...]]:
        return iter(self._rows)

    def _add(self, record: CameraRecord, times: Spans) -> list[Sample]:
        """Adds a camera's rows and notes, and returns its samples."""
        times -= self._trimmed(record, times)
        samples: list[Sample] = []
        for run in record.runs:
            if counted := run.extent & run.share & times:
                found = list(run.source.samples(run, counted, self._study))
                if self._by is not None:
                    found = _with_values(found, run.source.values(run, counted, self._by))
                is_counted = counted.contains(np.rint([1000 * each.time for each in found]).astype(np.int64))
                samples += (each for each, counts in zip(found, is_counted.tolist(), strict=True) if counts)
        samples = self._study.chosen(samples)
        self._rows += self._grouped(record, samples, (record.watched & times).start / 1000)
        self.notes += record.notes({shape for each in samples for shape in each.shapes}, self._intervals)
        if self._by is not None:
            self.notes += notes_on_values(record, times, self._intervals, self._by)
        return samples

    def _trimmed(self, record: CameraRecord, times: Spans) -> Spans:
        """Returns the intervals that retention has left incomplete, and makes a note of them."""
        events = Spans.union(run.trimmed_events & run.share for run in record.runs) & times
        tracks = Spans.union(run.trimmed_tracks & run.share for run in record.runs) & times
        if "track_ended" not in self._study.TYPES:
            tracks = Spans()
        elif not any(shape.kind == "line" for shape in record.points):
            events |= tracks
        if tracks := tracks - events:
            self.notes.append(
                f"{record.camera}: the tracks {period(tracks, self._intervals)} are no longer kept, so "
                "objects then have the class and speed that they had at the lines."
            )
        if not self._whole:
            start_of, end_of = self._intervals.start_of, self._intervals.end_of
            events = Spans(
                (1000 * start_of(start / 1000), 1000 * end_of(start_of((end - 1) / 1000)))
                for start, end in events
            )
        if events:
            self._is_trimmed = True
            self.notes.append(
                f"{record.camera}: the events {period(events, self._intervals)} are no longer all kept, so "
                "that time is left out."
            )
        return events

    def _grouped(
        self, record: CameraRecord, samples: Sequence[Sample], first_watched: float
    ) -> Iterator[tuple[Cell, ...]]:
        first = int(min(first_watched, min((each.time for each in samples), default=0)))
        groups = defaultdict[tuple[int, tuple[str, ...]], list[float | None]](list)
        for time, _, shapes, cells, value in samples:
            if cells is not None:
                start = first if self._whole else self._intervals.start_of(time)
                groups[start, (*map(record.names.__getitem__, shapes), *cells)].append(value)
        for (start, series), values in sorted(groups.items()):
            measured = sorted(value for value in values if value is not None)
            numbers = len(values), *self._study.statistics(measured)
            yield self._intervals.local(start), record.camera, *series, *numbers


def _with_values(samples: Iterable[Sample], values: TrackValues) -> list[Sample]:
    return [each._replace(cells=each.cells and (*each.cells, values[each.track])) for each in samples]
