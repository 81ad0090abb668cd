"""Runs a model on the first `Candidate` (back end, device and precision) that builds and passes its check."""

import contextlib
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends.candidates import Candidate
from tracklane.engines.backends.verdicts import VerdictFile
from tracklane.engines.bundle import Bundle
from tracklane.engines.errors import CheckFailed, ModelError, UserError, cause_of, is_transient
from tracklane.engines.manifest import Size
from tracklane.engines.runner import Runner

log = logging.getLogger(__name__)


class _CandidateFailed(UserError):
    """A candidate did not load, build or pass its check. `ruled_out` lists the candidates to stop trying."""

    def __init__(self, message: str, ruled_out: Sequence[Candidate]) -> None:
        super().__init__(message)
        self.ruled_out = ruled_out


class FallbackRunner:
    """A `Runner` that checks each engine at its first use, and falls back to the next candidate on failure.

    Input sizes that already work keep their engines. `description`, `precision` and the other public
    attributes are those of the candidate that was opened last.
    """

    description: str
    precision: str
    on_gpu: bool
    lanes: int
    max_batch: int

    def __init__(self, bundle: Bundle, candidates: Sequence[Candidate]) -> None:
        self._bundle = bundle
        self._remaining = list(candidates)
        self._verdicts = {each: VerdictFile(bundle, each) for each in candidates}
        # If all have failed before, the user may as well learn whether the cause has been mended.
        self._retrying = all(verdict.read().failure for verdict in self._verdicts.values())
        self._faulted_backend: str | None = None
        """The first back end that met an unexpected error on a GPU in this process."""
        self._closed = False
        self._ready: dict[Size, Runner] = {}
        self._preparing: dict[Size, Runner] = {}
        self._size_locks = defaultdict[Size, threading.Lock](threading.Lock)
        self._switching = threading.Lock()
        """Guards the current candidate and the opened runners. It is never held during a build."""
        self._opened: list[Runner] = []
        self._open_next()

    def prepare(self, size: Size) -> None:
        """Builds and checks the engine for `size`, on the first remaining candidate that succeeds."""
        with self._size_locks[size]:
            while size not in self._ready:
                failure = None  # The last one's traceback may hold GPU memory.
                with self._switching:
                    if self._closed:
                        raise RuntimeError("The runner is closed.")
                    if self._candidate not in self._remaining:
                        self._open_next()
                    candidate, runner = self._candidate, self._runner
                    self._preparing[size] = runner
                try:
                    self._build_and_check(candidate, runner, size)
                    self._ready[size] = runner
                except _CandidateFailed as error:
                    failure = error
                finally:
                    with self._switching:
                        del self._preparing[size]
                        # Another size may have met the same failure first.
                        if failure and candidate in self._remaining and not self._closed:
                            self._rule_out(failure)
                        self._close_unused()  # The next candidate may need the memory.

    def run(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        runner = self._runner_for(Size(*pictures.shape[1:3]))
        if len(pictures) <= runner.max_batch:
            return runner.run(pictures)
        # The caller sized the batch for another candidate, with a larger `max_batch`.
        starts = range(0, len(pictures), runner.max_batch)
        return np.concatenate([runner.run(pictures[start : start + runner.max_batch]) for start in starts])

    def layer_precisions(self, size: Size) -> Counter[str]:
        return self._runner_for(size).layer_precisions(size)

    def close(self) -> None:
        """Frees the runners without waiting for a build in progress, whose thread frees the rest."""
        with self._switching:
            self._closed = True
            self._close_unused()

    def _runner_for(self, size: Size) -> Runner:
        if size not in self._ready:
            self.prepare(size)
        return self._ready[size]

    def _open_next(self) -> None:
        """Opens the first remaining candidate that loads, and makes it the current one."""
        while True:
            candidate = self._remaining[0]
            verdict = self._verdicts[candidate]
            try:
                with contextlib.ExitStack() as stack:
                    stack.enter_context(self._attempt(candidate, opening=True))
                    if not verdict.read().passed:
                        stack.enter_context(verdict.watch_for_crash())
                    runner = candidate.open(self._bundle)
                break
            except _CandidateFailed as failure:
                self._rule_out(failure)
        self._candidate = candidate
        self._runner = runner
        self._opened.append(runner)
        self.description = runner.description
        self.precision = runner.precision
        self.on_gpu = runner.on_gpu
        self.lanes = runner.lanes
        self.max_batch = runner.max_batch
        if (build := self._bundle.manifest.build) and build.backend != candidate.backend:
            log.info(
                "The bundle's engines are for %s, so %s runs its graph.", build.backend, candidate.backend
            )

    def _build_and_check(self, candidate: Candidate, runner: Runner, size: Size) -> None:
        """Compiles the engine for `size`, and checks it unless it has passed before."""
        verdict = self._verdicts[candidate]
        if size in verdict.read().passed:
            with self._attempt(candidate):
                runner.prepare(size)
            return
        with verdict.lock(), self._attempt(candidate), verdict.watch_for_crash():
            runner.prepare(size)
            if size in verdict.read().passed:  # Another worker checked it while this one waited.
                return
            # Without a graph, torch on the CPU is the reference itself.
            if self._bundle.has_graph or runner.on_gpu:
                # It loads onnx and OpenCV, which a start with a cached verdict does without.
                from tracklane.engines.checks import Checker  # noqa: PLC0415

                Checker.on_samples(self._bundle, runner).check(runner, size)
            verdict.record_pass(size)

    @contextlib.contextmanager
    def _attempt(self, candidate: Candidate, opening: bool = False) -> Iterator[None]:
        """Wraps a `with` block that uses `candidate`, and records any failure in the verdict cache.

        Raises `_CandidateFailed` if the block fails, or at once if a failure is remembered.
        """
        if not self._retrying and (cause := self._verdicts[candidate].read().failure):
            same = [each for each in self._same_backend(candidate) if self._failure_of(each) == cause]
            raise _CandidateFailed(f"{candidate} failed before, and is skipped: {cause}", [candidate, *same])
        try:
            yield
        except ModelError:
            raise
        except Exception as error:  # Each back end has errors of its own.
            cause = cause_of(error)
            transient = is_transient(error)
            # The same back end in fp32 needs the same libraries, and more memory.
            ruled_out = [candidate, *self._same_backend(candidate)] if opening or transient else [candidate]
            # After a fault on a GPU, CUDA may fail everything else that this process asks of it.
            on_gpu = candidate.gpu is not None
            after_gpu_fault = on_gpu and self._faulted_backend not in (None, candidate.backend)
            if not (transient or after_gpu_fault):
                for each in ruled_out:
                    self._verdicts[each].record_failure(cause, lapses=not isinstance(error, CheckFailed))
            if on_gpu and not (opening or isinstance(error, UserError)):
                self._faulted_backend = self._faulted_backend or candidate.backend
            raise _CandidateFailed(f"{candidate} failed: {cause}", ruled_out) from error

    def _failure_of(self, candidate: Candidate) -> str:
        return self._verdicts[candidate].read().failure

    def _same_backend(self, candidate: Candidate) -> list[Candidate]:
        """Returns the remaining candidates that differ from this one only in precision."""
        return [
            each
            for each in self._remaining
            if each != candidate and (each.backend, each.gpu) == (candidate.backend, candidate.gpu)
        ]

    def _rule_out(self, failure: _CandidateFailed) -> None:
        """Drops the candidates that a failure excludes. Raises `UserError` if none would remain."""
        remaining = [each for each in self._remaining if each not in failure.ruled_out]
        if not remaining:
            raise UserError(f"Cannot run {self._bundle.manifest.name}: {failure}") from failure.__cause__
        self._remaining = remaining
        log.warning("%s falls back to %s. %s", self._bundle.manifest.name, remaining[0], str(failure))

    def _close_unused(self) -> None:
        """Closes each opened runner that no input size uses, or is about to use."""
        used = list(self._preparing.values())
        if not self._closed:
            used += self._ready.values()
            if self._candidate in self._remaining:
                used.append(self._runner)
        for runner in [each for each in self._opened if each not in used]:
            self._opened.remove(runner)
            try:
                runner.close()
            except Exception as error:  # A GPU that has faulted may refuse even this.
                log.warning("%s was not freed: %s", runner.description, cause_of(error))
