"""Finds the history of the pipeline that is running, or that last ran, without opening it."""

from collections.abc import Iterable
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.outputs.reports.request import Request
from tracklane.pipeline.outputs.reports.sources import Sources
from tracklane.pipeline.supervisor.history_finder import add_pipeline
from tracklane.pipeline.supervisor.state_folder import StateFolder
from tracklane.pipeline.transport.connection import RedisClient


class _Locations(Sources):
    """Notes the histories that a report would open, and passes over the events that it would fall back on."""

    def __init__(self) -> None:
        super().__init__(Request(times=Spans(), now=0))
        self.found: list[str] = []

    def add_history(self, location: str) -> None:
        self.found.append(location)

    def add_paths(self, paths: Iterable[Path], use_histories: bool = True) -> None:
        pass

    def add_redis(self, client: RedisClient) -> None:
        pass


def pipeline_history(state_dir: Path, redis_url: str | None, queue_url: str | None) -> str:
    """Returns the location of the history that `report` would read with these options."""
    add_pipeline(locations := _Locations(), StateFolder(state_dir), redis_url, queue_url, use_history=True)
    if not locations.found:
        raise UserError("This pipeline keeps no history. To read another, give its folder or --history.")
    return locations.found[0]
