"""The steps of a training, in order: read the data, build the network, train it, and write its bundle."""

import contextlib
import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from tracklane.engines.bundle import MANIFEST_FILE
from tracklane.engines.errors import UserError
from tracklane.training.progress import Clock
from tracklane.training.scores import Scores
from tracklane.training.settings import Recipe
from tracklane.training.staging import refuse_foreign_files, training_lock
from tracklane.training.train import gpu_batch, plots
from tracklane.training.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from tracklane.training.train.detection import DetectionTask
from tracklane.training.train.distributed import DistributedContext, distributed_context
from tracklane.training.train.job import Job
from tracklane.training.train.loop import Trainer, fastest_precision
from tracklane.training.train.splits import TrainingData
from tracklane.training.train.task import Net, Result, Task

log = logging.getLogger(__name__)


def train(
    job: Job,
    out: Path,
    gpu: int | None = None,
    *,
    data: TrainingData | None = None,
    clock: Clock = time.monotonic,
) -> Scores | None:
    """Trains a family of detectors, as `run_task` describes, and returns its validation scores.

    `data` is the job's data set, if the caller has read it already.
    """
    return run_task(lambda: DetectionTask(job, data), out, gpu, clock)


def run_task(
    open_task: Callable[[], Task[Net, Result]],
    out: Path,
    gpu: int | None = None,
    clock: Clock = time.monotonic,
) -> Result | None:
    """Trains a model into the folder `out`, or resumes from the checkpoint there.

    Returns what the task's `finish` does, or None in all but the main process. `open_task` reads the data,
    and is called once `out` is known to be free. `clock` measures the job's minutes.
    """
    with distributed_context(gpu) as context, contextlib.ExitStack() as stack:
        if context.is_main:
            _refuse_to_overwrite(out)
            stack.enter_context(training_lock(out))
        else:  # Only the main process logs.
            logging.getLogger("tracklane.training").setLevel(logging.ERROR)
        return _train(open_task(), out, context, clock)


def _refuse_to_overwrite(out: Path) -> None:
    if (out / MANIFEST_FILE).exists() and not (out / CHECKPOINT_FILE).exists():
        raise UserError(f"{out} already holds a model. Give another --out, or delete it.")
    refuse_foreign_files(out)


def _train(task: Task[Net, Result], out: Path, context: DistributedContext, clock: Clock) -> Result | None:
    job = task.job
    job.check()
    checkpoint = Checkpoint(
        out / CHECKPOINT_FILE, job.identity(task.fingerprint, context.world_size), context
    )
    state = checkpoint.state

    torch.manual_seed(job.seed)
    network, recipe = task.create_network(state.settings)
    precision = job.precision or fastest_precision(context.device)
    if context.device.type == "cuda" and not state.settings:
        recipe = fit_to_gpu(task, network, recipe, precision, context)
    state.settings = msgspec.to_builtins(network.design) | msgspec.to_builtins(recipe)
    what = "{} on {backbone} at {size[0]}x{size[1]}".format(job.family, **state.settings)
    log.info("Training %s, in %s on %s, in batches of %d.", what, precision, context, recipe.batch)

    batches = task.batches(network, recipe, context)
    budget = job.budget(recipe, task.example_count, context.world_size)
    descent_budget = budget._replace(seconds=budget.seconds * (1 - network.POST_FIT_FRACTION))
    Trainer(network, recipe, precision, context).run(batches, descent_budget, checkpoint, clock)
    if not context.is_main:
        return None
    log.info("%d steps in %.1f minutes.", state.steps, state.seconds / 60)
    result = task.finish(network, out, context.device.index, budget.seconds * network.POST_FIT_FRACTION)
    plots.plot_losses(state.losses, out)
    checkpoint.path.unlink()
    return result


def fit_to_gpu(
    task: Task[Net, Result], network: Net, recipe: Recipe, precision: str, context: DistributedContext
) -> Recipe:
    """Returns the recipe with a batch that every process's GPU has room for, at the largest scale."""
    augmentation = replace(recipe.augmentation, scales=(max(recipe.augmentation.scales),))

    def fits(size: int) -> bool:
        batch = task.batches(network, replace(recipe, batch=size, augmentation=augmentation), context)[0]
        return context.all_agree(gpu_batch.has_room(network, batch, precision, context.device))

    share = task.example_count // context.world_size
    return gpu_batch.choose_batch(task.job, recipe, share, network.MAX_GPU_BATCH, fits)
