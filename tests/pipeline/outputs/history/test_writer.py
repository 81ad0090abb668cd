"""Each event is stored and counted once, and footage that is run again replaces its earlier counts."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.history import DAY, NOON, FakeRun, rows_of, store, totals, watched_spans
from tracklane.pipeline.domain.journal import TrackPath
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.database import History


def test_entries_may_come_twice_in_any_order_from_several_workers(history, history_location):
    run = FakeRun()
    entries = [run.entry(NOON + 100 * n, NOON + 100 * (n + 1), [NOON + 100 * n + 5]) for n in range(20)] * 2
    random.Random(1).shuffle(entries)

    def store_alone(entry):
        with History(history_location) as own:
            store(own, entry)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(store_alone, entries))
    assert totals(history) == (20, 0) and len(rows_of(history, schema.events)) == 20
    assert watched_spans(history) == [(0, 2000)]
    assert [row.inward for row in rows_of(history, schema.counts) if row.seconds == 900] == [9, 9, 2]


def test_a_failed_write_stores_nothing(history):
    run = FakeRun()
    with pytest.raises(ValueError):
        store(history, run.entry(NOON, NOON + 9, [NOON]), FakeRun(0, origin=float("nan")).entry(0, 1))
    assert totals(history) == (0, 0) and not rows_of(history, schema.runs)


def test_a_track_is_one_row_and_names_stay_text(history):
    run, label = FakeRun(), "'); DROP TABLE tracks; -- 100% ü"
    events = [
        run.event(NOON + at, kind, id=7, label=label)
        for at, kind in [(1, "track_started"), (9, "track_ended")]
    ]
    path = TrackPath(7, NOON + 1, NOON + 6, b"12345678")
    store(history, run.entry(NOON, NOON + 10, events=events, paths=[path]), camera=label)
    (track,) = rows_of(history, schema.tracks)
    assert (track.track, track.label, track.path) == (7, label, b"12345678")
    assert (track.first_seen_before_ms, track.last_seen_before_ms) == (8000, 3000)
    assert not rows_of(history, schema.events) and rows_of(history, schema.runs)[0].camera == label


def test_a_flipped_line_is_another_shape_and_a_removed_zone_keeps_its_exits(history):
    run = FakeRun(shapes=Shapes({"gate": ((0.5, 0), (0.5, 1))}, {"yard": Zone([(0, 0), (1, 0), (1, 1)])}))
    visit = {"id": 1, "label": "person", "name": "yard"}
    store(history, run.entry(NOON, NOON + 10, [NOON], [run.event(NOON + 1, "zone_entered", **visit)]))
    run.shapes = Shapes({"gate": ((0.5, 1), (0.5, 0))})
    store(history, run.entry(NOON + 10, NOON + 20, [NOON + 11], [run.event(NOON + 12, "zone_left", **visit)]))
    shapes = {row.id: (row.name, row.points[0]) for row in rows_of(history, schema.shapes)}
    counted = [(*shapes[row.shape], row.inward, row.outward) for row in rows_of(history, schema.counts)[:3]]
    assert counted == [("gate", [0.5, 0], 1, 0), ("yard", [0, 0], 1, 1), ("gate", [0.5, 1], 1, 0)]
    assert watched_spans(history) == [(0, 10), (10, 20)]


def test_events_that_redis_lost_give_way_to_their_second_tracking(history):
    run = FakeRun(origin=NOON)
    kept, lost = run.entry(NOON, NOON + 10, [NOON + 1]), run.entry(NOON + 10, NOON + 20, [NOON + 11])
    again = run.entry(NOON + 10, NOON + 20, [NOON + 11], undone=(NOON * 10**6 + 1, NOON * 10**6 + 3))
    for entry in kept, lost, again, again:
        store(history, entry)
    assert totals(history) == (2, 0)
    assert [row.number % 10 for row in rows_of(history, schema.events)] == [1, 3]


LATER = NOON + DAY


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "start", "replaced"),
    [
        pytest.param("dated a", "dated b", NOON, True, id="the same time"),
        pytest.param("dated a", "dated a", NOON + 7200, True, id="a corrected start"),
        pytest.param("undated a", "undated a", LATER, True, id="the same undated file"),
        pytest.param("live ", "dated a", NOON, True, id="a recording of a live camera"),
        pytest.param("dated a", "dated b", NOON + 100, False, id="the next file"),
        pytest.param("undated a", "undated b", NOON, False, id="another undated file"),
        pytest.param("live ", "live ", NOON, False, id="a clock that was set back"),
    ],
)
def test_only_the_same_seconds_are_replaced(history, first, second, start, replaced, reverse):
    def run(began, origin, description):
        kind, footage = description.split(" ")
        return FakeRun(began, None if kind == "live" else origin, kind != "undated", footage)

    entries = [
        run(NOON, NOON, first).entry(NOON, NOON + 100, [NOON + 10, NOON + 60]),
        run(LATER, start, second).entry(start, start + 100, [start + 10, start + 50, start + 90]),
    ]
    for entry in reversed(entries) if reverse else entries:
        store(history, entry)
    assert totals(history) == (3 if replaced else 5, 0)
    assert sum(end - begin for begin, end in watched_spans(history)) == (100 if replaced else 200)


def test_a_run_that_is_cut_short_replaces_only_what_it_reached(history):
    store(history, FakeRun(NOON, origin=NOON).entry(NOON, NOON + 100, [NOON + 10, NOON + 30, NOON + 60]))
    store(history, FakeRun(LATER, origin=NOON + 20).entry(NOON + 20, NOON + 40))
    assert totals(history) == (2, 0) and watched_spans(history) == [(0, 20), (20, 40), (40, 100)]


def test_counts_are_replaced_even_once_their_events_are_gone(history):
    store(history, FakeRun(NOON, origin=NOON).entry(NOON, NOON + 4000, [NOON + 10, NOON + 3900]))
    with history.writing() as connection:
        connection.execute(schema.events.delete())
    again = FakeRun(LATER, origin=NOON)
    for start in range(NOON, NOON + 4000, 500):
        store(history, again.entry(start, start + 500, [start]))
    assert totals(history) == (8, 0)


def test_another_camera_is_never_replaced(history):
    for began, camera in (NOON, "door"), (LATER, "yard"):
        store(history, FakeRun(began, NOON, footage="a").entry(NOON, NOON + 9, [NOON]), camera=camera)
    assert totals(history) == (2, 0)
