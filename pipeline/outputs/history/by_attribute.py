"""Reads a run's counts for each value of an attribute. Only its events and tracks have those."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Select, Table, Text, cast, select, union_all

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.runs import Sums
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.analytics.values import TrackValues
from tracklane.pipeline.domain.journal import ShapeId
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.outputs.history.rows import COUNTED_TYPES
from tracklane.pipeline.outputs.history.schema import TRACK_MS, events, tracks
from tracklane.pipeline.outputs.history.sums import INWARD, QUARTER_MS, batches

ROWS_PER_FETCH = 10_000

_decode = msgspec.json.Decoder(dict[str, Attribute]).decode


def track_values(connection: Connection, run: int, start: int, end: int, attribute: str) -> TrackValues:
    """Returns the values of the tracks that had an event from `start` up to `end`, and perhaps of others."""

    def with_attributes(table: Table) -> Select[Any, Any, str]:
        c = table.c
        return select(c.number, c.track, cast(c.attributes, Text)).where(
            c.run == run, c.time_ms.between(start, end + TRACK_MS), c.attributes.is_not(None)
        )

    values = TrackValues(attribute)
    query = union_all(with_attributes(events), with_attributes(tracks)).order_by("number")
    for _, track, text in connection.execute(query.execution_options(yield_per=ROWS_PER_FETCH)):
        values.add(track, _decode(text))
    return values


def sums_by_value(
    connection: Connection,
    shapes: Mapping[int, tuple[str, ShapeId]],
    run: int,
    times: Spans,
    intervals: Intervals,
    attribute: str,
) -> Iterator[Sums]:
    """Sums a run's events at these times. `shapes` has each shape's camera and ID by its row."""
    step = math.gcd(1000 * intervals.seconds, QUARTER_MS)  # No interval begins within one of these.
    e = events.c
    for start, end in batches(times):
        values = track_values(connection, run, start, end, attribute)
        query = select(e.shape, e.label, e.track, e.time_ms, INWARD).where(
            e.run == run, e.time_ms.between(start, end - 1), e.type.in_(COUNTED_TYPES)
        )
        series = defaultdict[tuple[int, str, str], list[int]](list)
        for shape, label, track, time, inward in connection.execute(
            query.execution_options(yield_per=ROWS_PER_FETCH)
        ):
            series[shape, label or "", values[track]] += time, inward
        for (shape, label, value), numbers in series.items():
            pairs = np.array(numbers, np.int64).reshape(-1, 2)
            when, is_inward = pairs[times.contains(pairs[:, 0])].T
            if len(when):
                _, firsts, steps, totals = np.unique_all(when // step)
                entries = np.bincount(steps, is_inward).astype(np.int64)
                yield Sums(*shapes[shape], label, when[firsts], entries, totals - entries, value)
