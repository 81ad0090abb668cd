"""Finds the results of the pipeline that is running, or that last ran, for `tracklane report`."""

import logging
from pathlib import Path

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.outputs import HISTORY_FILE
from tracklane.pipeline.domain.redaction import HIDDEN, redact
from tracklane.pipeline.outputs.history.database import HistoryUnavailable
from tracklane.pipeline.outputs.reports.sources import Sources
from tracklane.pipeline.supervisor.state_folder import LastRun, StateFolder
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.heartbeats import working

log = logging.getLogger(__name__)


def add_pipeline(
    sources: Sources, state: StateFolder, redis_url: str | None, queue_url: str | None, use_history: bool
) -> None:
    """Adds the history of the pipeline that the options name, or its events where that cannot be read."""
    last = state.last_run()
    if last and redis_url and last.redis != redact(redis_url):
        last = None
    try:
        servers = Servers.connect(*state.redis_urls(redis_url, queue_url))
    except (UserError, *REDIS_ERRORS):
        if redis_url and not last:
            raise
        _add_stopped(sources, state, last, use_history)
        return
    locations = _announced(servers) or {last.history or "" if last else ""}
    if use_history and all(locations):
        try:
            for location in sorted(locations):
                sources.add_history(_with_password(location, last))
            sources.folders.append(Path(last.folder) if last else state.path)
            return
        except UserError as error:
            sources.opened.clear()
            log.warning("%s This report has only the events that are still in Redis.", error)
    sources.add_redis(servers.results)


def _announced(servers: Servers) -> set[str]:
    """Returns the location of each outputs worker's history, which is empty for one that keeps none."""
    try:
        return {worker.history for worker in working(servers.queues, "outputs")}
    except REDIS_ERRORS:  # The queues' server may be down while the results' is up.
        return set()


def _add_stopped(sources: Sources, state: StateFolder, last: LastRun | None, use_history: bool) -> None:
    if last and last.history and use_history:
        sources.add_history(last.history)
        sources.folders.append(Path(last.folder))
    elif last and last.out:
        sources.add_paths([Path(last.out)], use_history)
    elif not last and use_history and (state.path / HISTORY_FILE).is_file():
        sources.add_history(str(state.path / HISTORY_FILE))
    else:
        raise HistoryUnavailable(
            f"No `tracklane run` is using {state.path}, and none has left a history there. Give the folder "
            "that `run --out` wrote, or --history, --state-dir or --redis."
        )


def _with_password(location: str, last: LastRun | None) -> str:
    """Completes a heartbeat's location. Without a password, PostgreSQL's client looks for its own."""
    if last and last.history and redact(last.history) == location:
        return last.history
    return location.replace(f":{HIDDEN}@", "@", 1)
