"""The folder of `--snapshots`, with a JPEG for each event."""

import re
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import cv2

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import file_stem
from tracklane.pipeline.domain.messages import EventMessage

_SNAPSHOT_NAME = re.compile(r".+\.[0-9a-z]+-\d+\.jpg")
_QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 85]


class SnapshotFolder:
    """Keeps snapshots within a size limit, by deleting the oldest.

    The snapshots of earlier runs count towards the limit. No other file does, or is ever deleted.
    """

    def __init__(self, folder: Path, megabytes: float) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._max_bytes = megabytes * 10**6
        stats = {path: path.stat() for path in folder.iterdir() if _SNAPSHOT_NAME.fullmatch(path.name)}
        oldest_first = sorted(stats, key=lambda path: stats[path].st_mtime_ns)
        self._files = deque((path, stats[path].st_size) for path in oldest_first)
        self._bytes = sum(size for _, size in self._files)
        self._lock = threading.Lock()

    def save(self, image: Pixels, events: Sequence[EventMessage]) -> None:
        """Writes a BGR image once for each of its frame's events. Any thread may call it."""
        jpeg = cv2.imencode(".jpg", image, _QUALITY)[1].tobytes()
        if len(jpeg) > self._max_bytes:
            return
        with self._lock:
            for event in events:
                self._bytes += len(jpeg)
                while self._bytes > self._max_bytes:
                    oldest, size = self._files.popleft()
                    oldest.unlink(missing_ok=True)
                    self._bytes -= size
                path = self._folder / f"{file_stem(event.camera)}.{event.event_id}.jpg"
                self._files.append((path, len(jpeg)))
                path.write_bytes(jpeg)
