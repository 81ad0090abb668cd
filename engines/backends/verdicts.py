"""The cache of which back ends passed or failed with which models, so that only the first start finds out.

A verdict is filed under all that could change it: the model, the card or CPU, the driver and the installed
libraries. Reading one imports none of those libraries.
"""

import contextlib
import faulthandler
import hashlib
import importlib.util
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tracklane.engines import gpus
from tracklane.engines.backends.candidates import Candidate
from tracklane.engines.backends.cpu import cpu_identity
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import UserError
from tracklane.engines.files import cache_lock, check_format, write_to_cache
from tracklane.engines.manifest import Size
from tracklane.engines.store import cache_folder

VERDICT_FORMAT = 1
RETRY_SECONDS = 24 * 3600
"""How long an error is remembered. Its cause, such as a missing system library, may show in no version."""
_LIBRARIES = {
    "tensorrt": ("tensorrt", "tensorrt_rtx", "pycuda"),
    "torch": ("torch", "transformers", "timm"),
    "openvino": ("openvino",),
}
"""The modules on whose installed copies each back end's verdicts depend."""
_watching_for_crash = threading.Lock()
"""Held while crashes are recorded for a verdict, since a process has only one fault handler."""


class Verdict(Struct, frozen=True, kw_only=True):
    """The outcome of trying one candidate with one model."""

    format: int = VERDICT_FORMAT
    model: str
    backend: str
    precision: str | None
    gpu: str | None
    """The card's name, or None for the CPU."""
    environment: str
    """A digest of the hardware, the driver and the installed libraries."""
    passed: tuple[Size, ...] = ()
    """The input sizes whose engines passed the check."""
    failure: str = ""
    """The cause of the failure, or "" if there was none."""
    retry_at: float | None = None
    """When the failure lapses, in Unix seconds. None for as long as the environment stays the same."""


class VerdictFile:
    """One verdict's file in the cache. Where that cannot be written, nothing is remembered."""

    def __init__(self, bundle: Bundle, candidate: Candidate) -> None:
        gpu = None if candidate.gpu is None else gpus.gpu_name(candidate.gpu)
        self._untried = Verdict(
            model=bundle.manifest.name,
            backend=candidate.backend,
            precision=candidate.precision,
            gpu=gpu,
            environment=_environment(candidate.backend, gpu),
        )
        identity = msgspec.json.encode([bundle.digest, self._untried])
        self._path = _folder() / f"{hashlib.sha256(identity).hexdigest()[:20]}.json"

    def read(self) -> Verdict:
        """Returns the stored verdict, or a blank one if there is none."""
        return _read(self._path) or self._untried

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Returns an inter-process lock on this verdict, so that one worker checks and the others wait."""
        return cache_lock(self._path)

    def record_pass(self, size: Size) -> None:
        self._write(replace(self._untried, passed=tuple({*self.read().passed, size})))

    def record_failure(self, cause: str, lapses: bool) -> None:
        """Stores a failure. One that `lapses` is forgotten after `RETRY_SECONDS`."""
        retry_at = time.time() + RETRY_SECONDS if lapses else None
        self._write(replace(self._untried, failure=cause, retry_at=retry_at))

    def forget_failure(self) -> None:
        if self.read().failure:
            self._write(self._untried)

    @contextlib.contextmanager
    def watch_for_crash(self) -> Iterator[None]:
        """Logs a segmentation fault or an abort in the block to a file, which later reads as a failure."""
        with _watching_for_crash, contextlib.ExitStack() as stack:
            if not self._path.exists():
                self._write(self._untried)
            with contextlib.suppress(OSError):
                report = stack.enter_context(_crash_log(self._path).open("ab"))
                stack.callback(_restore_fault_handler, faulthandler.is_enabled())
                faulthandler.enable(report)
            yield

    def _write(self, verdict: Verdict) -> None:
        write_to_cache(self._path, msgspec.json.encode(verdict))
        # Emptied and not removed, since another worker may have it open.
        with contextlib.suppress(OSError):
            _crash_log(self._path).write_bytes(b"")


def remembered_failures() -> list[Verdict]:
    """Lists the failures, with any model, that apply to this machine in its present state."""
    verdicts = filter(None, map(_read, sorted(_folder().glob("*.json"))))
    return [
        verdict
        for verdict in verdicts
        if verdict.failure
        and verdict.gpu in (None, *gpus.gpu_names())
        and verdict.environment == _environment(verdict.backend, verdict.gpu)
    ]


def _folder() -> Path:
    return cache_folder() / "verdicts"


def _crash_log(verdict_file: Path) -> Path:
    """Returns the file for the traceback of a crash. It is empty unless one has happened."""
    return verdict_file.with_suffix(".crash")


def _read(path: Path) -> Verdict | None:
    """Reads a verdict file. A non-empty crash log counts as a failure, and an expired failure is dropped.

    Returns None for one that is missing, damaged, or from a later release.
    """
    try:
        verdict = msgspec.json.decode(path.read_bytes(), type=Verdict)
        check_format(verdict.format, VERDICT_FORMAT, f"The verdict {path}")
    except (OSError, ValueError, UserError):
        return None
    with contextlib.suppress(OSError):
        crash = _crash_log(path).stat()
        if crash.st_size:
            cause = f"It crashed the process, as {_crash_log(path)} shows."
            verdict = replace(verdict, passed=(), failure=cause, retry_at=crash.st_mtime + RETRY_SECONDS)
    if verdict.retry_at is not None and verdict.retry_at <= time.time():
        return replace(verdict, failure="", retry_at=None)
    return verdict


def _restore_fault_handler(was_enabled: bool) -> None:
    faulthandler.disable()
    if was_enabled and sys.__stderr__:
        faulthandler.enable(sys.__stderr__)


def _environment(backend: str, gpu: str | None) -> str:
    """Returns a digest of the hardware, the driver, and the installed Tracklane and back end."""
    hardware = cpu_identity() if gpu is None else (gpu, gpus.driver_version())
    libraries = [_installation(name) for name in ("tracklane.engines", *_LIBRARIES[backend])]
    return hashlib.sha256(repr((hardware, libraries)).encode()).hexdigest()[:20]


def _installation(module: str) -> tuple[str, int] | None:
    """Returns a module's file path and modification time, or None if it is not installed.

    They stand in for its version. Looking that up needs the distribution's name, and TensorRT alone has half
    a dozen.
    """
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        return None
    file = Path(spec.origin).resolve()
    return str(file), int(file.stat().st_mtime)
