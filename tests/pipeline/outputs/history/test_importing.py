"""Events from before the history are taken in once, and never over what the journal has brought."""

import time

import msgspec

from tests.support.history import DAY, NOON, FakeRun, publish_entry, rows_of, store, totals, watched_spans
from tests.support.servers import wait_for
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.history import importing, schema
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.outputs.history.importing import import_events
from tracklane.pipeline.outputs.history.recorder import HistoryRecorder
from tracklane.pipeline.outputs.history.upkeep import HistoryUpkeep


def recording(run, start, crossings, box=(1, 2, 3, 4)):
    return [
        run.event(start, "camera_online"),
        run.event(start, "track_started", id=1, label="person", box=list(box)),
        *(run.event(start + at) for at in crossings),
        run.event(start + 100, "source_ended"),
    ]


def rounded(spans):
    return [(round(start), round(end)) for start, end in spans]


def test_coverage_leaves_out_outages_and_crashes(history, monkeypatch):
    monkeypatch.setattr(importing, "_EVENTS_PER_WRITE", 2)
    run = FakeRun(NOON - 60)
    kinds = {
        0: "camera_online",
        10: "line_crossed",
        20: "camera_offline",
        25: "track_ended",
        30: "camera_online",
    }
    kinds |= {40: "line_crossed", 80: "camera_online", 90: "camera_degraded", 95: "line_crossed"}
    import_events(history, [run.event(NOON + at, kind, id=1) for at, kind in kinds.items()])
    assert rounded(watched_spans(history)) == [(0, 20), (30, 40), (80, 90)] and totals(history) == (3, 0)


def test_every_day_of_a_batch_stays_and_a_repeated_one_counts_once(history):
    events = recording(FakeRun(NOON + 5 * DAY), NOON, [1, 2]) + recording(
        FakeRun(NOON + 6 * DAY), NOON + DAY, [1]
    )
    events += recording(FakeRun(NOON + 7 * DAY), NOON, [1, 2, 3])
    for _ in range(2):
        import_events(history, events)
        assert totals(history) == (4, 0)


def test_undated_recordings_are_told_apart_by_their_first_tracks(history):
    for began, box in (NOON, (1, 2, 3, 4)), (NOON + 5, (9, 9, 9, 9)), (NOON + 10, (1, 2, 3, 4)):
        import_events(history, recording(FakeRun(began), began, [1], box))
    assert totals(history) == (2, 0)


def test_only_what_came_before_the_journal_is_taken(history):
    run = FakeRun(NOON - 60)
    earlier = [run.event(NOON + at) for at in range(3)]
    journaled = run.entry(NOON + 10, NOON + 20, [NOON + 11])
    on_its_way = run.event(NOON + 21)
    store(history, journaled)
    import_events(history, [*earlier, *journaled.events, on_its_way])
    assert totals(history) == (4, 0)
    assert [row.revision == 0 for row in rows_of(history, schema.shapes)] == [False, True]

    # What retention has deleted does not come back.
    with history.writing() as connection:
        connection.execute(schema.events.delete())
    import_events(history, earlier)
    assert totals(history) == (4, 0) and not rows_of(history, schema.events)


def test_what_the_journal_is_about_to_bring_is_left_to_it(tmp_path, client):
    settings = OutputSettings(folder=str(tmp_path), out=str(tmp_path))
    recorder, cameras = HistoryRecorder(client, settings, False), {"door": None}
    upkeep = HistoryUpkeep(client, settings, recorder)
    wait_for(lambda: recorder.step(cameras) and recorder.has_caught_up)

    # One tracker started before the worker, and commits only now. Another starts after it.
    entry = FakeRun(NOON, origin=NOON, footage="film").entry(NOON, NOON + 10, [NOON + 1])
    publish_entry(client, entry)
    later = FakeRun(round(time.time()) + 60).event(NOON + DAY)
    for name, event in ("door.events.jsonl.1", entry.events[0]), ("door.events.jsonl", later):
        (tmp_path / name).write_bytes(msgspec.json.encode(event) + b"\n")
    upkeep.step(cameras)
    recorder.finish(cameras)
    upkeep.finish(cameras)
    with History(settings.history_location) as history:
        assert totals(history) == (1, 0) and watched_spans(history) == [(0, 10)]
        assert [run.footage for run in rows_of(history, schema.runs)] == ["film"]
