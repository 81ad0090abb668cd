"""Keeps a run in step with its configuration file."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tracklane.engines import DEFAULT_MODEL
from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import Config
from tracklane.pipeline.config.reconcile import cameras_of, check_models, check_running, follow
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.heartbeats import Heartbeat
from tracklane.pipeline.transport.model_requests import ModelRequest, ModelRequests
from tracklane.pipeline.transport.registry import Registry

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5

Stamp = tuple[int, int, int] | None


class ConfigFile(NamedTuple):
    path: Path
    load: Callable[[], Config]
    """With the command's options laid over it."""
    first: Config
    stamp: Stamp
    """From before it was first read."""


def stamp_of(path: Path) -> Stamp:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_size, facts.st_ino


class ConfigWatch(threading.Thread):
    """In a thread of its own, since checking a new camera can take seconds."""

    def __init__(self, file: ConfigFile, servers: Servers, report: Heartbeat) -> None:
        """The workers take their defaults from the run's `report`."""
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self._file, self._servers, self._report = file, servers, report
        self._model = file.first.model

    def run(self) -> None:
        applied = seen = self._file.stamp
        while not self.stop.wait(_POLL_SECONDS):
            # An editor may empty the file before it writes, so a change must stand for a moment.
            previous, seen = seen, stamp_of(self._file.path)
            if seen != previous or seen == applied:
                continue
            try:
                if seen and seen[1]:
                    self._apply(self._file.load())
            except UserError as error:
                log.warning("The configuration stays as it was: %s", error)
            except REDIS_ERRORS:
                continue
            applied = seen

    def _apply(self, config: Config) -> None:
        registry = Registry(self._servers.results)
        cameras = cameras_of(config.cameras, registry.cameras())
        chosen = [config.defaults, *(each.options.over(config.defaults) for each in cameras)]
        if config.model == self._model:
            check_running(self._servers, chosen, self._report.id)
        else:
            check_models(chosen, None)
        if self.stop.is_set():
            return
        for change in follow(registry, cameras, self._report.id):
            log.info("%s", change)
        self._report.defaults = config.defaults
        if config.model != self._model:
            name = config.model or DEFAULT_MODEL
            ModelRequests(self._servers.queues, self._report.id).ask(ModelRequest(name, name))
            self._model = config.model
