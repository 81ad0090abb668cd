"""A folder of snapshots or clips, which is kept within a size and an age by deleting the oldest."""

import contextlib
import math
import os
import re
import shutil
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.engines.files import move_durably

EVIDENCE_FILES = r"[^/]+/\d{4}-\d\d-\d\d/[0-9a-z]+-\d+\.(jpg|mp4)"
ANNOTATED_FILES = r"[^/]+\.[0-9a-z]+-\d+\.jpg"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_SECONDS = 3600
_SCAN_SECONDS = 300
"""How often the folder is listed again, since users delete files and other workers add them."""
_MAX_DISK_SHARE = 0.8
"""The share that the folder may take of the room that it has, so that it never fills a small disk."""


class _File(NamedTuple):
    written: float
    size: int
    names: list[Path]
    """Events that share a picture or a clip each have a hard link to it."""


class FileStore:
    """Writes files whole or not at all. Any thread may use it.

    Only files whose paths within the folder match `pattern` count towards the limits, or are ever deleted.
    """

    def __init__(self, folder: Path, pattern: str, max_bytes: float, keep_days: float | None = None) -> None:
        self.folder = folder
        self._pattern, self._max_bytes = re.compile(pattern), max_bytes
        self._keep_seconds = (keep_days or math.inf) * 86400
        self._files: deque[_File] = deque()
        self._bytes = 0
        self._next_scan = -math.inf
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def writing(self, paths: Sequence[Path]) -> Iterator[Path]:
        """Yields a path to write to. Afterwards that file has all of `paths` as its names."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self._partial()
        try:
            yield partial
            with self._lock:
                self._add(partial, paths)
        finally:
            partial.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Deletes what is too old, or too much."""
        with self._lock, contextlib.suppress(OSError):
            self._make_room(0)

    def _partial(self) -> Path:
        return self.folder / f".{uuid.uuid4().hex}.partial"

    def _add(self, partial: Path, paths: Sequence[Path]) -> None:
        size = partial.stat().st_size
        self._make_room(size)
        move_durably({partial: paths[0]})
        self._files.append(file := _File(time.time(), size, [paths[0]]))
        self._bytes += size
        for path in paths[1:]:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(paths[0], path)
                file.names.append(path)
            except FileExistsError:
                continue
            except OSError:  # The file system has no hard links.
                shutil.copyfile(paths[0], partial)
                self._add(partial, [path])

    def _make_room(self, size: int) -> None:
        if time.monotonic() >= self._next_scan:
            self._scan()
        room = shutil.disk_usage(self.folder).free + self._bytes + size
        limit = min(self._max_bytes, _MAX_DISK_SHARE * room)
        if size > limit:
            raise UserError(f"it is larger than the {limit / 1e6:g} MB that {self.folder} may hold")
        expired = time.time() - self._keep_seconds
        while self._files and (self._bytes + size > limit or self._files[0].written < expired):
            for path in self._files[0].names:
                path.unlink(missing_ok=True)
                if path.parent != self.folder:
                    with contextlib.suppress(OSError):  # It is not empty.
                        path.parent.rmdir()
            self._bytes -= self._files.popleft().size

    def _scan(self) -> None:
        files: dict[int, _File] = {}
        for path in self.folder.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                if self._pattern.fullmatch(path.relative_to(self.folder).as_posix()):
                    facts = path.stat()
                    files.setdefault(facts.st_ino, _File(facts.st_mtime, facts.st_size, [])).names.append(
                        path
                    )
                elif (
                    _PARTIAL.fullmatch(path.name) and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                ):
                    path.unlink()
        self._files = deque(sorted(files.values()))
        self._bytes = sum(each.size for each in self._files)
        self._next_scan = time.monotonic() + _SCAN_SECONDS
