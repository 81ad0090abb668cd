"""Lays out the bar charts of counts, which a report's template or the web view draws."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.spans import Times
from tracklane.pipeline.analytics.tally import EMPTY, FULL_COVERAGE, CameraCounts, Series, Tally

MAX_BARS = 2000
_DAY = 86_400


class Bar(NamedTuple):
    """One interval of a chart."""

    time: str
    inward: int | None
    outward: int | None
    coverage: float
    follows_gap: bool
    """Whether a long time without video is left out before it."""


class Chart(NamedTuple):
    """The counts of one line or zone."""

    kind: str
    name: str
    bars: list[Bar]
    peak: int
    totals: list[tuple[str, int, int]]
    """Each class, or class and value, with its counts in and out, the commonest first."""
    coverage: float
    is_trimmed: bool
    """Whether some counts are no longer kept, so that the totals are too low."""


def check_bars(tally: Tally) -> None:
    if any(len(each.starts) > MAX_BARS for each in tally.cameras):
        raise UserError(f"A chart has at most {MAX_BARS:,} intervals. Use longer ones, or a shorter period.")


def charts_of(counts: CameraCounts, intervals: Intervals) -> Iterator[Chart]:
    time_format = "%Y-%m-%d" if intervals.seconds >= _DAY else "%Y-%m-%d %H:%M"
    time_format += ":%S" if intervals.seconds % 60 else ""
    times = [intervals.local(start / 1000).strftime(time_format) for start in counts.starts]
    follows_gap = [False, *(counts.starts[1:] > counts.ends[:-1]).tolist()]
    for (kind, name), group in itertools.groupby(enumerate(counts.series), key=lambda each: each[1][:2]):
        columns, series = zip(*group, strict=True)
        inward, outward = (np.maximum(side[:, columns], 0) for side in (counts.inward, counts.outward))
        is_empty = (counts.inward[:, columns] == EMPTY).all(axis=1)
        coverage = counts.coverage[:, columns[0]] / FULL_COVERAGE
        sides = (_by_interval(side, is_empty.tolist()) for side in (inward, outward))
        totals = zip(map(_title, series), inward.sum(0).tolist(), outward.sum(0).tolist(), strict=True)
        yield Chart(
            kind=kind,
            name=name,
            bars=list(map(Bar, times, *sides, coverage.tolist(), follows_gap)),
            peak=max(1, int(inward.sum(1).max()), int(outward.sum(1).max())),
            totals=sorted(totals, key=lambda each: -each[1] - each[2]),
            coverage=counts.watched_shares[kind, name],
            is_trimmed=bool((is_empty & (coverage > 0)).any()),
        )


def _title(series: Series) -> str:
    return f"{series.label}: {series.value}" if series.value else series.label


def _by_interval(counts: Times, is_empty: list[bool]) -> list[int | None]:
    return [None if empty else total for total, empty in zip(counts.sum(1).tolist(), is_empty, strict=True)]
