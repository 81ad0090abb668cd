"""The files of `--out` hold each message once, through crashes, outages and a full disk."""

import json
import resource
from pathlib import Path

import pytest
import redis
from msgspec.structs import replace
from redis.client import Pipeline

from tests.support.commands import numbers, read_lines
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat
from tracklane.pipeline.domain.status import Position, Published, Status
from tracklane.pipeline.outputs import file_share, result_files
from tracklane.pipeline.outputs.file_group import FileGroup, remove_dead_groups
from tracklane.pipeline.outputs.file_share import FileShare
from tracklane.pipeline.outputs.result_files import ResultFiles, is_complete
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.connection import now_microseconds
from tracklane.pipeline.transport.leases import Lease

DOOR = Camera(name="door", source="x", live=True, run="r")


def publish(client, frames, run="r", **more):
    for frame in frames:
        client.xadd(keys.tracks("door"), {"data": json.dumps({"run": run, "frame": frame, **more})})


def copy(files, camera=DOOR):
    while not files.step({camera.name: camera}):
        pass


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
    copy(ResultFiles(client, Path(), "me", now_microseconds(client) + 10**6))
    assert numbers(read_lines("door.jsonl")) == list(range(2500))


def test_the_users_own_file_is_set_aside_whole(client):
    Path("door.jsonl").write_text("mine\nall mine")
    publish(client, range(3))
    copy(ResultFiles(client, Path(), "me", 0))
    assert Path("door.jsonl.1").read_text() == "mine\nall mine" and len(read_lines("door.jsonl")) == 3


def test_only_the_groups_of_dead_runs_are_removed(client):
    for group in ("tracklane-out-dead", "tracklane-out-alive", "users"):
        client.xgroup_create(keys.tracks("door"), group, "0", mkstream=True)
    remove_dead_groups(client, ["door"], {"alive"})
    assert {group["name"] for group in client.xinfo_groups(keys.tracks("door"))} == {
        b"tracklane-out-alive",
        b"users",
    }


def test_a_reply_that_an_outage_swallows_is_read_again(client, monkeypatch):
    files = ResultFiles(client, Path(), "me", 0)
    publish(client, range(3))
    copy(files)
    publish(client, range(3, 6))
    execute = Pipeline.execute

    def swallow(*arguments, **options):
        execute(*arguments, **options)
        raise redis.ConnectionError

    with monkeypatch.context() as patch, pytest.raises(redis.ConnectionError):
        patch.setattr(Pipeline, "execute", swallow)
        copy(files)
    copy(files)
    assert numbers(read_lines("door.jsonl")) == list(range(6))


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("clock_set_back", [False, True])
def test_new_frames_are_written_after_redis_lost_its_tail(client, restarted, clock_set_back):
    # While the clock is behind the stream, Redis numbers new entries on from the last.
    first_id = f"{2**41}-1" if clock_set_back else "0-1"
    client.xadd(keys.tracks("door"), {"data": json.dumps({"run": "r", "frame": 0})}, first_id)
    publish(client, range(1, 2500))
    files = ResultFiles(client, Path(), "me", 0)
    copy(files)
    lose_tail(client, 1200, clock_set_back)
    publish(client, range(1200, 2600), later=True)
    for _ in range(2):
        files = ResultFiles(client, Path(), "me", now_microseconds(client)) if restarted else files
        copy(files)
        assert numbers(read_lines("door.jsonl")) == [*range(2500), *range(1200, 2600)]


def test_a_recordings_results_that_redis_lost_are_replaced_not_repeated(client):
    recording = replace(DOOR, live=False)
    publish(client, range(30))
    files = ResultFiles(client, Path(), "me", 0)
    copy(files, recording)
    lose_tail(client, 20, clock_set_back=False)
    publish(client, range(20, 40), later=True)
    copy(files, recording)
    assert [(each["frame"], "later" in each) for each in read_lines("door.jsonl")] == [
        (frame, frame >= 20) for frame in range(40)
    ]


