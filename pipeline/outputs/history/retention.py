"""Bounds a history by age and by size. Appearances go first, then tracks, then events, and the counts last.

Age is measured in the days on which the history was in use, so a clock that jumps ahead deletes nothing. A
recording is as old as its processing, so that footage from years ago can be counted.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, Text, cast, func, select

from tracklane.pipeline.domain.outputs import HistorySettings
from tracklane.pipeline.outputs.history.appearances import erase_appearances
from tracklane.pipeline.outputs.history.changes import cut_watched
from tracklane.pipeline.outputs.history.database import History, insert, lock_camera
from tracklane.pipeline.outputs.history.schema import (
    COUNT_SECONDS,
    appearance_blocks,
    appearances,
    counts,
    days,
    events,
    runs,
    tracks,
)

SQLITE_MAX_GB, POSTGRESQL_MAX_GB = 5.0, 500.0

_DAY_MS = 86_400_000
_POSTGRESQL_BYTES_PER_ROW = 135
"""What a row takes with its index. PostgreSQL's files do not shrink, so their size is no guide."""
_TABLES = appearances, tracks, events, counts
_FURTHER_BYTES: dict[Table, ColumnElement[Any]] = {
    # A block has half as much again as the vector.
    appearances: 1.5 * func.length(appearances.c.vector)
    + func.coalesce(func.length(appearances.c.picture), 0),
    tracks: func.length(cast(tracks.c.attributes, Text)),
    events: func.length(cast(events.c.attributes, Text)),
}
"""What a row may take beyond that."""


class _Oldest(NamedTuple):
    """The oldest day of one run's rows in one table."""

    age_ms: int
    """The time from which its age is measured."""
    run: Row[Any]
    end_ms: int


def trim(history: History, settings: HistorySettings, now: float) -> Iterator[None]:
    """Deletes what is too old or too much. It yields after each deletion, so that its caller may stop."""
    with history.writing() as connection:
        connection.execute(insert(connection, days).on_conflict_do_nothing(), {"day": int(now) // 86_400})
    for table in _TABLES:
        keep_days = max(settings.keep_days, settings.keep_counts_days if table is counts else 0)
        with history.reading() as connection:
            last_day = connection.scalar(select(days.c.day).order_by(days.c.day.desc()).offset(keep_days))
        while last_day is not None and (due := _oldest_days(history, table, last_day * _DAY_MS)):
            for oldest in due:
                _delete(history, table, oldest)
                yield
    max_bytes = 1e9 * (settings.max_gb or (SQLITE_MAX_GB if history.is_sqlite else POSTGRESQL_MAX_GB))
    excess = _excess_bytes(history, max_bytes)
    for table in _TABLES:
        while excess > 0 and (due := _oldest_days(history, table)):
            freed = _delete(history, table, min(due, key=lambda each: each.age_ms))
            excess = _excess_bytes(history, max_bytes) if history.is_sqlite else excess - freed
            yield


def _oldest_days(history: History, table: Table, before_ms: float = float("inf")) -> list[_Oldest]:
    """Returns the oldest day of each run that has rows in a table, if its age is from before `before_ms`."""
    if table is counts:
        first = select(func.min(counts.c.start_ms)).where(counts.c.seconds == max(COUNT_SECONDS))
    else:
        first = select(func.min(table.c.time_ms))
    query = select(runs, first.where(table.c.run == runs.c.id).scalar_subquery().label("first_ms"))
    with history.reading() as connection:
        found = [run for run in connection.execute(query) if run.first_ms is not None]
    oldest = (
        _Oldest(run.first_ms if run.live else int(run.name, 36) // 1000, run, _end_of_day(run.first_ms))
        for run in found
    )
    return [each for each in oldest if each.age_ms < before_ms]


def _end_of_day(time_ms: int) -> int:
    return (time_ms // _DAY_MS + 1) * _DAY_MS


def _delete(history: History, table: Table, oldest: _Oldest) -> float:
    """Deletes a run's rows up to a day's end, and notes that. Returns their size, if in PostgreSQL."""
    run, end_ms = oldest.run, oldest.end_ms
    with history.writing() as connection:
        lock_camera(connection, run.camera)
        old: ColumnElement[bool]
        if table is counts:
            old = counts.c.seconds.in_(COUNT_SECONDS) & (counts.c.start_ms < end_ms)
            cut_watched(connection, run.id, -_DAY_MS, end_ms)
        else:
            old = table.c.time_ms < end_ms
        old &= table.c.run == run.id
        freed = 0 if history.is_sqlite else _estimated_bytes(connection, table, old)
        if table is appearances:
            erase_appearances(connection, run.id, old)
        else:
            connection.execute(table.delete().where(old))
        mark = runs.c[f"{table.name}_from_ms"]
        is_earlier = func.coalesce(mark, 0) < end_ms
        connection.execute(runs.update().where(runs.c.id == run.id, is_earlier).values({mark: end_ms}))
    return freed


def _excess_bytes(history: History, max_bytes: float) -> float:
    """Returns by how much the rows' size is over `max_bytes`. Space that deleted rows left is used again."""
    with history.reading() as connection:
        if history.is_sqlite:
            pages = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
            return pages * _pragma(connection, "page_size") - max_bytes
        sizes = (
            connection.scalar(select(func.pg_total_relation_size(each.name)))
            for each in (*_TABLES, appearance_blocks)
        )
        if sum(size or 0 for size in sizes) <= max_bytes:  # Counting the rows takes far longer.
            return 0
        return sum(_estimated_bytes(connection, table) for table in _TABLES) - max_bytes


def _estimated_bytes(connection: Connection, table: Table, *chosen: ColumnElement[bool]) -> float:
    """Returns about how much some rows take in PostgreSQL."""
    size = _POSTGRESQL_BYTES_PER_ROW + func.coalesce(_FURTHER_BYTES.get(table, 0), 0)
    return float(connection.scalar(select(func.sum(size)).select_from(table).where(*chosen)) or 0)


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
