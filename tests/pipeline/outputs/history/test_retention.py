"""A history is bounded by age and size, and keeps its counts longest."""

from tests.support.history import DAY, NOON, FakeRun, rows_of, store, totals, watched_spans
from tracklane.pipeline.domain.outputs import HistorySettings
from tracklane.pipeline.outputs.history import retention, schema


def trim(history, now, **settings):
    list(retention.trim(history, HistorySettings(**settings), now))


def live_day(run, day, count=1):
    times = [NOON + day * DAY + n for n in range(count)]
    ends = [run.event(time, "track_ended", id=1, label="person") for time in times]
    return run.entry(times[0], times[-1] + 1, times, ends)


def days_in(history, table):
    return sorted({(row.time_ms // 1000 - NOON) // DAY for row in rows_of(history, table)})


def test_events_go_by_age_and_counts_later(history):
    run = FakeRun()
    for day in range(8):
        store(history, live_day(run, day))
        trim(history, NOON + day * DAY, keep_days=2, keep_counts_days=4)
    assert days_in(history, schema.events) == days_in(history, schema.tracks) == [5, 6, 7]
    assert totals(history) == (5, 0) and watched_spans(history)[0][0] == 3 * DAY
    (row,) = rows_of(history, schema.runs)
    midnight = NOON - DAY // 2
    assert (row.events_from_ms, row.counts_from_ms) == (
        (midnight + 5 * DAY) * 1000,
        (midnight + 3 * DAY) * 1000,
    )


def test_a_clock_that_jumps_ahead_deletes_nothing(history):
    run = FakeRun()
    for day in range(3):
        store(history, live_day(run, day))
        trim(history, NOON + day * DAY, keep_days=5)
    trim(history, NOON + 30_000 * DAY, keep_days=5)
    assert days_in(history, schema.events) == [0, 1, 2]


def test_old_footage_is_as_old_as_its_processing(history):
    filmed = NOON - 3000 * DAY
    for day in range(-5, 4):
        if day == 0:
            store(history, FakeRun(NOON, origin=filmed).entry(filmed, filmed + 9, [filmed]))
        trim(history, NOON + day * DAY, keep_days=2)
        assert len(rows_of(history, schema.events)) == (1 if 0 <= day <= 2 else 0)
    assert totals(history) == (1, 0)


def test_a_full_history_loses_its_oldest_tracks_then_events_and_keeps_the_counts(history):
    run = FakeRun()
    for day in range(4):
        store(history, live_day(run, day, count=1000))
    size = retention._excess_bytes(history, 0)
    trim(history, NOON, max_gb=0.9 * size / 1e9)
    assert days_in(history, schema.events) == [0, 1, 2, 3] and days_in(history, schema.tracks) in (
        [2, 3],
        [1, 2, 3],
    )
    trim(history, NOON, max_gb=0.4 * size / 1e9)
    assert not days_in(history, schema.tracks) and days_in(history, schema.events) in ([3], [2, 3], [1, 2, 3])
    assert totals(history) == (4000, 0)
