"""Lays out when cameras were watched and how much they counted, on one axis of time."""

from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.record import CameraRecord
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.analytics.tally import Tally

MAX_INTERVALS = 2000
_LAG_MS = 15_000
"""How far the history may be behind a camera that is being watched."""


class CameraTimeline(Struct):
    """One camera's row. Times are Unix seconds."""

    camera: str
    counts: list[int]
    """The crossings, entries and exits in each interval."""
    watched: list[tuple[float, float]]
    outages: list[tuple[float, float]]
    """When a live camera should have been watched, and was not."""


class Timeline(Struct):
    """The rows of some cameras."""

    edges: list[int]
    """The start of each interval, and the end of the last."""
    local_edges: list[str]
    cameras: list[CameraTimeline]


def make_timeline(
    records: Sequence[CameraRecord], running: Collection[str], times: Spans, intervals: Intervals, now_ms: int
) -> Timeline:
    """`running` are the live cameras that have not been removed, whose last outage may still be going on."""
    if times.length > 1000 * MAX_INTERVALS * intervals.seconds:
        raise UserError(f"A timeline has at most {MAX_INTERVALS:,} intervals. Give `since` and `until`.")
    edges = list(intervals.starts(times.start / 1000, (times.end - 1) / 1000))
    edges.append(intervals.end_of(edges[-1]))
    counted = {each.camera: each for each in Tally(records, times, intervals).cameras}
    rows = []
    for record in records:
        counts = np.zeros(len(edges) - 1, np.int64)
        if found := counted.get(record.camera):
            both = np.maximum(found.inward + found.outward, 0).sum(axis=1)
            counts[np.searchsorted(edges, found.starts // 1000)] = both
        live = Spans.union(run.watched for run in record.runs if run.live)
        is_down = record.camera in running and live.end < now_ms - _LAG_MS
        expected = Spans.between(live.start, now_ms if is_down else min(live.end, now_ms))
        watched, outages = record.watched & times, (expected - record.watched) & times
        if watched or outages or record.camera in running:
            rows.append(CameraTimeline(record.camera, counts.tolist(), _seconds(watched), _seconds(outages)))
    return Timeline(edges, [intervals.local(edge).isoformat() for edge in edges], rows)


def _seconds(spans: Spans) -> list[tuple[float, float]]:
    return [(start / 1000, end / 1000) for start, end in spans]
