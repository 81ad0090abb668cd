"""How cameras and workers stand at one moment, for displays and metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.status import Status
from tracklane.pipeline.transport.heartbeats import Heartbeat


class FleetStatus(NamedTuple):
    cameras: Sequence[tuple[Camera, Status]] = ()
    workers: Sequence[Heartbeat] = ()
