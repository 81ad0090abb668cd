"""The output that compresses the rotated parts of live cameras' files, and deletes the oldest."""

import contextlib
import fcntl
import gzip
import shutil
from collections.abc import Mapping
from pathlib import Path

from tracklane.engines.files import move_durably
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs.file_names import COMPRESSED, SUFFIXES, Part, compressed_path, parts_in
from tracklane.pipeline.outputs.result_files import explaining_disk_errors
from tracklane.pipeline.transport.reader import Topic

_STEP_SECONDS = 10.0
_LEVEL = 4
_EVENTS_SHARE = 0.5
"""The most of the size limit that events take. They are far smaller than tracks, and so last longer."""


class FileArchive:
    """Keeps the rotated parts in a folder small, and within a size limit. It is an `Output`."""

    name = "file archive"

    def __init__(self, folder: Path, max_gb: float) -> None:
        self._folder, self._max_bytes = folder, max_gb * 1e9

    def step(self, cameras: Mapping[str, Camera]) -> float:
        # A run of recordings may share the folder with a live one that has another limit.
        if not any(camera.live for camera in cameras.values()):
            return _STEP_SECONDS
        with explaining_disk_errors(self._folder):
            parts = parts_in(self._folder)
            self._delete_oldest([part for part in parts if part.path.suffix == COMPRESSED])
            has_worked = any(_compress(part.path) for part in parts if part.path.suffix != COMPRESSED)
        return 0.0 if has_worked else _STEP_SECONDS

    def finish(self, cameras: Mapping[str, Camera]) -> None:
        """Leaves any part that is not compressed yet to the next start."""

    def _delete_oldest(self, parts: list[Part]) -> None:
        events = [part.path for part in parts if part.current.endswith(SUFFIXES[Topic.EVENTS])]
        tracks = [part.path for part in parts if not part.current.endswith(SUFFIXES[Topic.EVENTS])]
        _keep_newest(tracks, self._max_bytes - _keep_newest(events, self._max_bytes * _EVENTS_SHARE))


def _keep_newest(paths: list[Path], max_bytes: float) -> int:
    """Deletes files from the start of the list until the rest fit. Returns the size of the rest."""
    total = kept = 0
    for path in reversed(paths):
        with contextlib.suppress(FileNotFoundError):  # Other workers do the same.
            total += path.stat().st_size
            if total > max_bytes:
                path.unlink()
            else:
                kept = total
    return kept


def _compress(path: Path) -> bool:
    """Replaces a file with its gzip, unless another worker does. A crash leaves one of the two whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with path.open("r+b") as source:  # NFS locks only a file that is open for writing.
            try:
                fcntl.flock(source, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:  # Not every file system has locks.
                pass
            try:
                with partial.open("wb") as file, gzip.GzipFile(path.name, "wb", _LEVEL, file) as target:
                    shutil.copyfileobj(source, target)
                shutil.copystat(path, partial)
                move_durably({partial: compressed_path(path)})
            finally:
                partial.unlink(missing_ok=True)
            path.unlink()
    except FileNotFoundError:
        return False
    return True
