"""What the HTTP API knows of its pipeline: the Redis servers, the history and the folder of evidence."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import Connection

from tracklane.pipeline.config.reconcile import run_defaults
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.heartbeats import OutputsHeartbeat
from tracklane.pipeline.domain.outputs import OutputSettings
from tracklane.pipeline.domain.redaction import HIDDEN
from tracklane.pipeline.outputs.history.database import IN_MEMORY, History, HistoryUnavailable, is_url
from tracklane.pipeline.outputs.history.unstored import JournalTails
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry


class Site:
    """The parts of a pipeline that requests share. Any thread may use it."""

    def __init__(
        self, servers: Callable[[], Servers], outputs: Callable[[], OutputSettings | None], has_token: bool
    ) -> None:
        """`outputs` gives this process's own settings for the outputs stage, if it has any."""
        self.has_token = has_token
        """Without one, any user of the machine may be calling."""
        self.journals = JournalTails()
        self._servers, self._outputs = servers, outputs
        self._of_thread = threading.local()
        self._open_history = functools.lru_cache(maxsize=1)(functools.partial(History, is_reader=True))

    @property
    def servers(self) -> Servers:
        return self._servers()

    @property
    def registry(self) -> Registry:
        """This thread's own registry, which caches the list of cameras until that changes."""
        if not hasattr(self._of_thread, "registry"):
            self._of_thread.registry = Registry(self.servers.results)
        registry: Registry = self._of_thread.registry
        return registry

    def cameras(self) -> list[Camera]:
        """Returns the listed cameras, each with the defaults of its run applied."""
        cameras = list(self.registry.cameras().values())
        one_of_each = {camera.owner: camera for camera in cameras}
        defaults = {owner: run_defaults(self.servers, camera) for owner, camera in one_of_each.items()}
        return [camera.with_defaults(defaults[camera.owner]) for camera in cameras]

    def options_of(self, camera: Camera | None) -> CameraOptions:
        """Returns the options in force for a camera, or for None, those that a new one would get."""
        return (camera.options if camera else CameraOptions()).over(run_defaults(self.servers, camera))

    def outputs_workers(self) -> list[OutputsHeartbeat]:
        return list(heartbeats.working(self.servers.queues, "outputs"))

    def folder(self) -> Path | None:
        """Returns the folder that holds `evidence`, or None if no outputs worker says which that is."""
        if own := self._outputs():
            return Path(own.folder)
        return next((Path(each.folder) for each in self.outputs_workers() if each.folder), None)

    @contextlib.contextmanager
    def history(self) -> Iterator[Connection]:
        """Gives a connection as `History.reading` does. Raises `HistoryUnavailable` if there is none."""
        with contextlib.ExitStack() as stack:
            if (location := self._history_location()) == IN_MEMORY:
                history = stack.enter_context(History(IN_MEMORY))
            else:
                history = self._open_history(location)
            yield stack.enter_context(history.reading())

    def _history_location(self) -> str:
        if own := self._outputs():
            location = own.history_location
            if location and not is_url(location) and not Path(location).exists():
                return IN_MEMORY  # Nothing has been written yet.
        elif workers := self.outputs_workers():
            # Without its password, PostgreSQL's client looks for one in this process's environment.
            location = max(each.history for each in workers).replace(f":{HIDDEN}@", "@", 1)
        else:
            raise HistoryUnavailable("No outputs worker is running, so the history cannot be found.")
        if not location:
            raise HistoryUnavailable("The history is switched off.")
        return location
