"""Starts a worker as a copy of this process, which spares it the imports that the two have in common."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

_POLL_SECONDS = 0.005


def can_fork() -> bool:
    """Whether this process can safely be copied. A copy would lack other threads, but not their locks."""
    return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1


class ForkedProcess:
    """A copy of this process that runs one function. It has what a `Child` uses of `subprocess.Popen`.

    The copy has its own session. Its standard input and output are pipes, and its errors join its output.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        child_input, parent_output = os.pipe()
        parent_input, child_output = os.pipe()
        gc.freeze()  # Collecting writes to every object, which would give each process its own copy of all.
        self.pid = os.fork()
        if not self.pid:
            _run_in_copy(function, child_input, child_output)
        os.close(child_input)
        os.close(child_output)
        self.stdin = os.fdopen(parent_output, "w")
        self.stdout = os.fdopen(parent_input, errors="replace")
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> None:
        if timeout is None:
            self._reap(0)
            return
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(_POLL_SECONDS)

    def send_signal(self, number: signal.Signals) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            try:
                ended, status = os.waitpid(self.pid, options)
            except ChildProcessError:  # Whoever started us ignores SIGCHLD, so no status is kept.
                ended, status = self.pid, 0
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


def _run_in_copy(function: Callable[[], object], input_pipe: int, output_pipe: int) -> NoReturn:
    """Runs `function` and ends the process, without ever returning to the code that forked it."""
    status = os.EX_SOFTWARE
    try:
        os.setsid()
        for standard, pipe in enumerate([input_pipe, output_pipe, output_pipe]):
            os.dup2(pipe, standard)
        # A pipe to an earlier copy would never reach its end while this one held it open.
        for descriptor in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
            if descriptor > 2:
                with contextlib.suppress(OSError):
                    os.close(descriptor)
        sys.stdin = os.fdopen(0, closefd=False)
        sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, errors="replace", closefd=False)
        function()
        status = os.EX_OK
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else status
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
