"""The inference stage. It holds no camera state, so any worker can take any picture."""

import math
import time
from collections.abc import Sequence
from typing import Self

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.pipeline.cluster.ownership import Roster, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, ModelRequest
from tracklane.pipeline.stages.inference.models import LoadedModels, ModelLoader, check_default_model
from tracklane.pipeline.stages.inference.runners import open_serving_runner
from tracklane.pipeline.stages.inference.server import ModelServer, drain_all
from tracklane.pipeline.stages.inference.smoke_test import smoke_test
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import RedisClient, Servers
from tracklane.pipeline.transport.heartbeats import InferenceHeartbeat
from tracklane.pipeline.transport.request_queues import ServedModel

_STEP_SECONDS = 0.5
_SWITCH_SECONDS = 2.0
"""A stopping worker that is idle for this long assumes that the decoders have switched to another model."""


class InferenceStage:
    """Serves a default model, and after `load_on_demand` every other model that its cameras need."""

    def __init__(
        self, client: RedisClient, bundle: Bundle, runner: Runner, owner: str | None = None, shards: int = 1
    ) -> None:
        model = ServedModel(bundle.digest, bundle.manifest, shards)
        self.heartbeat = InferenceHeartbeat(default_model=model, owner=owner, backend=runner.description)
        self._client, self._shards = client, shards
        default = self._serve(bundle, runner)
        self._models: ModelLoader | LoadedModels = LoadedModels(default, [default], {}, {})
        self._peers_have_other_model = False
        self._last_accepting = -math.inf

    @classmethod
    def open(
        cls, servers: Servers, scope: Scope, bundle: Bundle, backend: str, device: int | None, shards: int
    ) -> Self:
        """Returns a running stage, with `bundle` as its default model and others loaded on demand.

        If other workers have a different default model, the cameras will move to `bundle` when those workers
        stop. So `bundle` is then tested first, and a `UserError` keeps a bad model from replacing a good one.
        """
        runner = open_serving_runner(bundle, backend, device)
        roster = Roster(servers, scope)
        workers = heartbeats.working(servers.queues, "inference")
        if any(each.owner == scope.owner and each.default_model.digest != bundle.digest for each in workers):
            roster.read_run()
            check_default_model(bundle, roster.cameras().values())
            smoke_test(bundle.manifest, runner, bundle.manifest.input.sizes)
            if bundle.manifest.teacher:
                bundle.teacher().verify()
        stage = cls(servers.queues, bundle, runner, scope.owner, shards)
        stage.load_on_demand(roster, backend, device)
        return stage

    def load_on_demand(self, roster: Roster, backend: str = "auto", device: int | None = None) -> None:
        """Also serves per-camera models, teachers and requested models, and follows the run's default."""
        default = self._loaded.default
        self._models = ModelLoader(default, roster, self._read_requests, self._serve, backend, device)
        self._models.start()

    def beat(self, others: Sequence[Heartbeat]) -> None:
        loaded, heartbeat = self._loaded, self.heartbeat
        heartbeat.default_model = loaded.default.model
        heartbeat.backend = loaded.default.backend
        heartbeat.named_models = loaded.named
        heartbeat.refusals = loaded.refusals
        peer_models = [
            each.default_model
            for each in others
            if isinstance(each, InferenceHeartbeat) and each.accepting and each.owner == heartbeat.owner
        ]
        self._peers_have_other_model = bool(peer_models) and heartbeat.default_model not in peer_models
        if heartbeat.accepting:
            self._last_accepting = time.monotonic()
        heartbeat.record_lag(max(server.beat() for server in loaded.servers))

    def handing_over(self) -> bool:
        idle_seconds = time.monotonic() - max(self._last_accepting, self._loaded.default.last_used)
        return self._peers_have_other_model and idle_seconds < _SWITCH_SECONDS

    def step(self) -> float:
        if crash := self._loaded.default.crash:
            raise crash
        if isinstance(self._models, ModelLoader) and self._models.crash:
            raise self._models.crash
        return _STEP_SECONDS

    def drain(self) -> None:
        if isinstance(self._models, ModelLoader):
            self._models.stop.set()
        drain_all(self._loaded.servers)

    def cameras(self) -> Sequence[Camera]:
        return ()

    @property
    def _loaded(self) -> LoadedModels:
        return self._models.loaded if isinstance(self._models, ModelLoader) else self._models

    def _read_requests(self) -> list[ModelRequest]:
        requests = heartbeats.working(self._client, "model-request")
        return [request for request in requests if request.is_for(self.heartbeat)]

    def _serve(self, bundle: Bundle, runner: Runner) -> ModelServer:
        return ModelServer(self._client, bundle, runner, self.heartbeat, self._shards)
