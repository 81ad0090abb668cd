"""The changes to a run's rows that must keep several tables in step."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, exists

from tracklane.pipeline.outputs.history.appearances import erase_appearances
from tracklane.pipeline.outputs.history.database import insert
from tracklane.pipeline.outputs.history.rows import COUNTED_COLUMNS, Row, count_rows
from tracklane.pipeline.outputs.history.schema import (
    COUNT_SECONDS,
    appearances,
    counts,
    events,
    tracks,
    watched,
)

_COUNTED = [events.c[name] for name in COUNTED_COLUMNS]


def add_events(connection: Connection, rows: Sequence[Row]) -> None:
    """Stores and counts those events that are not stored yet."""
    if rows:
        new = connection.execute(
            insert(connection, events).on_conflict_do_nothing().returning(*_COUNTED), rows
        )
        _add_counts(connection, count_rows(new))


def add_tracks(connection: Connection, rows: Sequence[Row]) -> None:
    """Stores those tracks that are not stored yet."""
    if rows:
        connection.execute(insert(connection, tracks).on_conflict_do_nothing(), rows)


def add_watched(connection: Connection, run: int, layout: int, start_ms: int, end_ms: int) -> None:
    """Records a span as watched, joining it with those that it touches."""
    touching = watched.delete().where(
        watched.c.run == run,
        watched.c.layout == layout,
        watched.c.start_ms <= end_ms,
        watched.c.end_ms >= start_ms,
    )
    for first, last in connection.execute(touching.returning(watched.c.start_ms, watched.c.end_ms)).all():
        start_ms, end_ms = min(start_ms, first), max(end_ms, last)
    connection.execute(
        watched.insert(), {"run": run, "layout": layout, "start_ms": start_ms, "end_ms": end_ms}
    )


def cut_watched(connection: Connection, run: int, start_ms: int, end_ms: int) -> None:
    """Records that a run did not watch a span."""
    overlapping = watched.delete().where(
        watched.c.run == run, watched.c.start_ms < end_ms, watched.c.end_ms > start_ms
    )
    for row in connection.execute(overlapping.returning(watched)).mappings().all():
        if row["start_ms"] < start_ms:
            connection.execute(watched.insert(), {**row, "end_ms": start_ms})
        if row["end_ms"] > end_ms:
            connection.execute(watched.insert(), {**row, "start_ms": end_ms})


def erase_span(connection: Connection, run: int, start_ms: int, end_ms: int) -> None:
    """Removes all that a run recorded in a span."""
    _erase(connection, run, "time_ms", start_ms, end_ms)
    cut_watched(connection, run, start_ms, end_ms)
    # Where retention has taken the events, an interval's counts go once none of it is left to the run.
    interval_end = counts.c.start_ms + 1000 * counts.c.seconds
    still_watched = exists().where(
        watched.c.run == run, watched.c.start_ms < interval_end, watched.c.end_ms > counts.c.start_ms
    )
    connection.execute(
        counts.delete().where(_counts_within(run, start_ms, end_ms), interval_end > start_ms, ~still_watched)
    )


def erase_numbers(connection: Connection, run: int, after: int, before: int) -> None:
    """Removes a run's events, tracks and appearances that have a number between these two."""
    _erase(connection, run, "number", after + 1, before)


def _erase(connection: Connection, run: int, column: str, low: int, high: int) -> None:
    """Removes and uncounts a run's events, tracks and appearances where `low <= column < high`."""

    def chosen(table: Table) -> ColumnElement[bool]:
        return (table.c.run == run) & (table.c[column] >= low) & (table.c[column] < high)

    connection.execute(tracks.delete().where(chosen(tracks)))
    erase_appearances(connection, run, chosen(appearances))
    erased: Iterable[Sequence[Any]] = connection.execute(
        events.delete().where(chosen(events)).returning(*_COUNTED)
    )
    if changes := count_rows(erased, sign=-1):
        _add_counts(connection, changes)
        starts = [row["start_ms"] for row in changes]
        changed = _counts_within(run, min(starts), max(starts) + 1)
        connection.execute(counts.delete().where(changed, counts.c.inward <= 0, counts.c.outward <= 0))


def _counts_within(run: int, start_ms: int, end_ms: int) -> ColumnElement[bool]:
    """Selects, through the table's key, all of a run's counts whose intervals may reach into a span."""
    starts = counts.c.start_ms.between(start_ms - 1000 * max(COUNT_SECONDS), end_ms - 1)
    return counts.c.seconds.in_(COUNT_SECONDS) & (counts.c.run == run) & starts


def _add_counts(connection: Connection, rows: Sequence[Row]) -> None:
    if rows:
        statement = insert(connection, counts)
        sums = {name: counts.c[name] + statement.excluded[name] for name in ("inward", "outward")}
        connection.execute(
            statement.on_conflict_do_update(index_elements=counts.primary_key, set_=sums), rows
        )
