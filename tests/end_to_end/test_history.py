"""The history of real runs: it holds what was published, through restarts and a database that is down."""

import shutil
import signal

import pytest

from tests.support.commands import Background, read_lines, read_stream, tracklane
from tests.support.history import (
    NOON,
    FakeRun,
    publish_entry,
    published_ids,
    rows_of,
    stored_ids,
    totals,
    watched_spans,
)
from tests.support.patches import FRAMES, HEIGHT, RATE, WIDTH, red_box
from tests.support.postgresql import PASSWORD, PostgreSQL
from tests.support.servers import wait_for
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.paths import unpack_path
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.database import History, HistoryUnavailable
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.registry import Registry

GATE = "--line", "gate=0.5,0,0.5,1"
MARCH = 1_772_323_200


def test_a_daily_batch_keeps_every_day_and_counts_each_once(tmp_path, clip, patch_model):
    def run(video, *options):
        tracklane("run", f"door={video}", "--model", patch_model.folder, *GATE, "--out", "out", *options)

    with History(str(tmp_path / "out/history.sqlite")) as history:
        run(clip, "--start-time", MARCH)
        assert stored_ids(history) == published_ids(read_lines("out/door.events.jsonl"))
        assert totals(history) == (1, 1) and watched_spans(history, MARCH) == [(0, FRAMES / RATE)]
        (red,) = (track for track in rows_of(history, schema.tracks) if track.label == "red")
        for time, x, y in unpack_path(red.path, 0, (FRAMES - 1) / RATE):
            left, _, right, bottom = red_box(time * RATE)
            assert (x, y) == pytest.approx(((left + right) / 2 / WIDTH, bottom / HEIGHT), abs=0.04)

        # The next day's file differs by one byte of padding. The first is then run again, under another name.
        (tmp_path / "next.mp4").write_bytes(clip.read_bytes() + b"\0")
        run("next.mp4", "--start-time", MARCH + 86400)
        run(shutil.copy(clip, "copy.mp4"), "--start-time", MARCH + 3600)
        assert totals(history) == (2, 2)
        assert [round(start) for start, _ in watched_spans(history, MARCH)] == [3600, 86400]


def test_an_earlier_folder_is_taken_in(tmp_path, clip, patch_model):
    arguments = "run", f"door={clip}", "--model", patch_model.folder, *GATE, "--out", "out", "--start-time"
    tracklane(*arguments, MARCH, "--history", "off")
    assert not (tmp_path / "out/history.sqlite").exists()
    tracklane(*arguments, MARCH + 86400)
    events = read_lines("out/door.events.jsonl.1") + read_lines("out/door.events.jsonl")
    with History(str(tmp_path / "out/history.sqlite")) as history:
        assert stored_ids(history) == published_ids(events) and totals(history) == (2, 2)


def test_a_recording_whose_history_cannot_be_written_fails(tmp_path, clip, patch_model):
    (tmp_path / "notes").write_text("Not a database. " * 100)
    done = tracklane("run", clip, "--model", patch_model.folder, "--history", "notes", status=1)
    assert "Cannot write the history" in done.stderr


def test_a_live_camera_loses_nothing_while_its_database_or_worker_is_down(
    clip, patch_model, redis_url, client, monkeypatch
):
    def crossings():
        return sum(each["type"] == "line_crossed" for each in read_stream(client, "door", "events"))

    def stored():
        try:
            return sum(totals(history))
        except HistoryUnavailable:
            return 0

    with PostgreSQL() as database, History(url := database.new_database()) as history:
        monkeypatch.setenv("TRACKLANE_HISTORY", url)
        options = "--loop", "--model", patch_model.folder, *GATE, "--redis", redis_url
        with Background("run", f"door={clip}", *options) as run:
            before = wait_for(stored)
            database.kill()
            run.wait_for_line("Cannot write the history")
            wait_for(lambda: "Cannot write" in tracklane("status", "--redis", redis_url).stdout)
            run.stage("outputs").send_signal(signal.SIGKILL)
            missed = wait_for(lambda: crossings() > before and crossings())
            database.start()
            wait_for(lambda: stored() >= missed)
            assert run.stop() == 0 and PASSWORD not in run.output and "Traceback" not in run.output
        assert stored_ids(history) == published_ids(read_stream(client, "door", "events"))
        frames = read_stream(client, "door")
        watched = sum(end - start for start, end in watched_spans(history))
        assert 0 < watched <= frames[-1]["time"] - frames[0]["time"] + 1
        assert client.xlen(keys.journal("door")) == 0


def test_a_fleet_never_splits_its_history(tmp_path, redis_url, client):
    def publish(second):
        publish_entry(client, run.entry(NOON + second, NOON + second + 1, [NOON + second]))
        wait_for(lambda: not client.xlen(keys.journal("door")))

    run, command = FakeRun(), ("stage", "outputs", "--redis", redis_url, "--history")
    Registry(client).add(Camera(name="door", source="x", live=True))
    with Background(*command, "first.sqlite") as first:
        publish(0)
        with Background(*command, "second.sqlite") as second:
            second.wait_for_line("An earlier outputs worker keeps the history at .*first.sqlite")
            assert not (tmp_path / "second.sqlite").exists() and first.stop() == 0
            publish(1)  # It takes over, as when a fleet moves to another database.
    for name in "first.sqlite", "second.sqlite":
        with History(str(tmp_path / name)) as history:
            assert totals(history) == (1, 0)
