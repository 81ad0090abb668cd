"""A tracker's own copies of its newest checkpoints, which outlast a restart of Redis.

Redis's log may hold a live camera's checkpoint from a second before its newest frame. With these copies, a
tracker that outlives Redis goes on exactly where it was.
"""

from collections import deque
from collections.abc import Collection

from tracklane.pipeline.domain.status import Status

_Version = tuple[str, int, int]


class RecentCheckpoints:
    """Keeps two for each camera, since after an error it is unknown whether the newest was committed."""

    def __init__(self) -> None:
        self._by_camera: dict[str, deque[tuple[_Version, bytes]]] = {}

    def add(self, camera: str, status: Status, checkpoint: bytes) -> None:
        """Keeps what is about to be committed. An empty `checkpoint` stands for the one before."""
        if (recent := self._by_camera.get(camera)) is None:
            recent = self._by_camera[camera] = deque(maxlen=2)
        recent.append((_version_of(status), checkpoint or recent[-1][1]))

    def find(self, camera: str, status: Status) -> bytes | None:
        """Returns the checkpoint that was committed along with this status, if it is among those kept."""
        return dict(self._by_camera.get(camera, ())).get(_version_of(status))

    def keep_only(self, cameras: Collection[str]) -> None:
        for camera in self._by_camera.keys() - cameras:
            del self._by_camera[camera]


def _version_of(status: Status) -> _Version:
    """Returns what tells a status from others. Each session moves the event number on when it starts."""
    return status.run, status.published.position.frame, status.published.event_number
