"""How cameras and workers stand at one moment, for displays and metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.cameras import Camera, Status
from pipeline.transport.connection import Client
from pipeline.transport.consumers import Consumer, read_consumers
from pipeline.transport.workers import Report


class Snapshot(NamedTuple):
    cameras: Sequence[tuple[Camera, Status]] = ()
    workers: Sequence[Report] = ()
    consumers: Sequence[Consumer] = ()

    def with_consumers(self, client: Client) -> "Snapshot":
        return self._replace(consumers=read_consumers(client, [camera for camera, _ in self.cameras]))
