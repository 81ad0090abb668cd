"""Makes footage that is run again replace what the history had for it.

Two runs of a camera show the same seconds if they are of the same file, or if both know when they were
filmed and those times overlap. Wherever the later run has watched, the earlier one's rows are erased.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Row, exists, or_, select

from tracklane.pipeline.outputs.history.changes import erase_span
from tracklane.pipeline.outputs.history.schema import runs, watched

_ROUNDING_MS = 2
"""Frame times are rounded, so those of two runs of a file may be this far from their usual distance."""


def replace_repeats(connection: Connection, run: Row[Any], start_ms: int, end_ms: int) -> None:
    """Erases what is now stored twice, once `run`, which may be the earlier one, has rows in this span."""
    for other, shift_ms in _rivals(connection, run, start_ms, end_ms):
        if int(other.name, 36) < int(run.name, 36):
            _give_way(connection, other, run, start_ms, end_ms, shift_ms)
        else:
            _give_way(connection, run, other, start_ms + shift_ms, end_ms + shift_ms, -shift_ms)


def _rivals(
    connection: Connection, run: Row[Any], start_ms: int, end_ms: int
) -> Iterator[tuple[Row[Any], int]]:
    """Yields each run that may show the same seconds, with how much later its times are for them."""
    reasons = []
    if run.footage:
        reasons.append(runs.c.footage == run.footage)
    if run.dated:
        overlaps = exists().where(
            watched.c.run == runs.c.id, watched.c.start_ms < end_ms, watched.c.end_ms > start_ms
        )
        # Two live runs overlap only if a clock was wrong, and then both are real.
        reasons.append(runs.c.dated & overlaps & (~runs.c.live if run.live else True))
    if reasons:
        others = select(runs).where(runs.c.camera == run.camera, runs.c.id != run.id, or_(*reasons))
        for other in connection.execute(others).all():
            is_same_file = run.footage and other.footage == run.footage
            yield other, other.origin_ms - run.origin_ms if is_same_file else 0


def _give_way(
    connection: Connection, earlier: Row[Any], later: Row[Any], start_ms: int, end_ms: int, shift_ms: int
) -> None:
    """Erases from the `earlier` run what the `later` one has watched around a span of its own times."""
    spans = select(watched.c.start_ms, watched.c.end_ms).where(
        watched.c.run == later.id, watched.c.start_ms <= end_ms, watched.c.end_ms >= start_ms
    )
    slack = _ROUNDING_MS if shift_ms else 0
    for first, last in connection.execute(spans).all():
        erase_span(connection, earlier.id, first + shift_ms - slack, last + shift_ms + slack)
