"""How cameras and workers stand at one moment, for displays and metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.cameras import Camera, Status
from pipeline.transport.workers import Report


class Snapshot(NamedTuple):
    cameras: Sequence[tuple[Camera, Status]] = ()
    workers: Sequence[Report] = ()
