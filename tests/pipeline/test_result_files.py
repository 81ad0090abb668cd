import json
from pathlib import Path

import pytest
import redis
from redis.client import Pipeline

from pipeline.cameras import Camera
from pipeline.supervisor.result_files import ResultFiles, remove_dead_groups
from pipeline.transport import keys
from pipeline.transport.connection import now_microseconds
from tests.support.commands import numbers, read_lines

DOOR = Camera(name="door", source="x", live=True, run="r")


def publish(client, frames, run="r"):
    for frame in frames:
        client.xadd(keys.tracks("door"), {"data": json.dumps({"run": run, "frame": frame})})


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
