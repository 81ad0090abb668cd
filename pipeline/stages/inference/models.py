"""The models that a worker serves besides its common one: those that cameras name, and their teachers.

Each is loaded once, whatever it is called, so all its cameras share batches.
"""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import Detector
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.store import get_bundle
from tracklane.pipeline.cluster.ownership import Roster
from tracklane.pipeline.domain.cameras import MAX_MODELS, Camera
from tracklane.pipeline.stages.inference.server import ModelServer, drain_all
from tracklane.pipeline.stages.inference.smoke_test import try_out
from tracklane.pipeline.transport.connection import REDIS_ERRORS
from tracklane.pipeline.transport.request_queues import ServedModel

log = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 30.0
_LINGER_SECONDS = 10.0
"""A model is kept so long after the last camera named it, since its successor may fail."""


class FurtherModels:
    def __init__(
        self,
        common: ModelServer,
        roster: Roster,
        open_runner: Callable[[Bundle], Runner],
        serve: Callable[[Bundle, Runner], ModelServer],
    ) -> None:
        """Loads what is wanted now, and goes on in a thread, since a download may take minutes."""
        self.servers = {common.model.digest: common}
        self.offer: tuple[dict[str, ServedModel], dict[str, str]] = {}, {}
        """As `Heartbeat.further` and `Heartbeat.unusable`."""
        self.crash: Exception | None = None
        self.stop = threading.Event()
        self._common, self._roster, self._open_runner, self._serve = common, roster, open_runner, serve
        self._named: dict[str, ModelServer] = {}
        self._unusable: dict[str, str] = {}
        self._last_wanted: dict[ModelServer, float] = {}
        self._seen: dict[str, Camera] | None = None
        self._loaded = 0.0
        self._update()
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        try:
            while not self.stop.wait(_POLL_SECONDS):
                with contextlib.suppress(*REDIS_ERRORS):
                    self._update()
        except Exception as error:
            self.crash = error

    def _update(self) -> None:
        self._roster.read_defaults()
        cameras = self._roster.cameras()
        if cameras is not self._seen or (self._unusable and time.monotonic() - self._loaded > _RETRY_SECONDS):
            self._load_all(cameras)
        for name, server in list(self._named.items()):
            if server.crash and server is not self._common:
                self._refuse(name, f"The model {server.model.manifest.name} failed: {cause_of(server.crash)}")
                del self._named[name]
        wanted, now = {self._common, *self._named.values()}, time.monotonic()
        self._last_wanted |= dict.fromkeys(wanted, now)
        unwanted = [
            server
            for server in self.servers.values()
            if server not in wanted and (server.crash or now - self._last_wanted[server] > _LINGER_SECONDS)
        ]
        for server in unwanted:
            self._last_wanted.pop(server, None)
        self.servers = {digest: each for digest, each in self.servers.items() if each not in unwanted}
        self._publish()
        drain_all(unwanted)

    def _load_all(self, cameras: dict[str, Camera]) -> None:
        """Each name is looked up again, since its folder may hold a model that was trained anew."""
        before, self._named, self._unusable = self._named, {}, {}
        for name in dict.fromkeys(filter(None, (camera.options.model for camera in cameras.values()))):
            if not self._load(name, functools.partial(get_bundle, name), tried=True) and name in before:
                self._named[name] = before[name]
        for student in [self._common, *self._named.values()]:
            if (teacher := student.model.manifest.teacher) and teacher.digest in self.servers:
                self._named[teacher.digest] = self.servers[teacher.digest]
            elif teacher:
                self._load(teacher.digest, student.bundle.teacher, tried=False)
        self._seen, self._loaded = cameras, time.monotonic()

    def _load(self, name: str, open_bundle: Callable[[], Bundle], tried: bool) -> bool:
        try:
            bundle = open_bundle()
            if bundle.digest not in self.servers:
                self.servers = self.servers | {bundle.digest: self._start(bundle, tried)}
        except Exception as error:  # One camera's model must not stop the other cameras.
            self._refuse(name, cause_of(error))
            return False
        self._named[name] = self.servers[bundle.digest]
        self._unusable.pop(name, None)  # Another student's copy of this teacher may be damaged.
        return True

    def _start(self, bundle: Bundle, tried: bool) -> ModelServer:
        if len(self.servers) >= MAX_MODELS:
            raise UserError(f"An inference worker serves {MAX_MODELS} models at most.")
        runner = self._open_runner(bundle)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(runner.close)
            if tried:
                try_out(Detector(bundle.manifest, runner), bundle.manifest.input.sizes[:1])
            on_failure.pop_all()
        return self._serve(bundle, runner)

    def _refuse(self, name: str, cause: str) -> None:
        if self.offer[1].get(name) != cause:
            log.warning("%s", cause)
        self._unusable[name] = cause

    def _publish(self) -> None:
        """A model that lingers is offered by its digest."""
        named = {self._common, *self._named.values()}
        lingering = {digest: each for digest, each in self.servers.items() if each not in named}
        self.offer = (
            {name: each.model for name, each in (lingering | self._named).items()},
            dict(self._unusable),
        )
