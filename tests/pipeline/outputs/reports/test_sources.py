"""How `report` finds results, and combines folders, files and histories."""

import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.commands import TRACKLANE
from tests.support.history import DAY, NOON, FakeRun, store
from tests.support.postgresql import PASSWORD
from tests.support.reports import brief, reported, total, write_events
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat
from tracklane.pipeline.domain.outputs import HistorySettings, OutputSettings
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.supervisor.state_folder import StateFolder
from tracklane.pipeline.transport.heartbeats import announce

HOUR = 3600


def keep(folder, *entries):
    with History(f"{folder}/history.sqlite") as history:
        store(history, *entries)


def recording(began, origin=None, crossings=3, left=0):
    """Returns a run of a ten-second recording, and its events. Without an `origin` it is undated."""
    start = origin or began
    run = FakeRun(began, start, dated=bool(origin), footage=f"file{left}{origin}")
    events = [run.event(start, "camera_online"), run.event(start, "track_started", id=1, box=[left, 0, 9, 9])]
    events += [run.event(start + second) for second in range(1, crossings + 1)]
    return run, [*events, run.event(start + 10, "source_ended")]


def test_every_run_in_a_folder_of_files_counts_and_footage_counts_once():
    runs = [
        recording(NOON + 9 * DAY, NOON),
        recording(NOON + 10 * DAY, NOON + DAY),
        recording(NOON + 11 * DAY, NOON, crossings=5),
        recording(NOON + 12 * DAY),
        recording(NOON + 13 * DAY, left=5),
        recording(NOON + 14 * DAY, crossings=4),
    ]
    for suffix, (_, events) in zip((".1", ".2", ".3", ".4", ".5", ""), runs, strict=True):
        write_events(f"out/door.events.jsonl{suffix}", events)
    counted = [(row[0][8:10], row[5]) for row in reported("out", "--every", "1d")[0] if row[5]]
    assert counted == [("01", "5"), ("02", "3"), ("14", "3"), ("15", "4")]
    assert total("out/door.events.jsonl.1", "out/door.events.jsonl.2", "out/../out/door.events.jsonl.1") == 6


def test_a_pause_between_recordings_was_not_watched():
    run = FakeRun(NOON + DAY)
    events = [replace(run.event(NOON + at), frame=frame) for at, frame in ((0, 0), (9, 225), (2 * HOUR, 300))]
    rows, _ = reported(write_events("door.events.jsonl", events))
    assert [row[5] for row in rows] == ["2", "", "1"]


def test_a_copied_folder_adds_nothing():
    run = FakeRun()
    first, second = (run.entry(at, at + HOUR, [at, at + 9]) for at in (NOON, NOON + HOUR))
    keep("a", first)
    write_events("a/door.events.jsonl", first.events)
    shutil.copytree("a", "b")
    keep("a", second)
    write_events("c/door.events.jsonl", first.events + second.events)
    expected = reported("a")
    assert brief(expected[0]) == [("12:00", "gate", "2", "1"), ("13:00", "gate", "2", "1")]
    for paths in ("b", "a"), ("a", "b", "a/history.sqlite"), ("c", "a", "b/door.events.jsonl"):
        assert reported(*paths) == expected
        assert reported(*paths, "--speeds") == reported("a", "--speeds")
    assert total("c/door.events.jsonl", "b/door.events.jsonl") == 4


def test_a_live_camera_that_changed_folders_counts_in_full():
    run = FakeRun()
    for folder, hour in ("a", 0), ("b", 1), ("a", 2):
        keep(folder, run.entry(NOON + hour * HOUR, NOON + (hour + 1) * HOUR, [NOON + hour * HOUR]))
    assert [row[2:] for row in brief(reported("a", "b")[0])] == [("1", "1")] * 3


@pytest.mark.parametrize("origin", [NOON, None])
def test_footage_in_two_folders_counts_by_its_later_run(origin):
    for folder, day, crossings in ("a", 5, 3), ("b", 6, 2):
        run, events = recording(NOON + day * DAY, origin, crossings)
        keep(folder, run.entry(events[0].time, events[-1].time, events=events))
        write_events(f"{folder}/door.events.jsonl", events)
    write_events("old/door.events.jsonl", recording(NOON + 4 * DAY, origin, 7)[1])
    assert reported("a", "b", "old") == reported("b") and total("b") == 2


def test_files_fill_in_for_runs_that_kept_no_history():
    live = FakeRun()
    keep("out", entry := live.entry(NOON, NOON + 60, [NOON + 1]))
    write_events("out/door.events.jsonl", [*entry.events, live.event(NOON + HOUR)])
    write_events("out/door.events.jsonl.1", recording(NOON - DAY, NOON - 2 * DAY)[1])
    assert total("out") == 5 and total("out/history.sqlite") == 1


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")])
def test_a_folder_is_not_written_and_may_be_read_only(left):
    """`left` are the files that a crash or a copy has left beside the history."""
    (folder := Path("odd ?#%41")).mkdir()
    with History("history.sqlite") as history:
        store(history, FakeRun().entry(NOON, NOON + 60, [NOON]))
        for suffix in left:
            shutil.copy(f"history.sqlite{suffix}", folder)
        if left:
            shutil.copy("history.sqlite", folder)
    if not left:
        shutil.copy("history.sqlite", folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert total(folder) == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

    for path in (*before, folder):
        path.chmod(0o555)
    # In a namespace of its own, not even root may ignore the permissions.
    command = ["unshare", "--user", "--map-user=65534", TRACKLANE, "report", "--csv", folder]
    assert ",gate,person,1,0," in subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    folder.chmod(0o755)


def test_the_options_and_the_last_run_name_a_history(history, history_location, tmp_path, monkeypatch):
    store(history, FakeRun().entry(NOON, NOON + 60, [NOON]))
    with pytest.raises(UserError, match="none has left a history"):
        reported()
    Path("c.yaml").write_text(f"history: {{url: '{history_location}'}}")
    assert total("--config", "c.yaml") == 1

    settings = OutputSettings(folder="elsewhere", history=HistorySettings(url=history_location))
    StateFolder(tmp_path / "state").note_run(settings, "redis://127.0.0.1:7379")
    assert total() == 1 and (tmp_path / "state/last_run.json").stat().st_mode & 0o077 == 0

    monkeypatch.setenv("TRACKLANE_HISTORY", history_location)
    assert total(write_events("door.events.jsonl", recording(NOON + DAY)[1])) == 3


def test_a_heartbeat_names_the_history_without_its_password(postgresql, client, redis_url, monkeypatch):
    with History(url := postgresql.new_database()) as history:
        store(history, FakeRun().entry(NOON, NOON + 60, [NOON]))
    for password, expected in ("wrong", 0), (PASSWORD, 1):
        monkeypatch.setenv("PGPASSWORD", password)
        announce(client, OutputsHeartbeat(history=redact(url)))
        assert total("--redis", redis_url) == expected
