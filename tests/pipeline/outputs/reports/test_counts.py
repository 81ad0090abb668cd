"""The counts and studies that `report` makes of a history, in both kinds of database."""

import collections
import random
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.history import DAY, GATE, NOON, FakeRun, store
from tests.support.reports import brief, reported, total, write_events
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.outputs import HistorySettings
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.outputs.history.importing import import_events
from tracklane.pipeline.outputs.history.retention import trim
from tracklane.pipeline.outputs.reports.request import parse_period

HOUR = 3600
FLIPPED = Shapes({"gate": ((0.5, 1), (0.5, 0))})


@pytest.fixture
def there(history_location):
    return "--history", history_location


def test_an_outage_is_empty_and_a_quiet_hour_is_zero(history, there):
    run = FakeRun()
    store(history, run.entry(NOON, NOON + 1.5 * HOUR, [NOON + 5, NOON + 9]))
    store(history, run.entry(NOON + 4 * HOUR, NOON + 5 * HOUR, [NOON + 3 * HOUR]))
    rows, notes = reported(*there)
    assert brief(rows) == [
        ("12:00", "gate", "2", "1"),
        ("13:00", "gate", "0", "0.5"),
        ("14:00", "gate", "", "0"),
        ("15:00", "gate", "1", "0"),
        ("16:00", "gate", "0", "1"),
    ]
    assert not notes
    within = "--since", "2026-01-01T14:00", "--until", "2026-01-01T15:00"
    assert brief(reported(*there, *within)[0]) == [("14:00", "gate", "", "0")]
    assert reported(*there, "--until", "2025-01-01") == ([], "No video was tracked in that time.\n")


def test_an_outage_that_goes_on_shows_in_a_recent_report(history, there):
    start = time.time() // HOUR * HOUR - 3 * HOUR
    store(history, FakeRun().entry(start, start + HOUR, [start]))
    assert [row[5] for row in reported(*there, "--since", "12h")[0]][:3] == ["1", "", ""]


def test_coverage_is_of_each_shape(history, there):
    run = FakeRun()
    store(history, run.entry(NOON, NOON + HOUR))
    run.shapes = Shapes(GATE.lines, {"yard": Zone([(0, 0), (1, 0), (1, 1)])})
    store(history, run.entry(NOON + HOUR, NOON + 2 * HOUR))
    assert brief(reported(*there)[0]) == [
        ("12:00", "gate", "0", "1"),
        ("12:00", "yard", "", "0"),
        ("13:00", "gate", "0", "1"),
        ("13:00", "yard", "0", "1"),
    ]


def test_a_flipped_line_is_kept_apart_and_the_current_form_has_the_name(history, there):
    run = FakeRun()
    store(history, run.entry(NOON, NOON + HOUR / 2, [NOON + 1]))
    run.shapes = FLIPPED
    store(history, run.entry(NOON + HOUR / 2, NOON + 2 * HOUR, [NOON + 2000] * 2))
    rows, notes = reported(*there)
    assert brief(rows) == [
        ("12:00", "gate", "2", "0.5"),
        ("12:00", "gate (former 1)", "1", "0.5"),
        ("13:00", "gate", "0", "1"),
    ]
    assert "'gate (former 1)' is the form that it had until 2026-01-01 12:30" in notes
    assert [row[2] for row in reported(*there, "--speeds")[0]] == ["gate", "gate (former 1)"]

    run.shapes = GATE
    store(history, run.entry(NOON + 2 * HOUR, NOON + 3 * HOUR))
    days = brief(reported(*there, "--every", "1d")[0])
    assert [row[1:3] for row in days] == [("gate", "1"), ("gate (former 1)", "2")]


def test_imported_counts_join_the_first_known_form_with_a_note(history, there):
    old, run = FakeRun(NOON - HOUR), FakeRun()
    import_events(history, [old.event(NOON - 100)])
    store(history, run.entry(NOON, NOON + 60, [NOON]))
    run.shapes = FLIPPED
    store(history, run.entry(NOON + 60, NOON + 120, [NOON + 61]))
    rows, notes = reported(*there, "--every", "1d")
    assert [row[1:3] for row in brief(rows)] == [("gate", "1"), ("gate (former 1)", "2")]
    assert "events alone" in notes


def test_a_wrong_clock_adds_only_its_own_rows(history, there, tmp_path):
    run, times = FakeRun(), (60, NOON, 4_070_908_800, NOON + HOUR)
    entries = [run.entry(each, each + 60, [each]) for each in times]
    store(history, *entries)
    file = write_events(tmp_path / "old/door.events.jsonl", [each.events[0] for each in entries])
    for source in there, [file]:
        rows, notes = reported(*source, "--every", "1h")
        assert [(row[0][:4], row[5]) for row in rows] == [
            (year, "1") for year in ("1970", "2026", "2026", "2099")
        ]
        assert notes.count("there is no video") == 2
        assert total(*source, "--every", "1m") == 4


