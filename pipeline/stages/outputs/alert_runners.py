"""Keeps a thread for each alert's destination: the configuration file's, and those saved in Redis."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.domain.alerts import AlertRule, DeliveryCounts
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.outputs.alerts.sweeper import GroupSweeper
from tracklane.pipeline.stages.outputs.runner import OutputRunner
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.saved_alerts import SavedAlerts


class _Opened(NamedTuple):
    """The outputs of some rules."""

    runners: list[OutputRunner]
    counts: dict[str, DeliveryCounts]
    troubles: dict[str, str]


class AlertRunners:
    """Opens the alerts' outputs, and replaces those of a saved rule when it changes. It starts no thread."""

    def __init__(
        self,
        servers: Servers,
        scope: Scope,
        settings: OutputSettings,
        sweeper: GroupSweeper,
        cameras: Callable[[], Mapping[str, Camera]],
    ) -> None:
        self._servers, self._scope, self._sweeper, self._cameras = servers, scope, sweeper, cameras
        self._folder, self._store = Path(settings.folder), SavedAlerts(servers.results)
        self._file_names = {rule.name for rule in settings.alerts or ()}
        self._from_file = self._open(settings.alerts or (), sweeper.since)
        self._saved: dict[AlertRule, _Opened] = {}

    @property
    def runners(self) -> list[OutputRunner]:
        return [runner for each in self._all() for runner in each.runners]

    @property
    def counts(self) -> dict[str, DeliveryCounts]:
        """Each destination's totals, by its name."""
        return {name: counts for each in self._all() for name, counts in each.counts.items()}

    @property
    def troubles(self) -> dict[str, str]:
        """Why each saved rule that has no outputs could not be opened."""
        return {name: trouble for each in self._all() for name, trouble in each.troubles.items()}

    def follow_saved(self) -> None:
        """Brings the outputs in step with the saved rules. A run of recordings leaves those alone."""
        if self._scope.shared_since:
            return
        wanted = [rule for name, rule in self._store.rules().items() if name not in self._file_names]
        for rule in self._saved.keys() - set(wanted):
            runners = self._saved[rule].runners
            for runner in runners:
                runner.stopping.set()
            if not any(runner.is_alive() for runner in runners):
                del self._saved[rule]
        # A changed rule waits for its former self, which hands its backlog back.
        busy = {rule.name for rule in self._saved}
        self._saved |= {rule: self._open_saved(rule) for rule in wanted if rule.name not in busy}
        opened = (self._saved[rule] for rule in wanted if rule in self._saved)
        self._sweeper.follow_saved(wanted, (each.group for one in opened for each in one.counts.values()))

    def _all(self) -> list[_Opened]:
        return [self._from_file, *self._saved.values()]

    def _open_saved(self, rule: AlertRule) -> _Opened:
        try:
            return self._open([rule], rule.changed)
        except UserError as error:  # This machine may lack a variable or a file that it names.
            return _Opened([], {}, {f"alert {rule.name}": f"The alert {rule.name} cannot be sent: {error}"})

    def _open(self, rules: Sequence[AlertRule], since: int) -> _Opened:
        if not rules:
            return _Opened([], {}, {})
        # A worker without alerts does not load them.
        from tracklane.pipeline.outputs.alerts.delivery import AlertDelivery  # noqa: PLC0415
        from tracklane.pipeline.outputs.alerts.opening import open_alerts  # noqa: PLC0415

        outputs = list(open_alerts(self._servers, self._scope, rules, self._folder, since))
        counts = {each.name: each.counts for each in outputs if isinstance(each, AlertDelivery)}
        return _Opened([OutputRunner(each, self._cameras) for each in outputs], counts, {})
