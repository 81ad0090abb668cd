"""Child processes that do not outlive their supervisor."""

import contextlib
import ctypes
import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence

from tracklane.engines.errors import UserError

log = logging.getLogger(__name__)

USER_ERROR_STATUS = 1
"""A child that exits with this has said what the user must mend. Starting it again would not help."""
_MAX_FAILURES = 10
"""In a row, with no work done between them."""
_PROVEN_SECONDS = 60
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Child:
    def __init__(self, name: str, command: Sequence[str], quiet: bool = False, umask: int = -1) -> None:
        self.name = name
        self._command, self._quiet, self._briefing = command, quiet, ""
        self._umask = umask
        self.failures = 0
        self._start()

    @classmethod
    def stage(cls, role: str, options: Sequence[str] = ()) -> "Child":
        """It loads its code, and then waits for `brief`."""
        # -P keeps the user's folder off the module path.
        return cls(role, [sys.executable, "-P", "-m", "tracklane", "stage", role, "--briefed", *options])

    def brief(self, text: str) -> None:
        """Gives it its standard input, now and after each restart. Anyone could read its arguments."""
        self._briefing = text
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:  # type: ignore[union-attr]
            pipe.write(text)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    def dismiss(self) -> None:
        """Asks it to stop, without waiting."""
        self._process.terminate()

    def last_words(self) -> str:
        self._relay.join(timeout=1)
        return self._last_line.removeprefix("Error: ") or f"exit status {self._process.returncode}"

    def keep_alive(self) -> None:
        """Starts it again if it died. Raises `UserError` when that is no use."""
        if self.running:
            return
        if self._process.returncode == USER_ERROR_STATUS:
            raise UserError(self.last_words())
        self.failures = 1 + self.failures * (time.monotonic() - self._started < _PROVEN_SECONDS)
        if self.failures > _MAX_FAILURES:
            raise UserError(f"The {self.name} keeps failing: {self.last_words()}")
        log.warning(
            "The %s stopped (exit status %d). Starting it again.", self.name, self._process.returncode
        )
        self._start()
        self.brief(self._briefing)

    def _start(self) -> None:
        self._last_line, self._started = "", time.monotonic()
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops its children in order.
            umask=self._umask,
            preexec_fn=_die_with_parent,
        )
        self._relay = threading.Thread(target=self._pass_on_output, daemon=True)
        self._relay.start()

    def _pass_on_output(self) -> None:
        with self._process.stdout as output:  # type: ignore[union-attr]
            for line in filter(None, map(str.rstrip, output)):
                self._last_line = line
                if not self._quiet and not line.startswith("Error: "):  # That one is raised by `keep_alive`.
                    log.info("%s", line)


def stop_all(children: Iterable[Child], seconds: float) -> None:
    """SIGTERM, then SIGKILL for those that take longer than `seconds`."""
    processes = [child._process for child in children]
    deadline = time.monotonic() + seconds
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