def test_a_trimmed_interval_is_never_zero(history, there):
    run = FakeRun()
    store(history, run.entry(NOON, NOON + HOUR, [NOON + 400]), run.entry(NOON + 5 * DAY, NOON + 5 * DAY + 60))
    for day in range(6):
        list(trim(history, HistorySettings(keep_days=2), NOON + day * DAY))
    first_hour = *there, "--until", "2026-01-01T13:00"
    rows, notes = reported(*first_hour, "--every", "15m")
    assert [row[5] for row in rows] == ["1", "0", "0", "0"] and not notes
    rows, notes = reported(*first_hour, "--every", "5m")
    assert [row[5:] for row in rows] == [["", "", "1"]] * 12 and "no longer" in notes
    rows, notes = reported(*first_hour, "--every", "15m", "--since", "2026-01-01T12:05")
    assert [row[5] for row in rows] == ["", "0", "0", "0"] and "no longer" in notes
    for study in "--routes", "--speeds", "--dwell":
        rows, notes = reported(*first_hour, study)
        assert not rows and "no longer" in notes and "Nothing" not in notes

    list(trim(history, HistorySettings(keep_days=2, keep_counts_days=2), NOON + 5 * DAY))
    rows, notes = reported(*first_hour)
    assert "0" not in [row[5] for row in rows] and "no longer" in notes and "Nothing" not in notes


def traffic(run, count):
    """Returns the events of objects that cross some lines, wait in a zone and leave, over two days."""
    rng, happenings = random.Random(1), []
    for track in range(count):
        at, fields = NOON + rng.uniform(0, 2 * DAY), {"id": track, "label": rng.choice(["car", "a,b"])}
        for _ in range(rng.randrange(4)):
            crossing = {"name": rng.choice(["gate", "exit"]), "direction": rng.choice(["in", "out"])}
            happenings.append((at, "line_crossed", fields | crossing | {"speed": rng.choice([None, at % 9])}))
            at += rng.choice([1, 2, 3000])
        happenings.append((at, "zone_left", fields | {"name": "yard", "seconds": at % 50, "speed": 3.0}))
        happenings.append((at + 1, "track_ended", fields | {"label": "bus", "position": [0, 0]}))
    happenings.sort(key=lambda each: each[0])
    return [run.event(round(at, 3), kind, **fields) for at, kind, fields in happenings]


@pytest.fixture
def busy(history):
    """The events of a history of two days."""
    lines = GATE.lines | {"exit": ((0, 0), (1, 1))}
    run = FakeRun(shapes=Shapes(lines, {"yard": Zone([(0, 0), (1, 0), (1, 1)])}))
    events = [run.event(NOON, "camera_online"), *traffic(run, 600)]
    store(history, run.entry(NOON, events[-1].time + 0.001, events=events))
    return events


def test_counts_are_exact_for_any_interval_zone_and_period(busy, there, tmp_path):
    file = write_events(tmp_path / "old/door.events.jsonl", busy)
    since, until = NOON + 4000.5, NOON + DAY + 7777
    for every, zone in ("1h", "UTC"), ("1d", "Asia/Kathmandu"), ("15m", "Asia/Kolkata"), ("10m", "UTC"):
        limits = (datetime.fromtimestamp(each, ZoneInfo(zone)).isoformat() for each in (since, until))
        options = "--every", every, "--tz", zone, "--since", next(limits), "--until", next(limits)
        rows, _ = reported(*there, *options)
        assert rows == reported(file, *options)[0]
        starts = sorted({datetime.fromisoformat(row[0]).timestamp() for row in rows})
        expected = collections.Counter(
            (max(start for start in starts if start <= each.time), each.name, each.label)
            for each in busy
            if each.direction == "in" and since <= each.time < until
        )
        found = {(datetime.fromisoformat(row[0]).timestamp(), *row[3:5]): int(row[5]) for row in rows}
        assert +collections.Counter(found) == expected


def test_studies_are_the_same_as_from_files(busy, there, tmp_path):
    file = write_events(tmp_path / "old/door.events.jsonl", busy)
    limited = "--every", "6h", "--since", "2026-01-01T17:10", "--until", "2026-01-02T20:20"
    for study in "--routes", "--speeds", "--dwell":
        for options in (), limited:
            rows, notes = reported(*there, study, *options)
            assert rows and (rows, notes) == reported(file, study, *options)


def test_cameras_are_chosen_by_name(history, there):
    for camera in "door", "yard":
        store(history, FakeRun().entry(NOON, NOON + 60, [NOON]), camera=camera)
    assert [row[1] for row in reported(*there, "--camera", "yard")[0]] == ["yard"]
    with pytest.raises(UserError, match=r"'dor'.*door"):
        reported(*there, "--camera", "dor")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("today", -13 * HOUR),
        ("Yesterday", -37 * HOUR),
        ("7d", -7 * DAY),
        ("12 hours ago", -12 * HOUR),
        ("now", 0),
    ],
)
def test_times_in_words(text, seconds):
    assert parse_period(text, None, ZoneInfo("Europe/Paris"), NOON).start == 1000 * (NOON + seconds)


@pytest.mark.parametrize("text", ["", "7", "monday", "3 months", "2026-13-01"])
def test_what_is_not_a_time(text):
    with pytest.raises(UserError, match="not a day or time"):
        parse_period(text, None, None, NOON)
