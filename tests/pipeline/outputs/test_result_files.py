"""The files of `--out` hold each message once, through crashes, outages and a full disk."""

import json
import resource
from pathlib import Path

import pytest
import redis
from msgspec.structs import replace
from redis.client import Pipeline

from tests.support.commands import numbers, read_lines
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs import result_files
from tracklane.pipeline.outputs.result_files import ResultFiles, remove_dead_groups
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import now_microseconds

DOOR = Camera(name="door", source="x", live=True, run="r")


def publish(client, frames, run="r", **more):
    for frame in frames:
        client.xadd(keys.tracks("door"), {"data": json.dumps({"run": run, "frame": frame, **more})})


def lose_tail(client, kept, clock_set_back):
    """Drops the last entries, as a power cut or a failover does. Later ones may get their IDs."""
    key = keys.tracks("door")
    entries = client.xrange(key)
    client.delete(key)
    for entry, fields in entries[:kept]:
        client.xadd(key, fields, entry)
    if not clock_set_back:
        client.execute_command("XSETID", key, entries[-1][0])


def test_a_file_cut_off_by_a_crash_is_completed_from_redis(client):
    publish(client, range(3), run="q")
    publish(client, range(2500))
    Path("door.jsonl").write_text('{"run": "r", "frame": 0}\n{"run": "r", "frame": 1}\n{"run": "r", "fr')
    ResultFiles(client, Path(), "me", now_microseconds(client) + 10**6).copy([DOOR])
    assert numbers(read_lines("door.jsonl")) == list(range(2500))


def test_the_users_own_file_is_set_aside_whole(client):
    Path("door.jsonl").write_text("mine\nall mine")
    publish(client, range(3))
    ResultFiles(client, Path(), "me", 0).copy([DOOR])
    assert Path("door.jsonl.1").read_text() == "mine\nall mine" and len(read_lines("door.jsonl")) == 3


def test_only_the_groups_of_dead_runs_are_removed(client):
    for group in ("tracklane-out-dead", "tracklane-out-alive", "users"):
        client.xgroup_create(keys.tracks("door"), group, "0", mkstream=True)
    remove_dead_groups(client, "door", {"alive"})
    assert {group["name"] for group in client.xinfo_groups(keys.tracks("door"))} == {
        b"tracklane-out-alive",
        b"users",
    }


def test_a_reply_that_an_outage_swallows_is_read_again(client, monkeypatch):
    files = ResultFiles(client, Path(), "me", 0)
    publish(client, range(3))
    files.copy([DOOR])
    publish(client, range(3, 6))
    execute = Pipeline.execute

    def swallow(*arguments, **options):
        execute(*arguments, **options)
        raise redis.ConnectionError

    with monkeypatch.context() as patch, pytest.raises(redis.ConnectionError):
        patch.setattr(Pipeline, "execute", swallow)
        files.copy([DOOR])
    files.copy([DOOR])
    assert numbers(read_lines("door.jsonl")) == list(range(6))


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("clock_set_back", [False, True])
def test_new_frames_are_written_after_redis_lost_its_tail(client, restarted, clock_set_back):
    # While the clock is behind the stream, Redis numbers new entries on from the last.
    first_id = f"{2**41}-1" if clock_set_back else "0-1"
    client.xadd(keys.tracks("door"), {"data": json.dumps({"run": "r", "frame": 0})}, first_id)
    publish(client, range(1, 2500))
    files = ResultFiles(client, Path(), "me", 0)
    files.copy([DOOR])
    lose_tail(client, 1200, clock_set_back)
    publish(client, range(1200, 2600), later=True)
    for _ in range(2):
        files = ResultFiles(client, Path(), "me", now_microseconds(client)) if restarted else files
        files.copy([DOOR])
        assert numbers(read_lines("door.jsonl")) == [*range(2500), *range(1200, 2600)]


def test_a_recordings_results_that_redis_lost_are_replaced_not_repeated(client):
    recording = replace(DOOR, live=False)
    publish(client, range(30))
    files = ResultFiles(client, Path(), "me", 0)
    files.copy([recording])
    lose_tail(client, 20, clock_set_back=False)
    publish(client, range(20, 40), later=True)
    files.copy([recording])
    assert [(each["frame"], "later" in each) for each in read_lines("door.jsonl")] == [
        (frame, frame >= 20) for frame in range(40)
    ]


def test_a_write_that_the_disk_cuts_short_is_taken_back_and_done_again(client, monkeypatch):
    monkeypatch.setattr(result_files, "_RETRY_SECONDS", 0)
    files = ResultFiles(client, Path(), "me", 0)
    publish(client, range(3))
    files.copy([DOOR])
    publish(client, range(3, 900))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with monkeypatch.context() as patch:
            patch.setattr(result_files.log, "disabled", True)
            files.copy([DOOR])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert files.trouble == "Cannot write to door.jsonl: File too large"
    assert numbers(read_lines("door.jsonl")) == [0, 1, 2]
    assert (
        client.xinfo_groups(keys.tracks("door"))[0]["last-delivered-id"]
        == client.xrange(keys.tracks("door"))[2][0]
    )
    files.copy([DOOR])
    assert files.trouble is None and numbers(read_lines("door.jsonl")) == list(range(900))
