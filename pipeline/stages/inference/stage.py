"""The inference stage. It holds no camera state, so any worker can take any picture."""

import math
import time
from collections.abc import Callable, Sequence

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.pipeline.cluster.ownership import Roster
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.stages.inference.models import FurtherModels
from tracklane.pipeline.stages.inference.server import ModelServer, drain_all
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.heartbeats import Heartbeat

_STEP_SECONDS = 0.1
_SWITCH_SECONDS = 2.0
"""Decoders have turned to another model this long after the last picture for ours."""


class InferenceStage:
    """Serves the common model, which is for the cameras that name none."""

    def __init__(
        self, client: RedisClient, bundle: Bundle, runner: Runner, owner: str | None = None, shards: int = 1
    ) -> None:
        self.report = Heartbeat(role="inference", owner=owner, backend=runner.description)
        self._client, self._shards = client, shards
        self._common = self._serve(bundle, runner)
        self.report.model = self._common.model
        self._further: FurtherModels | None = None
        self._replaced = False
        self._accepted = -math.inf

    def serve_further(self, roster: Roster, open_runner: Callable[[Bundle], Runner]) -> None:
        """Also serves the models that the cameras name, and the teacher of each student."""
        self._further = FurtherModels(self._common, roster, open_runner, self._serve)

    def beat(self, others: Sequence[Heartbeat]) -> None:
        staying = [each.model for each in others if each.accepting and each.owner == self.report.owner]
        self._replaced = bool(staying) and self.report.model not in staying
        if self.report.accepting:
            self._accepted = time.monotonic()
        self.report.backend = self._common.backend
        if self._further:
            self.report.further, self.report.unusable = self._further.offer
        self.report.note_lag(max(server.beat() for server in self._servers()))

    def handing_over(self) -> bool:
        return self._replaced and time.monotonic() - max(self._accepted, self._common.used) < _SWITCH_SECONDS

    def step(self) -> float:
        if crash := self._common.crash or (self._further and self._further.crash):
            raise crash
        return _STEP_SECONDS

    def drain(self) -> None:
        if self._further:
            self._further.stop.set()
        drain_all(self._servers())

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _servers(self) -> list[ModelServer]:
        return list(self._further.servers.values()) if self._further else [self._common]

    def _serve(self, bundle: Bundle, runner: Runner) -> ModelServer:
        return ModelServer(self._client, bundle, runner, self.report, self._shards)
