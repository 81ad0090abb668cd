"""The first worker of each stage, which loads its libraries while the run is still being prepared."""

import functools
import json
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Self

from setproctitle import setproctitle

from tracklane.pipeline.supervisor.children import Child, die_with_parent
from tracklane.pipeline.supervisor.forking import ForkedProcess, can_fork
from tracklane.pipeline.supervisor.stage_process import import_stage

CommandLine = Callable[[Sequence[str]], object]
"""Runs the `tracklane` command with these arguments, in this process."""


class SpareWorkers:
    """Starts workers, using first those that were forked ahead. Leaving its context ends the unused."""

    def __init__(self, command_line: CommandLine) -> None:
        self._command_line = command_line
        self._waiting: dict[str, ForkedProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for unused in self._waiting.values():
            unused.send_signal(signal.SIGKILL)
            unused.wait()

    def fork(self, role: str) -> None:
        """Forks a worker if that is safe. Call it before opening any socket, or calling a GPU's driver."""
        if can_fork():
            self._waiting[role] = ForkedProcess(functools.partial(_await_work, role, self._command_line))

    def start(self, role: str, options: Sequence[str]) -> Child:
        """Starts `tracklane stage` with these options. It then waits for its assignment from `Child.send`."""
        if spare := self._waiting.pop(role, None):
            spare.stdin.write(json.dumps(options) + "\n")  # `send` flushes it.
        # -P keeps the user's folder off the module path.
        command = [sys.executable, "-P", "-m", "tracklane", *_arguments(role, options)]
        return Child(role, command, process=spare)


def _arguments(role: str, options: Sequence[str]) -> list[str]:
    return ["stage", role, "--supervised", *options]


def _await_work(role: str, command_line: CommandLine) -> None:
    """Loads a stage in a forked process, reads its options from standard input, and runs it."""
    die_with_parent()
    sys.orig_argv = ["tracklane", "stage", role]
    setproctitle(" ".join(sys.orig_argv))
    import_stage(role)
    if line := sys.stdin.buffer.readline():
        command_line(_arguments(role, json.loads(line)))
