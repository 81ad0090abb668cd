"""A picture for each event, within a size limit."""

import re
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import cv2

from tracklane.engines.detector import Pixels
from tracklane.pipeline.domain.cameras import file_stem
from tracklane.pipeline.domain.messages import EventMessage

_OURS = re.compile(r".+\.[0-9a-z]+-\d+\.jpg")
_QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 85]


class SnapshotFolder:
    """Those of earlier runs count towards the limit. No other file does, or is ever deleted."""

    def __init__(self, folder: Path, megabytes: float) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._limit = folder, megabytes * 10**6
        found = ((path, path.stat()) for path in folder.iterdir() if _OURS.fullmatch(path.name))
        oldest_first = sorted(found, key=lambda pair: pair[1].st_mtime_ns)
        self._files = deque((path, facts.st_size) for path, facts in oldest_first)
        self._bytes = sum(size for _, size in self._files)
        self._lock = threading.Lock()

    def save(self, image: Pixels, events: Sequence[EventMessage]) -> None:
        jpeg = cv2.imencode(".jpg", image, _QUALITY)[1].tobytes()
        with self._lock:
            for event in events if len(jpeg) <= self._limit else ():
                self._bytes += len(jpeg)
                while self._bytes > self._limit:
                    oldest, size = self._files.popleft()
                    oldest.unlink(missing_ok=True)
                    self._bytes -= size
                path = self._folder / f"{file_stem(event.camera)}.{event.event_id}.jpg"
                self._files.append((path, len(jpeg)))
                path.write_bytes(jpeg)
