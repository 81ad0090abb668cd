"""Runs a bundle on a GPU with TensorRT."""

import logging
import threading
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends.cuda import open_gpu
from tracklane.engines.backends.tensorrt import compiler as tensorrt
from tracklane.engines.backends.tensorrt.session import LANES, Session
from tracklane.engines.bundle import GRAPH_OUTPUTS, Bundle
from tracklane.engines.checks import Checker
from tracklane.engines.errors import UserError
from tracklane.engines.files import cache_lock, write_to_cache
from tracklane.engines.manifest import Size

log = logging.getLogger(__name__)


class TensorRtRunner:
    """A `Runner` that takes each input size's engine from the bundle or the cache, or else builds it.

    Given a `precision`, it builds the bundle's graph in that, whatever engines the bundle has.
    """

    on_gpu = True
    lanes = LANES

    def __init__(self, bundle: Bundle, device: int, precision: str | None = None) -> None:
        self._bundle = bundle
        self._library = tensorrt.library()
        self._gpu = open_gpu(device)
        self._build = None if precision else bundle.manifest.build_for("tensorrt")
        built = self._build.precision if self._build else None
        self.precision = precision or built or tensorrt.DEFAULT_PRECISION
        self.description = f"{self._library.name} on {self._gpu.name} ({self.precision})"
        self.max_batch = tensorrt.max_batch(bundle)
        self._target = self._library.target(self._gpu.name)
        with self._gpu.current():
            self._runtime = self._library.api.Runtime(self._library.logger)
        self._sessions: dict[Size, Session] = {}
        self._preparing = defaultdict[Size, threading.Lock](threading.Lock)
        self._loading = threading.Lock()

    def prepare(self, size: Size) -> None:
        if size not in self._sessions:
            with self._preparing[size]:
                if size not in self._sessions:
                    self._sessions[size] = self._from_bundle(size) or self._from_cache(size)

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        size = Size(*pictures.shape[1:3])
        self.prepare(size)
        return self._sessions[size].run(pictures)

    def layer_precisions(self, size: Size) -> Counter[str]:
        self.prepare(size)
        return self._sessions[size].layer_precisions(size)

    def close(self) -> None:
        while self._sessions:
            _, session = self._sessions.popitem()
            session.close()
        with self._gpu.current():
            del self._runtime

    def _from_bundle(self, size: Size) -> Session | None:
        """Loads the bundle's own engine for `size`, if it has one that runs here."""
        build, name = self._build, tensorrt.engine_file(size)
        if build is None or name not in self._bundle.manifest.checksums:
            return None
        if build.target not in (self._target, self._library.target(tensorrt.ANY_RTX_GPU)):
            log.info("The bundle's %s engine is by %s, and this is %s.", size, build.target, self._target)
            return None
        self._bundle.verify(name)
        if (session := self._load((self._bundle.folder / name).read_bytes())) is None:
            log.info("The bundle's %s engine does not load here: %s", size, self._library.last_error())
        return session

    def _from_cache(self, size: Size) -> Session:
        """Loads the cached engine for `size`, or builds, checks and caches one."""
        path = tensorrt.cache_file(self._bundle.digest, self._target, size, self.precision, suffix=".engine")
        with cache_lock(path):  # Workers on GPUs of one kind build once between them.
            if path.exists() and (session := self._load(path.read_bytes())):
                return session
            log.info("Building the %s engine from the bundle's graph. This takes minutes, once.", size)
            with self._gpu.current():
                plan = tensorrt.compile_engine(self._bundle, size, self.precision, self._gpu.name)
            if (session := self._load(plan)) is None:
                raise UserError(f"{self.description} cannot load its engine: {self._library.last_error()}")
            self._check(session, size)
            write_to_cache(path, plan)
            return session

    def _load(self, plan: bytes) -> Session | None:
        """Loads a serialised engine. Returns None if TensorRT refuses it."""
        with self._loading, self._gpu.current():
            engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            return None
        output = GRAPH_OUTPUTS[self._bundle.manifest.task]
        return Session(self._gpu, engine, self.description, self.precision, output)

    def _check(self, session: Session, size: Size) -> None:
        """Checks a new engine against the CPU reference. Builds differ, so no cached verdict covers it."""
        try:
            Checker.on_samples(self._bundle, session).check(session, size)
        except BaseException:
            session.close()
            raise
