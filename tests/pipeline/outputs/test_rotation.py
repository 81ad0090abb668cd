"""A live camera's files are rotated, compressed and bounded, and read back in order."""

import gzip
import json
from datetime import datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs import json_lines
from tracklane.pipeline.outputs.event_log import all_event_files, event_files, read_file
from tracklane.pipeline.outputs.file_archive import FileArchive
from tracklane.pipeline.outputs.result_files import ResultFiles
from tracklane.pipeline.transport import keys

DOOR = Camera(name="door", source="x", live=True, run="r")
OUT = Path("out")
CURRENT = OUT / "door.events.jsonl"


class Crash(BaseException):
    pass


@pytest.fixture(autouse=True)
def _small_files(monkeypatch):
    monkeypatch.setattr(json_lines, "ROTATE_BYTES", 200)
    OUT.mkdir()


def event(number, run="r"):
    fields = {"schema": 1, "camera": "door", "run": run, "frame": number, "time": number, "type": "x"}
    return json.dumps(fields | {"event_id": f"{run}-{number}"})


def settle(output, camera=DOOR):
    while not output.step({"door": camera}):
        pass


def write(client, numbers, camera=DOOR):
    """Publishes events, and has a new worker copy them three at a time."""
    files = ResultFiles(client, OUT, None, 0)
    for number in numbers:
        client.xadd(keys.events("door"), {"data": event(number, camera.run)})
        if number % 3 == 2:
            settle(files, camera)


def stored(files):
    return [each.event_id for file in files for each in read_file(file)]


def ids(count, run="r"):
    return [f"{run}-{number}" for number in range(count)]


def crash_at(monkeypatch, method, count):
    """Makes a method of `Path` crash at its call of this number, before it does anything."""
    real, calls = getattr(Path, method), iter(range(1, 1000))

    def crashing(*arguments, **options):
        if next(calls) == count:
            raise Crash
        return real(*arguments, **options)

    monkeypatch.setattr(Path, method, crashing)


def test_rotated_and_set_aside_files_are_read_in_order(client):
    write(client, range(6), replace(DOOR, run="q"))
    write(client, range(36))
    listed = all_event_files(OUT)
    settle(FileArchive(OUT, 1))

    assert stored(listed) == stored(event_files([OUT])) == ids(6, "q") + ids(36)
    assert stored(event_files([CURRENT])) == ids(36) and CURRENT.read_text().count("\n") == 3
    parts = sorted(OUT.glob("door.events.jsonl-*"))
    assert len(parts) == 12 and gzip.decompress(parts[1].read_bytes()).decode().startswith(event(0))
    datetime.strptime(parts[0].name, "door.events.jsonl-%Y%m%dT%H%M%SZ.gz")


@pytest.mark.parametrize(("run", "count"), [("r", 12), ("s", 6)])
def test_a_file_that_is_renamed_after_it_was_listed_is_still_read(client, run, count):
    write(client, range(6))
    listed = all_event_files(OUT)
    write(client, range(6, 12), replace(DOOR, run=run))
    assert stored(listed) == ids(count)


def test_a_recording_is_one_file(client):
    write(client, range(12), replace(DOOR, live=False))
    assert all_event_files(OUT) == [CURRENT]


@pytest.mark.parametrize("renames", [1, 2])
def test_a_crash_while_rotating_loses_and_repeats_nothing(client, monkeypatch, renames):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_at(patch, "replace", renames)
        write(client, range(6))
    write(client, range(6, 12))
    assert stored(all_event_files(OUT)) == ids(12) and not list(OUT.glob(".*"))


@pytest.mark.parametrize(("method", "count"), [("replace", 1), ("unlink", 2)])
def test_a_crash_while_compressing_loses_and_repeats_nothing(client, monkeypatch, method, count):
    write(client, range(6))
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_at(patch, method, count)
        settle(FileArchive(OUT, 1))
    assert stored(all_event_files(OUT)) == ids(6)
    settle(FileArchive(OUT, 1))
    assert stored(files := all_event_files(OUT)) == ids(6) and [each.suffix for each in files] == [
        ".gz",
        ".jsonl",
    ]


def test_the_huge_file_of_an_earlier_release_is_never_deleted(client, monkeypatch):
    monkeypatch.setattr(json_lines, "_UNROTATED_BYTES", 500)
    CURRENT.write_text("".join(f"{event(number)}\n" for number in range(9)))
    write(client, range(9, 12))
    settle(FileArchive(OUT, 1e-9))
    assert stored(all_event_files(OUT)) == ids(12)


@pytest.mark.parametrize(
    ("max_bytes", "events", "tracks"), [(2000, "12345", "12345"), (1200, "12345", "45"), (700, "345", "5")]
)
def test_the_oldest_parts_go_and_events_last_longer(max_bytes, events, tracks):
    sizes = {"door.events.jsonl": 100, "door.jsonl": 300}
    for name, size in sizes.items():
        for day in "12345":
            (OUT / f"{name}-2026010{day}T000000Z.gz").write_bytes(bytes(size))
    others = [OUT / name for name in ("door.jsonl", "door.jsonl.1", "mine.gz")]
    for path in others:
        path.write_bytes(bytes(5000))
    settle(FileArchive(OUT, 1e-9), replace(DOOR, live=False))
    settle(FileArchive(OUT, (max_bytes + 1) / 1e9))
    days = ["".join(sorted(path.name[-12] for path in OUT.glob(f"{name}-*"))) for name in sizes]
    assert days == [events, tracks] and all(path.exists() for path in others)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_compressed_file_is_read_in_its_encoding_and_its_damage_is_named(encoding):
    packed = gzip.compress(f"{event(0)}\r\n{event(1)}\r\n".encode(encoding))
    (path := OUT / "door.events.jsonl.gz").write_bytes(packed)
    assert stored(event_files([OUT])) == ids(2)
    path.write_bytes(packed[:-20])
    with pytest.raises(UserError, match=r"jsonl\.gz is damaged"):
        stored(event_files([OUT]))
