"""The smoke test that a model must pass before a running pipeline uses it: running on a sample picture.

Run as a program, this module is the child process of `smoke_test_in_child`.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.backends import Runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch
from tracklane.engines.errors import UserError, cause_of
from tracklane.engines.manifest import Manifest, Size
from tracklane.engines.samples import samples_for
from tracklane.pipeline.stages.inference.runners import open_serving_runner

_CHILD_MODULE = "tracklane.pipeline.stages.inference.smoke_test"
_REFUSED_STATUS = 3
"""The child's exit status when its last line says why the model is refused."""


class _ChildTask(msgspec.Struct):
    """What the child process is to test."""

    folder: str
    sizes: Sequence[Size]
    backend: str
    device: int | None
    parent_pid: int


def smoke_test(manifest: Manifest, runner: Runner, sizes: Iterable[Size]) -> None:
    """Runs a model on a sample picture at each input size, and raises `UserError` if it fails.

    That also prepares the engines of these sizes, so that no camera waits for them afterwards.
    """
    check = _check_candidates if manifest.task == "detector" else _check_row
    try:
        for size in sizes:
            check(manifest, runner.run(fit_batch(manifest.input, samples_for(manifest.task)[:1], size)))
    except UserError:
        raise
    except Exception as error:  # Each back end has errors of its own.
        raise UserError(f"The model {manifest.name} failed on a sample picture: {cause_of(error)}") from None


def smoke_test_in_child(bundle: Bundle, sizes: Sequence[Size], backend: str, device: int | None) -> None:
    """Runs `smoke_test` in a child process, so that a model that crashes its process is merely refused.

    The engines that the child builds are cached, so the caller then loads them quickly.
    """
    if bundle.manifest.is_motion:
        return
    task = msgspec.json.encode(_ChildTask(str(bundle.folder), sizes, backend, device, os.getpid())).decode()
    # -P keeps the user's folder off the module path.
    command = [sys.executable, "-P", "-m", _CHILD_MODULE, task]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if child.returncode == _REFUSED_STATUS:
        raise UserError(child.stdout.strip().rpartition("\n")[2])
    if child.returncode != 0:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise UserError(
            f"The model {bundle.manifest.name} crashed its process (exit status {child.returncode}). "
            f"{last_line}".strip()
        )


def _check_row(manifest: Manifest, rows: NDArray[np.float32]) -> None:
    """Refuses a classifier's or an embedder's output for one crop, unless it is a row that suits the task."""
    if rows.ndim != 2 or not rows.size:
        raise ValueError(f"its output has the shape {rows.shape}, and is not one row for each crop")
    if not np.isfinite(rows).all():
        raise ValueError("its output is not numbers")
    if manifest.task == "classifier" and rows.shape[1] != len(manifest.labels):
        raise ValueError(f"it gives {rows.shape[1]} probabilities, but has {len(manifest.labels)} labels")


def _check_candidates(manifest: Manifest, candidates: NDArray[np.float32]) -> None:
    """Refuses a detector's output, (batch, candidates, 6), that holds no numbers or an unlabelled class."""
    rows = candidates[np.isfinite(candidates).all(axis=-1)]
    if candidates.size and not len(rows):
        raise ValueError("its output is not numbers")
    scores, class_ids = rows[:, 4], rows[:, 5]
    highest = class_ids[scores >= manifest.thresholds.weak].max(initial=0)
    if highest >= len(manifest.labels):
        raise ValueError(f"it found class {highest:.0f}, but has only {len(manifest.labels)} labels")


def _exit_with_parent(parent_pid: int) -> None:
    """Ends this process once its worker is gone, since building an engine may take minutes."""
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    os._exit(1)


def _main() -> None:
    task = msgspec.json.decode(sys.argv[1], type=_ChildTask)
    threading.Thread(target=_exit_with_parent, args=[task.parent_pid], daemon=True).start()
    try:
        bundle = Bundle.open(Path(task.folder))
        with closing(open_serving_runner(bundle, task.backend, task.device)) as runner:
            smoke_test(bundle.manifest, runner, task.sizes)
    except UserError as error:
        print(" ".join(str(error).splitlines()))
        sys.exit(_REFUSED_STATUS)


if __name__ == "__main__":
    _main()
