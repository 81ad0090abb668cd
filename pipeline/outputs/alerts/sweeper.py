"""Removes the consumer groups of destinations that are no longer configured."""

import math
import time
from collections.abc import Mapping, Sequence

from tracklane.pipeline.domain.alerts import destinations_of, digest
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
        self._swept: set[str] = set()
        self._cleared_at = -math.inf
        self.since = settings.alerts_since
        """Since when these groups have been wanted, in microseconds on Redis's clock."""
        if self._has_file and not self.since:
            wanted = sorted((group, when.cameras) for group, when in self._conditions.items())
            self.since = in_force_since(client, digest(wanted))

    def sweep(self, cameras: Mapping[str, Camera]) -> None:
        """Looks at each camera when it is new, and now and then afterwards."""
        if time.monotonic() - self._cleared_at > _SWEEP_SECONDS:
            self._swept, self._cleared_at = set(), time.monotonic()
        due = [name for name in cameras.keys() - self._swept if self._has_file or cameras[name].owner]
        workers = [each for each in self.others if isinstance(each, OutputsHeartbeat)]
        in_use = {counts.group for worker in workers for counts in worker.alerts.values()}
        for stream, groups in alert_groups(self._client, due).items():
            for group in groups:
                if group in self._conditions:
                    is_wanted = self._conditions[group].covers(stream.camera)
                else:
                    is_wanted = group in in_use and not cameras[stream.camera].owner
                if not is_wanted:
                    ConsumerGroup(self._client, group).destroy(stream)
        self._swept.update(due)
