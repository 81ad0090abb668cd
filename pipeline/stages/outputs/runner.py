"""Runs one output in a thread of its own, and keeps note of its trouble."""

import logging
import threading
from collections.abc import Callable, Mapping

from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.outputs.output import Output
from tracklane.pipeline.transport.connection import REDIS_ERRORS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class OutputRunner(threading.Thread):
    """Steps an output until `stopping` is set, and then finishes it."""

    def __init__(self, output: Output, cameras: Callable[[], Mapping[str, Camera]]) -> None:
        super().__init__(name=output.name, daemon=True)
        self.trouble = ""
        """Why the output's last step failed. Empty if it did not."""
        self.has_finished = False
        self.crash: Exception | None = None
        """The unexpected error that ended the thread, if one did."""
        self.stopping = threading.Event()
        self._output, self._cameras = output, cameras

    def run(self) -> None:
        try:
            while not self.stopping.is_set():
                pause = self._attempt(self._output.step)
                self.stopping.wait(_RETRY_SECONDS if pause is None else pause)
            self._attempt(self._finish)
        except Exception as error:
            self.crash = error

    def _finish(self, cameras: Mapping[str, Camera]) -> None:
        self._output.finish(cameras)
        self.has_finished = True

    def _attempt(self, work: Callable[[Mapping[str, Camera]], float | None]) -> float | None:
        """Returns what `work` does, or None if it fails in a way that may pass."""
        try:
            result = work(self._cameras())
        except REDIS_ERRORS:  # The worker's own loop reports these.
            return None
        except UserError as error:
            if not self.trouble:
                log.warning("%s Redis keeps its results until that works again.", error)
            self.trouble = str(error)
            return None
        if self.trouble:
            log.info("The output %s works again.", self.name)
        self.trouble = ""
        return result
