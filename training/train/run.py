"""The steps of a training, in order: read the data, build the network, train it, and write its bundle."""

import contextlib
import logging
import time
from pathlib import Path

import msgspec
import torch

from tracklane.engines.bundle import MANIFEST_FILE
from tracklane.engines.errors import UserError
from tracklane.training.datasets.images import classes_in, fingerprint
from tracklane.training.progress import Clock
from tracklane.training.scores import Scores
from tracklane.training.staging import refuse_foreign_files, training_lock
from tracklane.training.train import plots
from tracklane.training.train.batches import Batches, Examples
from tracklane.training.train.bundling import write_bundle
from tracklane.training.train.checkpoint import CHECKPOINT_FILE, Checkpoint
from tracklane.training.train.distributed import DistributedContext, distributed_context
from tracklane.training.train.job import Job
from tracklane.training.train.loop import Trainer, fastest_precision
from tracklane.training.train.splits import MAX_VALIDATION_IMAGES, TrainingData, read_training_data

log = logging.getLogger(__name__)

_MAX_VALIDATION_WITH_SEARCH = 24
"""Fewer images validate a network that needs selective search, which is slow."""


def train(
    job: Job,
    out: Path,
    gpu: int | None = None,
    *,
    data: TrainingData | None = None,
    clock: Clock = time.monotonic,
) -> Scores | None:
    """Trains a detector into the folder `out`, or resumes from the checkpoint there.

    Returns the validation scores, or None in all but the main process. `data` is the job's data set, if the
    caller has read it already. `clock` measures the job's minutes.
    """
    with distributed_context(gpu) as context, contextlib.ExitStack() as stack:
        if context.is_main:
            _refuse_to_overwrite(out)
            stack.enter_context(training_lock(out))
        else:  # Only the main process logs.
            logging.getLogger("tracklane.training").setLevel(logging.ERROR)
        return _train(job, data or read_training_data(job.data, job.split), out, context, clock)


def _refuse_to_overwrite(out: Path) -> None:
    if (out / MANIFEST_FILE).exists() and not (out / CHECKPOINT_FILE).exists():
        raise UserError(f"{out} already holds a model. Give another --out, or delete it.")
    refuse_foreign_files(out)


def _train(
    job: Job, data: TrainingData, out: Path, context: DistributedContext, clock: Clock
) -> Scores | None:
    labels = sorted(classes_in(data.training))
    # A resumed training must be the same one, though its data may have moved.
    identity = job._asdict() | {"data": fingerprint(data.training), "processes": context.world_size}
    checkpoint = Checkpoint(out / CHECKPOINT_FILE, identity, context)
    state = checkpoint.state

    torch.manual_seed(job.seed)
    network, recipe = job.create_network(data.training, state.settings)
    design = network.design
    state.settings = msgspec.to_builtins(design) | msgspec.to_builtins(recipe)
    precision = job.precision or fastest_precision(context.device)
    log.info(
        "Training %s on %s at %s, in %s on %s.", job.family, design.backbone, design.size, precision, context
    )

    examples = Examples(data.training, labels, network)
    batches = Batches(examples, recipe, job.seed, context)
    budget = job.budget(recipe, len(data.training), context.world_size)
    descent_budget = budget._replace(seconds=budget.seconds * (1 - network.POST_FIT_FRACTION))
    Trainer(network, recipe, precision, context).run(batches, descent_budget, checkpoint, clock)
    if not context.is_main:
        return None
    log.info("%d steps in %.1f minutes.", state.steps, state.seconds / 60)
    network.eval().fit_after_training(examples, budget.seconds * network.POST_FIT_FRACTION)

    validation = data.validation[: _MAX_VALIDATION_WITH_SEARCH if network.search else MAX_VALIDATION_IMAGES]
    scores = write_bundle(network, job.family, labels, validation, out, context.device.index)
    plots.plot_losses(state.losses, out)
    checkpoint.path.unlink()
    return scores
