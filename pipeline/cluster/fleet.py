"""The state of cameras and workers at one moment, for displays and metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import WorkerHeartbeat
from tracklane.pipeline.domain.status import Status


class FleetStatus(NamedTuple):
    """Each camera with its status, and each worker's heartbeat."""

    cameras: Sequence[tuple[Camera, Status]] = ()
    workers: Sequence[WorkerHeartbeat] = ()
