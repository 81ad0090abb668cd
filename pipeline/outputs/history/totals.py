"""Sums one day's counts from the history and the journals, often enough for a live display."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection, bindparam, select

from tracklane.pipeline.analytics.intervals import Intervals
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.journal import ShapeId
from tracklane.pipeline.domain.status import LineTotals
from tracklane.pipeline.outputs.history.reading import read_shapes
from tracklane.pipeline.outputs.history.rows import COUNTED_TYPES, milliseconds, number_of
from tracklane.pipeline.outputs.history.schema import events, runs
from tracklane.pipeline.outputs.history.sums import SumReader
from tracklane.pipeline.outputs.history.unstored import UnstoredEvent

Totals = dict[tuple[str, ShapeId], dict[str, LineTotals]]
"""Crossings, or entries and exits, by camera and shape and then by label."""

_STORED_NUMBERS = select(events.c.number).where(
    events.c.run == bindparam("run"), events.c.time_ms.between(bindparam("first"), bindparam("last"))
)


def interval_totals(
    connection: Connection,
    cameras: Collection[str],
    unstored: Sequence[UnstoredEvent],
    intervals: Intervals,
    start: int,
) -> Totals:
    """Returns what a report will give for the interval that has this `start`, in Unix seconds."""
    times = Spans.between(1000 * start, 1000 * intervals.end_of(start))
    rows = connection.execute(select(*runs.c["id", "camera", "name"]))
    run_ids = {(camera, name): run for run, camera, name in rows if camera in cameras}
    reader = SumReader(
        lambda query: connection.execute(query).one(),
        read_shapes(connection),
        list(run_ids.values()),
        times,
        intervals,
    )
    totals: Totals = defaultdict(lambda: defaultdict(LineTotals))
    for sums in reader.sums:
        total = totals[sums.camera, sums.shape][sums.label]
        total.inward += int(sums.inward.sum())
        total.outward += int(sums.outward.sum())
    for _, event, shape, _ in _lacking(connection, run_ids, unstored, times):
        if shape:
            is_inward = event.direction == "in" or event.type == "zone_entered"
            total = totals[event.camera, shape][event.label or ""]
            total.inward += is_inward
            total.outward += not is_inward
    return totals


def _lacking(
    connection: Connection,
    run_ids: dict[tuple[str, str], int],
    unstored: Sequence[UnstoredEvent],
    times: Spans,
) -> Iterator[UnstoredEvent]:
    """Yields the counted events within `times` that the history really does not have."""
    by_run = defaultdict[int | None, list[UnstoredEvent]](list)
    for each in unstored:
        if each.event.type in COUNTED_TYPES and times.start <= milliseconds(each.event.time) < times.end:
            by_run[run_ids.get((each.event.camera, each.event.run))].append(each)
    for run, found in by_run.items():
        moments = [milliseconds(each.event.time) for each in found]
        bounds = {"run": run, "first": min(moments), "last": max(moments)}
        stored = set(connection.scalars(_STORED_NUMBERS, bounds))
        yield from (each for each in found if number_of(each.event) not in stored)
