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
from tracklane.pipeline.supervisor.forking import ForkedProcess

log = logging.getLogger(__name__)

USER_ERROR_STATUS = 1
"""A child that exits with this has said what the user must mend. Starting it again would not help."""
_MAX_FAILURES = 10
"""How often a child may die in a row, with no work done in between, before the run gives up."""
_STABLE_SECONDS = 60
"""A child that lived this long before it died starts a new count of failures."""
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent() -> None:
    """Has this process sent SIGTERM when its parent ends."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Child:
    """A child process whose output is logged, and which can be started again when it dies."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        quiet: bool = False,
        umask: int = -1,
        process: ForkedProcess | None = None,
    ) -> None:
        """The output of a `quiet` child is not logged. A `umask` of -1 leaves it as it is.

        `process` is already doing the work of `command`, which is then needed only for a restart.
        """
        self.name = name
        self.stdin_text = ""
        """What the child gets on standard input after a restart."""
        self._command = command
        self._quiet = quiet
        self._umask = umask
        self.failures = 0
        self._start(process)

    def send(self, text: str) -> None:
        """Writes the child's whole standard input, now and after each restart."""
        self.stdin_text = text
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:  # type: ignore[union-attr]
            pipe.write(text)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def has_failed(self) -> bool:
        """Whether the child has ended with an error, or been killed."""
        return bool(self._process.poll())

    @property
    def pid(self) -> int:
        return self._process.pid

    def restart(self, text: str) -> None:
        """Asks the child to stop, so that `keep_alive` starts it again with `text` as its standard input."""
        self.stdin_text, self._is_restarting = text, True
        self._process.send_signal(signal.SIGTERM)

    def exit_reason(self) -> str:
        """Why the child ended: its last line of output, or else its exit status."""
        self._relay.join(timeout=1)
        return self._last_line.removeprefix("Error: ") or f"exit status {self._process.returncode}"

    def keep_alive(self) -> None:
        """Starts the child again if it died. Raises `UserError` when that is no use."""
        if self.running:
            return
        if not self._is_restarting:
            self._note_failure()
        self._start()
        self.send(self.stdin_text)

    def _note_failure(self) -> None:
        if self._process.returncode == USER_ERROR_STATUS:
            raise UserError(self.exit_reason())
        if time.monotonic() - self._started >= _STABLE_SECONDS:
            self.failures = 0
        self.failures += 1
        if self.failures > _MAX_FAILURES:
            raise UserError(f"The {self.name} keeps failing: {self.exit_reason()}")
        log.warning(
            "The %s stopped (exit status %d). Starting it again.", self.name, self._process.returncode
        )

    def _start(self, process: ForkedProcess | None = None) -> None:
        self._last_line = ""
        self._is_restarting = False
        self._started = time.monotonic()
        self._process = process or subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the supervisor, which stops its children in order.
            umask=self._umask,
            preexec_fn=die_with_parent,
        )
        self._relay = threading.Thread(target=self._log_output, daemon=True)
        self._relay.start()

    def _log_output(self) -> None:
        with self._process.stdout as output:  # type: ignore[union-attr]
            for line in filter(None, map(str.rstrip, output)):
                self._last_line = line
                if not self._quiet and not line.startswith("Error: "):  # That one is raised by `keep_alive`.
                    log.info("%s", line)


def stop_all(children: Iterable[Child], seconds: float) -> None:
    """Stops children with SIGTERM, and with SIGKILL those that take longer than `seconds`."""
    processes = [child._process for child in children]
    deadline = time.monotonic() + seconds
    for process in processes:
        process.send_signal(signal.SIGTERM if seconds else signal.SIGKILL)
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()) if seconds else None)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGKILL)
            process.wait()