def test_a_write_that_the_disk_cuts_short_is_taken_back_and_done_again(client):
    files = ResultFiles(client, Path(), "me", 0)
    publish(client, range(3))
    copy(files)
    publish(client, range(3, 900))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with pytest.raises(UserError, match=r"^Cannot write to door.jsonl: File too large.$"):
            copy(files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert numbers(read_lines("door.jsonl")) == [0, 1, 2]
    assert (
        client.xinfo_groups(keys.tracks("door"))[0]["last-delivered-id"]
        == client.xrange(keys.tracks("door"))[2][0]
    )
    copy(files)
    assert numbers(read_lines("door.jsonl")) == list(range(900))


def groups(client):
    return [group["name"].decode() for group in client.xinfo_groups(keys.tracks("door"))]


def test_a_writer_that_was_replaced_while_it_was_paused_repeats_nothing(client):
    old, new = (ResultFiles(client, Path(), None, 0) for _ in range(2))
    for turn, files in enumerate([old, new, old, old, new]):
        publish(client, range(3 * turn, 3 * turn + 3))
        copy(files)
    assert numbers(read_lines("door.jsonl")) == list(range(15))


def test_a_file_that_the_user_moves_away_goes_on_in_a_new_one(client):
    files = ResultFiles(client, Path(), "me", 0)
    publish(client, range(3))
    copy(files)
    Path("door.jsonl").rename("mine")
    publish(client, range(3, 6))
    copy(files)
    assert numbers(read_lines("door.jsonl")) == [3, 4, 5]


def test_an_earlier_run_in_redis_is_not_written_again(client):
    publish(client, range(3), run="q")
    copy(ResultFiles(client, Path(), None, 0), replace(DOOR, run="q"))
    publish(client, range(2))
    copy(ResultFiles(client, Path(), None, 0))
    assert {path.name: len(read_lines(path)) for path in Path().glob("door.jsonl*")} == {
        "door.jsonl": 2,
        "door.jsonl.1": 3,
    }


def test_a_camera_that_was_removed_while_no_worker_ran_is_completed(client, monkeypatch):
    FileGroup(client, "me", 0).join("door")
    publish(client, range(3))
    client.hset(keys.state("door"), "status", '{"format":4,"added":1,"run":"r","live":true,"state":"online"}')
    files = ResultFiles(client, Path(), "me", 0)
    files.step({})
    publish(client, range(3, 5))
    assert groups(client) == ["tracklane-out-me"]
    monkeypatch.setattr(result_files, "_LINGER_SECONDS", -1)
    files.step({})
    assert numbers(read_lines("door.jsonl")) == list(range(5)) and not groups(client)


@pytest.mark.parametrize(("live", "ended", "waits"), [(True, False, 0), (False, False, 1), (False, True, 0)])
def test_only_an_unfinished_recording_waits_for_the_next_worker(client, live, ended, waits):
    publish(client, range(3))
    ResultFiles(client, Path(), None, 0).finish({"door": replace(DOOR, live=live, ended=ended)})
    assert len(read_lines("door.jsonl")) == 3 and groups(client) == ["tracklane-files"] * waits


def test_a_recording_is_complete_once_both_its_files_are(client):
    recording = replace(DOOR, live=False)
    files = ResultFiles(client, Path(), "me", 0)

    def has_all(frames, camera=recording):
        copy(files, recording)
        published = Published(Position(frames - 1))
        return is_complete(Path(), camera, Status(added=0, run="r", live=False, published=published))

    publish(client, range(3))
    assert not has_all(3)
    end = {"run": "r", "frame": 2, "event_id": "r-1", "type": "source_ended"}
    client.xadd(keys.events("door"), {"data": json.dumps(end)})
    assert has_all(3) and not has_all(4) and not has_all(3, replace(recording, run="s"))


def test_workers_share_the_cameras_and_never_hold_one_together(client, monkeypatch):
    monkeypatch.setattr(file_share, "_RENEW_SECONDS", 0)
    cameras = {f"camera {number}" for number in range(40)}
    beats = {name: OutputsHeartbeat(id=name, troubles={"files": ""}) for name in "ab"}
    first, second = FileShare(client, "a"), FileShare(client, "b")
    heartbeats.announce(client, OutputsHeartbeat(id="without files", troubles={"history": ""}))
    heartbeats.announce(client, beats["a"])
    assert first.hold(cameras) == cameras

    heartbeats.announce(client, beats["b"])
    assert not second.hold(cameras)
    kept, taken = first.hold(cameras), second.hold(cameras)
    assert kept and taken and sorted([*kept, *taken]) == sorted(cameras)

    heartbeats.retire(client, beats["a"])
    first.release_all()
    assert second.hold(cameras) == cameras


def test_a_recording_waits_for_a_writer_that_has_no_lease_yet_and_a_trimmed_one_is_named(client, caplog):
    recording = replace(DOOR, live=False)
    lease = Lease.acquire(client, keys.files_lease("door"))
    copy(ResultFiles(client, Path(), None, 0, FileShare(client, "a")), recording)
    assert groups(client) == ["tracklane-files"] and not Path("door.jsonl").exists()
    lease.release()
    publish(client, range(7, 9))
    copy(ResultFiles(client, Path(), None, 0, FileShare(client, "a")), recording)
    assert caplog.messages == ["door.jsonl lacks the frames before 7. Raise keep_frames."]
