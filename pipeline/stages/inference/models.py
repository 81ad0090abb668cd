"""Loads and unloads an inference worker's models while it serves.

A worker needs its default model, each model or function that a camera names or that `model set` requests, and
the teacher of each student among those. A model is loaded once, whatever it is called, so all its cameras
share batches.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle
from tracklane.pipeline.cluster.ownership import Roster
from tracklane.pipeline.config.reconcile import check_models
from tracklane.pipeline.domain.attributes import SecondStage
from tracklane.pipeline.domain.cameras import MAX_MODELS, Camera
from tracklane.pipeline.domain.heartbeats import DefaultModel, ModelRequest
from tracklane.pipeline.stages.inference.runners import FunctionRunner, function_bundle, open_serving_runner
from tracklane.pipeline.stages.inference.server import ModelServer, drain_all
from tracklane.pipeline.stages.inference.smoke_test import smoke_test, smoke_test_in_child
from tracklane.pipeline.transport.connection import REDIS_ERRORS
from tracklane.pipeline.transport.request_queues import ServedModel

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30.0
"""The time between attempts to load a model that was refused."""
_LINGER_SECONDS = 10.0
"""The grace period for which an unneeded model stays loaded, so that decoders can switch without a gap."""


class LoadedModels(NamedTuple):
    """A snapshot of the models that a worker serves or has refused, from which its heartbeat is filled in."""

    default: ModelServer
    servers: Sequence[ModelServer]
    """Every model's server, the default model's included."""
    named: dict[str, ServedModel]
    refusals: dict[str, str]


def check_default_model(bundle: Bundle, cameras: Iterable[Camera]) -> None:
    """Refuses a new default model that lacks a class which a camera without a model of its own asks for."""
    # Their second-stage models are not in question, and are refused one by one.
    using_it = [camera.options for camera in cameras if not camera.options.model]
    check_models(using_it, bundle.manifest, second_stages=False)


class ModelLoader:
    """Keeps the needed models loaded. It works in a thread of its own, since a download may take minutes."""

    def __init__(
        self,
        default: ModelServer,
        roster: Roster,
        read_requests: Callable[[], Sequence[ModelRequest]],
        serve: Callable[[Bundle, Runner], ModelServer],
        backend: str,
        device: int | None,
    ) -> None:
        self.loaded = LoadedModels(default, [default], {}, {})
        """Replaced whole after each change, so that other threads can read it."""
        self.crash: Exception | None = None
        self.stop = threading.Event()
        self._roster = roster
        self._read_requests = read_requests
        self._serve = serve
        self._backend, self._device = backend, device
        self._default = default
        self._servers = {default.model.digest: default}
        self._named: dict[str, ModelServer] = {}
        self._refusals: dict[str, str] = {}
        self._last_needed = {default: time.monotonic()}
        self._tested_requests: set[str] = set()
        self._tests_in_child = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        # What the models were last loaded for, and when.
        self._cameras: dict[str, Camera] | None = None
        self._request_ids: list[str] = []
        self._run_model: DefaultModel | None = None
        self._loaded_at = 0.0

    def start(self) -> None:
        """Loads the models that are needed at present, and then follows changes in the background."""
        self._update()
        self._thread.start()

    def _follow(self) -> None:
        try:
            while not self.stop.wait(_POLL_SECONDS):
                with contextlib.suppress(*REDIS_ERRORS):
                    self._update()
        except Exception as error:
            self.crash = error

    def _update(self) -> None:
        self._roster.read_run()
        cameras, requests = self._roster.cameras(), self._read_requests()
        run_model = self._roster.run.default_model if self._roster.run else None
        request_ids = [request.id for request in requests]
        changed = cameras is not self._cameras or request_ids != self._request_ids
        retry = bool(self._refusals) and time.monotonic() - self._loaded_at > _RETRY_SECONDS
        if changed or retry or run_model != self._run_model:
            self._load_needed(cameras, requests, run_model)
            self._cameras = cameras
            self._request_ids = request_ids
            self._run_model = run_model
            self._loaded_at = time.monotonic()
        for name, server in list(self._named.items()):
            if server.crash and server is not self._default:
                self._refuse(name, f"The model {server.model.manifest.name} failed: {cause_of(server.crash)}")
                del self._named[name]
        unneeded = self._remove_unneeded()
        self._publish()
        drain_all(unneeded)

    def _load_needed(
        self, cameras: dict[str, Camera], requests: Sequence[ModelRequest], run_model: DefaultModel | None
    ) -> None:
        """Loads every needed model. Names are looked up afresh, as a folder's model may be trained again."""
        named_before = self._named
        self._named, self._refusals = {}, {}
        self._tested_requests &= {request.id for request in requests}
        # While the worker is starting, no camera depends on it yet, and child processes would only delay it.
        # But a requested model that crashes it would do so again after every restart.
        self._tests_in_child = self._thread.is_alive() or bool(requests)
        if run_model and run_model.digest in self._servers:
            self._default = self._servers[run_model.digest]
        elif run_model and run_model != self._run_model:  # This worker missed the request for it.
            with self._refusing(run_model.folder):
                bundle = get_bundle(run_model.folder)
                self._default = self._load(bundle, bundle.manifest.input.sizes)

        for name in dict.fromkeys(each.options.model for each in cameras.values() if each.options.model):
            if name in named_before:
                self._named[name] = named_before[name]  # It serves on if its successor is refused.
            with self._refusing(name):
                bundle = get_bundle(name)
                self._named[name] = self._load(bundle, bundle.manifest.input.sizes[:1])

        for stage in dict.fromkeys(
            stage for each in cameras.values() for stage in each.options.second_stages
        ):
            if stage.served_name in named_before:
                self._named[stage.served_name] = named_before[stage.served_name]
            with self._refusing(stage.served_name):
                self._named[stage.served_name] = self._load_second_stage(stage)

        for request in requests:
            with self._refusing(request.id):
                self._named[request.id] = self._load_requested(request, cameras)

        for student in [self._default, *self._named.values()]:
            if teacher := student.model.manifest.teacher:
                with self._refusing(teacher.digest):
                    server = self._servers.get(teacher.digest) or self._load(student.bundle.teacher(), ())
                    self._named[teacher.digest] = server
                    # Another student's copy of this teacher may have been damaged.
                    self._refusals.pop(teacher.digest, None)

    def _load_second_stage(self, stage: SecondStage) -> ModelServer:
        if stage.kind != "function":
            bundle = get_bundle(stage.source, task=stage.kind)
            return self._load(bundle, bundle.manifest.input.sizes)
        bundle = function_bundle(stage.source)
        return self._servers.get(bundle.digest) or self._start(bundle, FunctionRunner(stage.source))

    def _load_requested(self, request: ModelRequest, cameras: dict[str, Camera]) -> ModelServer:
        """Returns the server of a model that `model set` asks for, once it has passed every check."""
        bundle = get_bundle(request.model)
        sizes = bundle.manifest.input.sizes if request.as_default else bundle.manifest.input.sizes[:1]
        if request.as_default:
            check_default_model(bundle, cameras.values())
        if request.id not in self._tested_requests:
            # A model that is served already may have come from another copy, or been tested at fewer sizes.
            if bundle.manifest.teacher:
                bundle.teacher().verify()
            if bundle.digest in self._servers:
                smoke_test_in_child(bundle, sizes, self._backend, self._device)
        server = self._load(bundle, sizes)
        self._tested_requests.add(request.id)
        return server

    def _load(self, bundle: Bundle, test_sizes: Sequence[Size]) -> ModelServer:
        """Returns a model's server. A new one is started once the model passes the smoke test."""
        if bundle.digest in self._servers:
            return self._servers[bundle.digest]
        if len(self._servers) >= MAX_MODELS:
            raise UserError(f"An inference worker serves {MAX_MODELS} models at most.")
        if self._tests_in_child:
            smoke_test_in_child(bundle, test_sizes, self._backend, self._device)
        runner = open_serving_runner(bundle, self._backend, self._device)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(runner.close)
            smoke_test(bundle.manifest, runner, test_sizes)
            on_failure.pop_all()
        return self._start(bundle, runner)

    def _start(self, bundle: Bundle, runner: Runner) -> ModelServer:
        server = self._servers[bundle.digest] = self._serve(bundle, runner)
        # The heartbeat must hold its batches, and a drain must find it, while other models load.
        self.loaded = self.loaded._replace(servers=list(self._servers.values()))
        return server

    @contextlib.contextmanager
    def _refusing(self, name: str) -> Iterator[None]:
        """A context that catches any error in loading a model, and records it in the refusals under `name`.

        One model that fails must not stop the cameras that use others.
        """
        try:
            yield
        except Exception as error:
            self._refuse(name, cause_of(error))

    def _refuse(self, name: str, cause: str) -> None:
        if self.loaded.refusals.get(name) != cause:
            log.warning("%s", cause)
        self._refusals[name] = cause

    def _needed(self) -> set[ModelServer]:
        return {self._default, *self._named.values()}

    def _remove_unneeded(self) -> list[ModelServer]:
        """Removes and returns each unneeded model's server that has crashed or is past its grace period."""
        needed, now = self._needed(), time.monotonic()
        self._last_needed |= dict.fromkeys(needed, now)
        unneeded = [
            server
            for server in self._servers.values()
            if server not in needed and (server.crash or now - self._last_needed[server] > _LINGER_SECONDS)
        ]
        for server in unneeded:
            del self._servers[server.model.digest]
            self._last_needed.pop(server, None)
        return unneeded

    def _publish(self) -> None:
        """Updates `loaded`. An unneeded model that is in its grace period is listed under its digest."""
        needed = self._needed()
        lingering = {digest: server for digest, server in self._servers.items() if server not in needed}
        named = {name: server.model for name, server in (lingering | self._named).items()}
        self.loaded = LoadedModels(self._default, list(self._servers.values()), named, dict(self._refusals))
