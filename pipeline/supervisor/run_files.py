"""A run's watch over the files of `--out`, which its outputs worker writes."""

from collections.abc import Iterable
from pathlib import Path

from tracklane.pipeline.cluster.fleet import FleetStatus
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat, WorkerHeartbeat
from tracklane.pipeline.domain.outputs import FILES
from tracklane.pipeline.domain.status import State
from tracklane.pipeline.outputs.result_files import is_complete


def files_trouble(workers: Iterable[WorkerHeartbeat]) -> str | None:
    """Returns why one of these workers cannot write its files, if one cannot."""
    troubles = (each.troubles.get(FILES) for each in workers if isinstance(each, OutputsHeartbeat))
    return next(filter(None, troubles), None)


class CompleteFiles:
    """Finds out which recordings are wholly in a folder's files, and remembers it."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` is None for a run that writes no files, which then lacks nothing."""
        self._folder = folder
        self._complete: set[tuple[str, int]] = set()

    def unwritten(self, fleet: FleetStatus) -> list[str]:
        """Returns the names of the recordings that have ended, but whose files lack their last results."""
        names = []
        for camera, status in fleet.cameras:
            has_ended = camera.ended and status.health.state is State.ENDED
            if has_ended and (camera.name, camera.added) not in self._complete:
                if not self._folder or is_complete(self._folder, camera, status):
                    self._complete.add((camera.name, camera.added))
                else:
                    names.append(camera.name)
        return names

    def without_unwritten(self, fleet: FleetStatus) -> FleetStatus:
        names = self.unwritten(fleet)
        return fleet._replace(cameras=[pair for pair in fleet.cameras if pair[0].name not in names])
