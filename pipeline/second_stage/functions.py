"""Answers about crops with a user's Python function, which can neither crash nor hang its caller."""

import logging
import math
import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

from tracklane.engines.detector import Pixels
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.crops import CropNote, CropResult, Outcome

log = logging.getLogger(__name__)

LOAD_SECONDS = 120.0
"""How long a function may take to be imported. One that loads a model should do so then."""
CALL_SECONDS = 20.0
"""How long one call may take."""
_REST_SECONDS = 60.0
"""A function that has hung is not called for this long, since each call could hold up a recording."""
_CRASH_REST_SECONDS = 1.0
_LOG_SECONDS = 60.0
_PROGRAM = "tracklane.pipeline.second_stage.function_process"


class _Died(Exception):
    """The function's process gave no reply. No new one is started for `rest` seconds."""

    def __init__(self, cause: str, rest: float) -> None:
        super().__init__(cause)
        self.rest = rest


class FunctionAnswerer:
    """Calls a function in a process of its own, which is replaced if it dies or takes too long."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._rests_until = self._logged = -math.inf

    def load(self) -> None:
        """Starts the function's process. Raises `UserError` if the function cannot be loaded."""
        with self._lock:
            try:
                self._connection()
            except _Died as error:
                raise UserError(f"The function {self._name} cannot be loaded: {error}.") from None

    def answer(self, notes: Sequence[CropNote], crops: Sequence[Pixels]) -> list[CropResult]:
        with self._lock:
            answers = self._call(crops)
        return [
            CropResult(note.id, Outcome.FAILED)
            if scores is None
            else CropResult(note.id, quality=note.quality, scores=scores)
            for note, scores in zip(notes, answers, strict=True)
        ]

    def close(self) -> None:
        """Ends the function's process. A call that is under way fails."""
        self._rests_until = math.inf
        if child := self._child:
            child[0].kill()
        with self._lock:
            self._stop()

    def _call(self, crops: Sequence[Pixels]) -> Sequence[dict[str, float] | None]:
        """Returns each crop's scores, or None where the function fails."""
        if time.monotonic() < self._rests_until:
            return [None] * len(crops)
        try:
            reply = self._exchange(self._connection(), [each.copy() for each in crops], CALL_SECONDS)
        except _Died as error:
            self._rests_until = max(self._rests_until, time.monotonic() + error.rest)
            self._report(str(error))
            return [None] * len(crops)
        if not isinstance(reply, str):
            return reply
        if len(crops) > 1:  # Only the crop that it cannot take goes without an answer.
            return [scores for crop in crops for scores in self._call([crop])]
        self._report(reply)
        return [None]

    def _connection(self) -> Connection:
        if not self._child:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                # -P keeps the current folder off the module path. Its output must not mix with results.
                command = [sys.executable, "-P", "-m", _PROGRAM, self._name, str(theirs.fileno())]
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._child = process, ours
            if isinstance(reply := self._exchange(ours, None, LOAD_SECONDS), str):
                self._stop()
                raise _Died(reply, _REST_SECONDS)
        return self._child[1]

    def _exchange(
        self, connection: Connection, crops: list[Pixels] | None, seconds: float
    ) -> list[dict[str, float]] | str:
        try:
            if crops is not None:
                connection.send(crops)
            if connection.poll(seconds):
                reply: list[dict[str, float]] | str = connection.recv()
                return reply
            died = _Died(f"it took more than {seconds:g} s", _REST_SECONDS)
        except (EOFError, OSError):
            died = _Died("its process ended", _CRASH_REST_SECONDS)
        self._stop()
        raise died

    def _stop(self) -> None:
        if child := self._child:
            self._child = None
            child[0].kill()
            child[0].wait()
            child[1].close()

    def _report(self, cause: str) -> None:
        if time.monotonic() - self._logged > _LOG_SECONDS and self._rests_until < math.inf:
            self._logged = time.monotonic()
            log.warning("The function %s failed: %s.", self._name, cause)
