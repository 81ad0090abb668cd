"""Compiles a model's engines in the background, so that cameras of other sizes are still detected."""

import threading

from tracklane.engines.backends import Runner
from tracklane.engines.manifest import Size
from tracklane.pipeline.transport.request_queues import Batch


class BackgroundCompiler:
    """Holds the batches of each new input size until a thread of its own has prepared that size's engine."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._lock = threading.Lock()
        self._requested: set[Size] = set()
        self._ready: set[Size] = set()
        self._waiting: list[Batch] = []
        self.error: Exception | None = None
        """Why an engine could not be prepared."""

    def defer(self, batch: Batch) -> bool:
        """Keeps the batch and returns True, unless its engine is ready."""
        with self._lock:
            if batch.size in self._ready:
                return False
            self._waiting.append(batch)
            if batch.size not in self._requested:
                self._requested.add(batch.size)
                threading.Thread(target=self._prepare, args=[batch.size], daemon=True).start()
            return True

    def release(self, with_retries: bool) -> Batch | None:
        """Gives back one batch whose engine is ready. A dead worker's batch is given only `with_retries`."""
        with self._lock:
            for index, batch in enumerate(self._waiting):
                if batch.size in self._ready and (with_retries or not batch.attempts):
                    return self._waiting.pop(index)
            return None

    def waiting(self) -> list[Batch]:
        """The batches that are being held."""
        with self._lock:
            return list(self._waiting)

    def sizes_in_progress(self) -> set[Size]:
        with self._lock:
            return self._requested - self._ready

    def _prepare(self, size: Size) -> None:
        try:
            self._runner.prepare(size)
        except Exception as error:
            self.error = error
        else:
            with self._lock:
                self._ready.add(size)
