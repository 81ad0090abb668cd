"""Keeps the outputs worker of a fleet in step with its configuration file."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.worker import Stage
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, WorkerHeartbeat
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.supervisor.config_watch import stamp_of

log = logging.getLogger(__name__)


class WatchedOutputs:
    """An outputs stage that is finished and replaced when its file changes its settings. It is a `Stage`."""

    def __init__(
        self,
        path: Path,
        load: Callable[[], OutputSettings],
        open_stage: Callable[[OutputSettings, Heartbeat | None], Stage],
    ) -> None:
        self._path, self._load, self._open_stage = path, load, open_stage
        self._seen = self._applied = stamp_of(path)
        self._settings = load()
        self._stage = open_stage(self._settings, None)

    @property
    def heartbeat(self) -> WorkerHeartbeat:
        return self._stage.heartbeat

    def beat(self, others: Sequence[Heartbeat]) -> None:
        # An editor may empty the file before it writes, so a change must stand for a moment.
        previous, self._seen = self._seen, stamp_of(self._path)
        if self._seen == previous != self._applied and self.heartbeat.accepting:
            try:
                if self._seen and self._seen.size and (settings := self._load()) != self._settings:
                    self._replace(settings)
            except UserError as error:
                log.warning("The configuration stays as it was: %s", error)
            self._applied = self._seen
        self._stage.beat(others)

    def handing_over(self) -> bool:
        return self._stage.handing_over()

    def step(self) -> float:
        return self._stage.step()

    def drain(self) -> None:
        self._stage.drain()

    def cameras(self) -> Sequence[Camera]:
        return self._stage.cameras()

    def _replace(self, settings: OutputSettings) -> None:
        old, new = self._stage, self._open_stage(settings, self.heartbeat)
        self._stage, self._settings = new, settings
        try:
            old.drain()
        except UserError as error:
            log.warning("%s", error)
        log.info("The outputs now follow the changed configuration.")
