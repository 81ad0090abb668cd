"""Keeps a run in step with its configuration file."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.pipeline.config.file import Config
from tracklane.pipeline.config.model_spec import ModelSpec
from tracklane.pipeline.config.model_switch import ModelRefused, RunMissing, set_default_model
from tracklane.pipeline.config.reconcile import cameras_of, check_models, check_running, reconcile_cameras
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.heartbeats import RunHeartbeat
from tracklane.pipeline.transport.connection import REDIS_ERRORS, Servers
from tracklane.pipeline.transport.registry import Registry

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Stamp(NamedTuple):
    """The facts about a file that change when it is written or replaced."""

    modified_ns: int
    size: int
    inode: int


class ConfigFile(NamedTuple):
    """A run's configuration file, and what it held when the run started."""

    path: Path
    load: Callable[[], Config]
    """Reads the file, and applies the command's options."""
    first: Config
    stamp: Stamp | None
    """Taken before the file was first read, so that no change is missed."""


def stamp_of(path: Path) -> Stamp | None:
    """A file's stamp, or None if the file is missing."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return Stamp(facts.st_mtime_ns, facts.st_size, facts.st_ino)


class ConfigWatch(threading.Thread):
    """Applies each change to the file. It is a thread, since checking a new camera can take seconds."""

    def __init__(self, file: ConfigFile, servers: Servers, heartbeat: RunHeartbeat) -> None:
        """New defaults are put in the run's `heartbeat`, from which the workers take them."""
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self.applied = file.first
        """The newest configuration that was accepted."""
        self._file = file
        self._servers = servers
        self._heartbeat = heartbeat
        self._model = file.first.model
        self._switching = threading.Lock()

    def run(self) -> None:
        applied = seen = self._file.stamp
        while not self.stop.wait(_POLL_SECONDS):
            # An editor may empty the file before it writes, so a change must stand for a moment.
            previous, seen = seen, stamp_of(self._file.path)
            if seen != previous or seen == applied:
                continue
            try:
                if seen and seen.size:
                    self._apply(self._file.load())
            except UserError as error:
                log.warning("The configuration stays as it was: %s", error)
            except REDIS_ERRORS:
                continue
            applied = seen

    def _apply(self, config: Config) -> None:
        registry = Registry(self._servers.results)
        cameras = cameras_of(config.cameras, registry.cameras())
        wanted: list[Camera | CameraOptions] = [config.defaults]
        wanted += [each.with_defaults(config.defaults) for each in cameras]
        if config.model == self._model:
            check_running(self._servers, wanted, self._heartbeat.id)
        else:
            check_models(wanted, None)
        if self.stop.is_set():
            return
        for change in reconcile_cameras(registry, cameras, self._heartbeat.id):
            log.info("%s", change)
        self._heartbeat.defaults = config.defaults
        self.applied = config
        if config.model != self._model:
            self._model = config.model
            # Loading may take minutes, in which later changes to the cameras must still be applied.
            threading.Thread(target=self._switch_model, daemon=True).start()

    def _switch_model(self) -> None:
        """Makes the file's latest model the run's default model, or warns of why it cannot."""
        with self._switching:
            while not self.stop.is_set():
                try:
                    set_default_model(self._servers, ModelSpec(self._model), self._heartbeat.id)
                except (RunMissing, *REDIS_ERRORS):  # This is the run, so it will announce itself again.
                    self.stop.wait(_POLL_SECONDS)
                    continue
                except ModelRefused as error:
                    log.warning("%s", error)
                except (UserError, OSError) as error:
                    log.warning("%s", ModelRefused(str(error)))
                return
