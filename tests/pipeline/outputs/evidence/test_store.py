"""The folder of evidence keeps within its limits, and touches only its own files."""

import os
import time
from pathlib import Path

import pytest

from tracklane.engines.errors import UserError
from tracklane.pipeline.outputs.evidence.store import EVIDENCE_FILES, FileStore

FOLDER = Path("evidence")


def write(store, size, *numbers):
    with store.writing([FOLDER / f"door/2026-01-01/run-{number}.jpg" for number in numbers]) as file:
        file.write_bytes(bytes(size))


def names():
    return sorted(path.name for path in FOLDER.rglob("*") if path.is_file())


def test_the_oldest_files_go_first_also_after_a_restart():
    FOLDER.mkdir()
    (FOLDER / "mine.jpg").write_bytes(bytes(5000))
    store = FileStore(FOLDER, EVIDENCE_FILES, 1000)
    write(store, 400, 1, 2)  # These share their bytes.
    os.utime(FOLDER / "door/2026-01-01/run-1.jpg", (0, 0))
    write(store, 400, 3)
    assert names() == ["mine.jpg", "run-1.jpg", "run-2.jpg", "run-3.jpg"]
    write(FileStore(FOLDER, EVIDENCE_FILES, 1000), 400, 4)
    assert names() == ["mine.jpg", "run-3.jpg", "run-4.jpg"]


def test_a_file_that_can_never_fit_or_is_not_finished_deletes_and_leaves_nothing():
    store = FileStore(FOLDER, EVIDENCE_FILES, 1000)
    write(store, 400, 1)
    with pytest.raises(UserError, match="larger than"):
        write(store, 1001, 2)
    with pytest.raises(OSError), store.writing([FOLDER / "door/2026-01-01/run-3.jpg"]) as file:
        file.write_bytes(b"half")
        raise OSError
    assert names() == ["run-1.jpg"]


def test_files_expire_by_age():
    for number in 1, 2:
        write(FileStore(FOLDER, EVIDENCE_FILES, 1000), 10, number)
    os.utime(FOLDER / "door/2026-01-01/run-1.jpg", (0, time.time() - 3 * 86_400))
    FileStore(FOLDER, EVIDENCE_FILES, 1000, keep_days=2).tidy()
    assert names() == ["run-2.jpg"]
