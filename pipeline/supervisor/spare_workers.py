"""The first worker of each stage, which loads its libraries while the run is still being prepared."""

import contextlib
import functools
import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

from setproctitle import setproctitle

from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.supervisor.children import Child, die_with_parent
from tracklane.pipeline.supervisor.forking import ForkedProcess, can_fork
from tracklane.pipeline.supervisor.stage_process import import_stage

CommandLine = Callable[[Sequence[str]], object]
"""Runs the `tracklane` command with these arguments, in this process."""


class SpareWorkers:
    """Starts workers. The first of each stage is a copy of this process, where such a copy is waiting."""

    def __init__(self) -> None:
        self.waiting: dict[str, ForkedProcess] = {}

    def start(self, role: str, options: Sequence[str]) -> Child:
        """Starts `tracklane stage` with these options. It then waits for its assignment from `Child.send`."""
        if spare := self.waiting.pop(role, None):
            spare.stdin.write(json.dumps(options) + "\n")  # `send` flushes it.
        return Child(role, _command(role, options), process=spare)


@contextlib.contextmanager
def spare_workers(command_line: CommandLine) -> Iterator[SpareWorkers]:
    """Forks a worker for each stage. Enter it before the first thread, socket or call to a GPU's driver."""
    spares = SpareWorkers()
    try:
        for role in STAGES if can_fork() else ():
            spares.waiting[role] = ForkedProcess(functools.partial(_await_work, role, command_line))
        yield spares
    finally:
        for unused in spares.waiting.values():
            unused.send_signal(signal.SIGKILL)
            unused.wait()


def _arguments(role: str, options: Sequence[str]) -> list[str]:
    return ["stage", role, "--supervised", *options]


def _command(role: str, options: Sequence[str]) -> list[str]:
    # -P keeps the user's folder off the module path.
    return [sys.executable, "-P", "-m", "tracklane", *_arguments(role, options)]


def _await_work(role: str, command_line: CommandLine) -> None:
    """Loads a stage in a forked process, reads its options from standard input, and runs it."""
    die_with_parent()
    sys.orig_argv = ["tracklane", "stage", role]
    setproctitle(" ".join(sys.orig_argv))
    import_stage(role)
    if line := sys.stdin.buffer.readline():
        command_line(_arguments(role, json.loads(line)))
