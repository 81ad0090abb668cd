"""The outputs stage: a thread for each destination, and a loop that tells them which cameras there are."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.ownership import Roster, Scope
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, OutputsHeartbeat
from tracklane.pipeline.domain.outputs import FINISH_SECONDS, OutputSettings
from tracklane.pipeline.domain.redaction import redact
from tracklane.pipeline.outputs.alerts.sweeper import GroupSweeper
from tracklane.pipeline.outputs.evidence.output import EvidenceOutput
from tracklane.pipeline.outputs.history.recorder import HistoryRecorder
from tracklane.pipeline.outputs.history.upkeep import HistoryUpkeep
from tracklane.pipeline.outputs.output import Output
from tracklane.pipeline.stages.outputs.alert_runners import AlertRunners
from tracklane.pipeline.stages.outputs.files import file_outputs
from tracklane.pipeline.stages.outputs.runner import OutputRunner
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers

_REFRESH_SECONDS = 0.5


class OutputsStage:
    """Hands the results of the cameras in a scope to each destination. It is a `cluster.worker.Stage`."""

    def __init__(
        self, servers: Servers, scope: Scope, settings: OutputSettings, former: Heartbeat | None = None
    ) -> None:
        """`former` is the heartbeat of the stage that this one replaces, in the same worker."""
        self.heartbeat = OutputsHeartbeat(owner=scope.owner, history=redact(settings.history_location or ""))
        self.heartbeat.folder = settings.folder
        self.heartbeat.rules = [rule.without_secrets() for rule in settings.alerts or ()]
        if former:
            self.heartbeat.id, self.heartbeat.started = former.id, former.started
        self._roster = Roster(servers, scope, with_ended=True)
        self._cameras: Mapping[str, Camera] = {}
        outputs = list(file_outputs(servers, scope, settings, self.heartbeat.id))
        outputs += _open_outputs(servers, scope, settings)
        outputs.append(EvidenceOutput(servers, settings, self.heartbeat.evidence))
        self._sweeper = GroupSweeper(servers.results, settings)
        self._alerts = AlertRunners(servers, scope, settings, self._sweeper, lambda: self._cameras)
        self._runners = [OutputRunner(output, lambda: self._cameras) for output in outputs]
        self._recorders = [output for output in outputs if isinstance(output, HistoryRecorder)]
        if scope.owner is None:
            # Of two that start together, one must see the other before it stores anything.
            heartbeats.announce(servers.queues, self.heartbeat)

    def beat(self, others: Sequence[Heartbeat]) -> None:
        self._roster.read_run()
        self._sweeper.others = others
        for recorder in self._recorders:
            recorder.rival = self.heartbeat.rival_history(others)
        troubles = {runner.name: runner.trouble for runner in self._all_runners()}
        self.heartbeat.troubles, self.heartbeat.alerts = troubles | self._alerts.troubles, self._alerts.counts

    def handing_over(self) -> bool:
        return False

    def step(self) -> float:
        self._cameras = self._roster.cameras()
        self._alerts.follow_saved()
        self._sweeper.sweep(self._cameras)
        for runner in self._all_runners():
            if runner.crash:
                raise runner.crash
            if runner.ident is None:
                runner.start()
        return _REFRESH_SECONDS

    def drain(self) -> None:
        """Finishes every output. Raises `UserError` if one has left results in Redis."""
        with contextlib.suppress(*REDIS_ERRORS):
            self.step()
        runners = self._all_runners()
        for runner in runners:
            runner.stopping.set()
        deadline = time.monotonic() + FINISH_SECONDS
        for runner in runners:
            if runner.is_alive():
                runner.join(max(0.0, deadline - time.monotonic()))
        for runner in runners:
            if runner.crash:
                raise runner.crash
            if not runner.has_finished:
                raise UserError(runner.trouble or f"The output {runner.name} could not finish.")

    def cameras(self) -> Sequence[Camera]:
        return ()

    def _all_runners(self) -> list[OutputRunner]:
        return [*self._runners, *self._alerts.runners]


def _open_outputs(servers: Servers, scope: Scope, settings: OutputSettings) -> Iterator[Output]:
    if settings.history_location:
        is_lasting = not scope.shared_since  # A run of recordings leaves the other cameras alone.
        yield (recorder := HistoryRecorder(servers.results, settings, takes_strays=is_lasting))
        yield HistoryUpkeep(servers.results, settings, recorder)
