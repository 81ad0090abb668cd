"""Compiles a model's engines in the background, so that cameras of other sizes are still detected."""

import threading

from tracklane.engines.backends import Runner
from tracklane.engines.manifest import Size
from tracklane.pipeline.transport.request_queues import Batch


class BackgroundCompiler:
    """Builds the engine for each new input size in a background thread, and holds its batches until then."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._lock = threading.Lock()
        self._requested: set[Size] = set()
        self._ready: set[Size] = set()
        self._waiting: list[Batch] = []
        self.error: Exception | None = None
        """Why an engine could not be prepared."""

    def defer(self, batch: Batch) -> bool:
        """Returns False if the batch's engine is ready. Otherwise holds the batch while that is built."""
        with self._lock:
            if batch.size in self._ready:
                return False
            self._waiting.append(batch)
            if batch.size not in self._requested:
                self._requested.add(batch.size)
                threading.Thread(target=self._prepare, args=[batch.size], daemon=True).start()
            return True

    def release(self, with_retries: bool) -> Batch | None:
        """Removes and returns one held batch whose engine is ready, if there is one.

        A batch that was reclaimed from a dead worker is returned only if `with_retries` is set.
        """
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
