"""Removes the consumer groups of destinations that are no longer configured."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from tracklane.pipeline.domain.alerts import AlertRule, Condition, destinations_of, digest, saved_suffix
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.heartbeats import Heartbeat, OutputsHeartbeat
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.transport.alerts import alert_groups, in_force_since
from tracklane.pipeline.transport.connection import RedisClient
from tracklane.pipeline.transport.groups import ConsumerGroup

_SWEEP_SECONDS = 10.0


class GroupSweeper:
    """Runs in every outputs worker, so that a rule that comes back is not sent what happened meanwhile."""

    def __init__(self, client: RedisClient, settings: OutputSettings) -> None:
        """A worker without a configuration file leaves the groups of shared cameras alone."""
        self.others: Sequence[Heartbeat] = ()
        """The other outputs workers. The groups that they use on shared cameras stay."""
        self._client, self._has_file = client, settings.alerts is not None
        self._conditions = {each.group: each.rule.when for each in destinations_of(settings.alerts or ())}
        self._saved: dict[str, Condition] | None = None
        self._saved_groups: set[str] = set()
        self._swept: set[str] = set()
        self._cleared_at = -math.inf
        self.since = settings.alerts_since
        """Since when these groups have been wanted, in microseconds on Redis's clock."""
        if self._has_file and not self.since:
            wanted = sorted((group, when.cameras) for group, when in self._conditions.items())
            self.since = in_force_since(client, digest(wanted))

    def follow_saved(self, rules: Iterable[AlertRule], groups: Iterable[str]) -> None:
        """Takes the rules that are saved in Redis, and the groups that this worker has opened for them."""
        self._saved = {rule.group_suffix: rule.when for rule in rules}
        self._saved_groups = set(groups)

    def sweep(self, cameras: Mapping[str, Camera]) -> None:
        """Looks at each camera when it is new, and now and then afterwards."""
        if time.monotonic() - self._cleared_at > _SWEEP_SECONDS:
            self._swept, self._cleared_at = set(), time.monotonic()
        due = cameras.keys() - self._swept
        workers = [each for each in self.others if isinstance(each, OutputsHeartbeat)]
        in_use = {counts.group for worker in workers for counts in worker.alerts.values()}
        for stream, groups in alert_groups(self._client, due).items():
            for group in groups:
                if not self._is_wanted(group, cameras[stream.camera], in_use):
                    ConsumerGroup(self._client, group).destroy(stream)
        self._swept.update(due)

    def _is_wanted(self, group: str, camera: Camera, in_use: Collection[str]) -> bool:
        if suffix := saved_suffix(group):
            return self._is_saved(group, suffix, camera)
        if group in self._conditions:
            return self._conditions[group].covers(camera.name)
        return not camera.owner and (group in in_use or not self._has_file)

    def _is_saved(self, group: str, suffix: str, camera: Camera) -> bool:
        if self._saved is None:
            return True
        if suffix not in self._saved or not self._saved[suffix].covers(camera.name):
            return False
        # A rule that could not be opened keeps its backlogs.
        return group in self._saved_groups or suffix not in map(saved_suffix, self._saved_groups)
